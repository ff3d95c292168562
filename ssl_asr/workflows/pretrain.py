"""`pretrain`: self-supervised training on untranscribed audio."""

from collections.abc import Sequence
from typing import Any, Literal

from pydantic import Field

from ssl_asr.checkpoints.weights import MASK_EMBEDDING
from ssl_asr.config.settings import Share
from ssl_asr.core.errors import UserError
from ssl_asr.core.files import PathLike
from ssl_asr.core.log import log
from ssl_asr.core.summary import Summary
from ssl_asr.encoders.encoder import Encoder
from ssl_asr.encoders.front_ends import WaveformConfig
from ssl_asr.models.model import Model, ModelConfig
from ssl_asr.models.pretraining import Pretraining
from ssl_asr.objectives import ObjectiveConfig
from ssl_asr.objectives.contrastive import ContrastiveConfig
from ssl_asr.text.normaliser import Normaliser
from ssl_asr.training.config import TrainingConfig
from ssl_asr.workflows import datasets
from ssl_asr.workflows.request import Overrides, build_request, path_options
from ssl_asr.workflows.session import Session


class PretrainConfig(TrainingConfig):
    objective: ObjectiveConfig = ContrastiveConfig()
    crop_seconds: float = Field(15.6, ge=1)
    #: The parts that the checkpoint of `--from` lacks, and the share of the run for which they alone learn.
    new_parts: tuple[Literal["objective", "encoder.mask_embedding"], ...] = ()
    encoder_delay: Share = 0.0


def pretrain(
    audio: PathLike | None = None,
    out: PathLike = "runs/pretrain",
    *,
    from_: PathLike | None = None,
    dev: PathLike | None = None,
    exclude: Sequence[PathLike] = (),
    objective: str | None = None,
    recipe: PathLike | None = None,
    steps: int | None = None,
    minutes: float | None = None,
    language: str | None = None,
    seed: int | None = None,
    precision: str | None = None,
    overrides: Overrides = (),
    started: float | None = None,
) -> Summary:
    """Pretrains an encoder on `audio`, from scratch or on from the model `from_`, in the run folder `out`.

    `overrides` are `dotted.key=value` strings or a mapping. `minutes` count from `started`, a
    `time.monotonic()`, or else from now. The same call again resumes the run.
    """
    options = {"steps": steps, "minutes": minutes, "language": language, "seed": seed, "precision": precision}
    options |= {"objective.kind": objective} | path_options(audio, dev, exclude, from_)
    request = build_request("pretrain", recipe, options, overrides)
    with Session("pretrain", PretrainConfig, request, out, started) as session:
        model = session.starting_model()
        if model is None or not session.resumed:
            model = _new_model(session, model)
        else:
            session.prepare(model.encoder)
        config = session.config
        task = Pretraining(model, config.new_parts, config.encoder_delay)
        min_frames = task.objective.min_frames
        split = datasets.untranscribed(config.data, model.encoder.geometry, min_frames, config.crop_seconds)
        return session.finished(split) or session.train(
            task, split, min_frames=min_frames, crop_seconds=config.crop_seconds
        )


def _new_model(session: Session[PretrainConfig], source: Model | None) -> Model:
    encoder = session.prepare(source.encoder if source else session.config.encoder.build())
    session.choose(_settings(encoder, session.device.type, session.accelerator.num_processes))
    if source:
        session.choose(_settings_to_continue(source, session.config))
    planned = session.planned_audio(encoder)
    config = session.choose({"validation.max_seconds": round(min(1800, max(30, planned / 50)))})
    described = ModelConfig(
        encoder=encoder.config, objective=config.objective, normaliser=Normaliser(language=config.language)
    )
    model = Model(described, encoder)
    if source and source.objective and model.objective:
        try:
            model.objective.load_state_dict(source.objective.state_dict())
        except RuntimeError:
            raise UserError(
                f"objective.quantiser and objective.projection must be those of {config.source}; leave them unset"
            ) from None
    if config.new_parts:
        parts = " and no ".join(
            {"objective": "quantiser", MASK_EMBEDDING: "mask embedding"}[p] for p in config.new_parts
        )
        log.info(
            "%s has no %s; the new ones learn alone for the first %.0f%%",
            config.source,
            parts,
            100 * config.encoder_delay,
        )
    return model


def _settings(encoder: Encoder, device: str, processes: int) -> dict[str, Any]:
    """BASE's published settings, with the rate scaled to the width."""
    front_end = encoder.config.front_end
    settings: dict[str, Any] = {
        "optimizer": {
            "lr": round(5e-4 * min(4, 768 / encoder.config.width), 6),
            "warmup": 0.08,
            "hold": 0.0,
            "eps": 1e-6,
        },
        "batch": {"seconds": 20, "update_seconds": 40},
    }
    if device != "cpu":
        settings["batch"] = {"seconds": min(200, 1600 / processes), "update_seconds": 1600}
    if not (isinstance(front_end, WaveformConfig) and front_end.norm == "group"):
        # These two steady a stack of convolutions that has no norms; LARGE does without.
        settings["objective"] = {"feature_penalty": 0.0, "feature_gradient": 1.0}
    return settings


def _settings_to_continue(source: Model, config: PretrainConfig) -> dict[str, Any]:
    settings: dict[str, Any] = {"optimizer.lr": round(1e-4 * min(4, 768 / source.encoder.config.width), 6)}
    if trained := source.config.objective:
        settings["objective"] = {
            "quantiser": trained.quantiser.model_dump(),
            "projection": trained.projection,
            "gumbel_start": config.objective.gumbel_end,
        }
    new_parts = ["objective"] * (trained is None) + [MASK_EMBEDDING] * (not source.encoder.mask_embedding.any())
    return settings | {"new_parts": new_parts, "encoder_delay": 0.2 if new_parts else 0.0}
