"""The settings of `pretrain`, and how they are chosen where nobody set them."""

from typing import Any, Literal, get_args

from pydantic import Field, PositiveFloat

from ssl_asr.checkpoints.weights import MASK_EMBEDDING
from ssl_asr.config.recipes import Request
from ssl_asr.config.settings import Settings, Share
from ssl_asr.core.errors import UserError
from ssl_asr.encoders.encoder import EncoderConfig
from ssl_asr.encoders.waveform import WaveformConfig
from ssl_asr.models.interference import InterferenceConfig
from ssl_asr.models.model import Model
from ssl_asr.objectives import ObjectiveConfig
from ssl_asr.objectives.bestrq import BestRqConfig
from ssl_asr.objectives.contrastive import ContrastiveConfig
from ssl_asr.objectives.hubert import HubertConfig
from ssl_asr.training.config import TrainingConfig

_ITERATE_FROM_SECONDS = 20 * 3600  # of training audio; sooner, no layer gives better units than cepstra
_FOR_SMALL: dict[str, dict[str, Any]] = {
    "hubert": {"mask_prob": 0.65, "unmasked_weight": 0.05},
    "bestrq": {"codes": 512, "stack": 8, "unmasked_weight": 0.05},
    # At 0.1, so small a model uses a twelfth of its codes.
    "contrastive": {"negatives": 50, "diversity_weight": 1.0, "projection": 128, "quantiser": {"code_width": 64}},
}


class ProbeConfig(Settings):
    data: str | None = None
    max_seconds: PositiveFloat = 600.0


class PretrainConfig(TrainingConfig):
    objective: ObjectiveConfig = HubertConfig()
    crop_seconds: float = Field(15.6, ge=1)
    raw_from_seconds: float = Field(40.0, ge=0)  # of anything longer, only the speech is used
    planned_seconds: PositiveFloat = 3600.0  # about how much audio the run trains on; no more is prepared
    augment: InterferenceConfig = InterferenceConfig()
    probe: ProbeConfig = ProbeConfig()
    #: The parts that the checkpoint of `--from` lacks, and the share of the run for which they alone learn.
    new_parts: tuple[Literal["objective", "encoder.mask_embedding"], ...] = ()
    encoder_delay: Share = 0.0


def with_implied_objective(request: Request) -> Request:
    """A setting that only one objective has, such as `objective.negatives`, asks for that objective."""
    given = {key.split(".")[1] for key in request.values if key.startswith("objective.")}
    fitting = [kind for kind in get_args(get_args(ObjectiveConfig)[0]) if given <= kind.model_fields.keys()]
    if "kind" not in given and len(fitting) == 1:
        request.add({"objective.kind": fitting[0]().kind})
    return request


def default_objective(source: Model | None) -> str:
    """What the checkpoint has the weights for. Any encoder can give HuBERT its units."""
    return source.config.objective.kind if source and source.config.objective else "hubert"


def _scaled_to_width(rate: float, encoder: EncoderConfig) -> float:
    return round(rate * min(4, 768 / encoder.width), 6)


def run_settings(encoder: EncoderConfig, device: str, processes: int) -> dict[str, Any]:
    """BASE's published settings, with the rate scaled to the width. A small encoder learns faster under Muon."""
    optimizer: dict[str, Any] = {"lr": _scaled_to_width(5e-4, encoder), "warmup": 0.08, "hold": 0.0, "eps": 1e-6}
    batch = {"seconds": min(400, 1600 / processes), "update_seconds": 1600}
    settings = {"optimizer": optimizer, "batch": {"seconds": 20, "update_seconds": 40} if device == "cpu" else batch}
    if encoder.is_small:
        optimizer |= {"matrices": "muon", "lr": 5e-3, "weight_decay": 0.05, "warmup": 0.05, "hold": 0.35}
    return settings | {"distortion": encoder.usual_distortion}


def budget_settings(planned: float) -> dict[str, Any]:
    return {
        "planned_seconds": max(1, round(planned)),
        "validation": {"max_seconds": round(min(1800, max(30, planned / 50))), "average": 1},
        "probe.max_seconds": round(min(600, max(120, planned / 20))),
    }


def objective_settings(kind: str, encoder: EncoderConfig, planned: float) -> dict[str, Any]:
    front_end, span = encoder.front_end, encoder.frames_in(0.18 if encoder.is_small else 0.2)
    settings: dict[str, Any] = {"mask_span": max(2, span)} | (_FOR_SMALL[kind] if encoder.is_small else {})
    if kind == "hubert" and planned >= _ITERATE_FROM_SECONDS:
        settings |= _iterations(encoder)
    if kind == "contrastive" and not (isinstance(front_end, WaveformConfig) and front_end.norm == "group"):
        # These two steady a stack of convolutions that has no norms; LARGE does without.
        settings |= {"feature_penalty": 0.0, "feature_gradient": 1.0}
    return settings


def _iterations(encoder: EncoderConfig) -> dict[str, Any]:
    if encoder.is_small:  # its upper layers are the most phonetic, and labelling with it is cheap
        upper = max(1, encoder.layers - 1)
        return {"layers": [0, upper, upper], "clusters": [100, 200, 300], "lengths": [2, 3, 5]}
    return {"layers": [0, encoder.middle_layer], "clusters": [100, 500], "lengths": [250, 400]}  # as published


def to_continue(source: Model, config: PretrainConfig) -> dict[str, Any]:
    encoder, trained = source.encoder.config, source.config.objective
    settings: dict[str, Any] = {"optimizer.lr": _scaled_to_width(1e-4, encoder)}
    kept = True
    if isinstance(trained, ContrastiveConfig) and isinstance(config.objective, ContrastiveConfig):
        sizes = trained.model_dump(include={"quantiser", "projection"})
        settings["objective"] = sizes | {"gumbel_start": config.objective.gumbel_end}
    elif isinstance(trained, BestRqConfig) and isinstance(config.objective, BestRqConfig):
        settings["objective"] = trained.model_dump(include={"codes", "code_width", "stack"})
    else:
        kept = False
    if isinstance(config.objective, HubertConfig):
        settings["objective"] = {"layers": [encoder.middle_layer], "clusters": [500], "lengths": [1]}
    new_parts = ["objective"] * (not kept) + [MASK_EMBEDDING] * (not source.encoder.mask_embedding.any())
    return settings | {"new_parts": new_parts, "encoder_delay": 0.2 if new_parts else 0.0}


def require_sound(config: PretrainConfig, encoder: EncoderConfig) -> None:
    """Refuses what the settings of the objective and of the encoder allow only one at a time."""
    if isinstance(config.objective, HubertConfig):
        if (layer := max(config.objective.layers)) > encoder.layers:
            raise UserError(f"objective.layers: there is no layer {layer}; the encoder has {encoder.layers}")
        if config.objective.layers[0] and config.source is None:
            raise UserError("objective.layers: random weights give no units; begin with 0, for cepstra, or give --from")
