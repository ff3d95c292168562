"""The settings of `finetune`, and how they are chosen where nobody set them."""

import math
from typing import Any, Literal, NamedTuple

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from ssl_asr.core.errors import UserError
from ssl_asr.core.geometry import SAMPLE_RATE
from ssl_asr.decoding.search import Search
from ssl_asr.encoders.context import DropoutConfig
from ssl_asr.encoders.distortion import DistortionConfig
from ssl_asr.encoders.encoder import EncoderConfig
from ssl_asr.encoders.streaming import StreamingConfig
from ssl_asr.encoders.waveform import WaveformConfig
from ssl_asr.heads import HeadConfig
from ssl_asr.heads.attending import AttendingConfig
from ssl_asr.heads.ctc import CtcConfig
from ssl_asr.heads.neck import NeckConfig
from ssl_asr.models.finetuning import AugmentConfig, Rates
from ssl_asr.models.model import ModelConfig
from ssl_asr.models.tuning import Tuning
from ssl_asr.text.normaliser import Normaliser
from ssl_asr.text.vocabulary import UnitKind
from ssl_asr.training.config import TrainingConfig

# Runs that train on less audio than this are short of compute: they drop upper layers, and freeze lower ones.
_SHORT_RUN_SECONDS = 10 * 3600
_VERY_SHORT_RUN_SECONDS = 4 * 3600
_LARGE_CORPUS_SECONDS = 20 * 3600  # from which a decoder gets its published size
_PUBLISHED_DECODERS = {"hybrid": {"layers": 6, "feed_forward": 2048}, "gru": {"width": 1024, "attention_width": 256}}
# From which regularisation has its full strength. A student outgrows its teacher under noise (Park et al. 2020).
_EPOCHS, _STUDENT_EPOCHS = 40, 20
_WIDE_SPEEDS = [0.85, 0.9, 0.95, 1.0, 1.05, 1.1, 1.15]


class FinetuneConfig(TrainingConfig):
    head: HeadConfig = CtcConfig()
    search: Search = Search()  # stored with the model
    units: UnitKind = "characters"
    subwords: PositiveInt | None = None  # how many; by default as suits the text
    alphabet: str = ""  # characters to keep as letters, such as ' or :
    keep_case: bool = False
    keep_punctuation: bool = False
    language_tags: bool = True  # where the data names several languages
    max_seconds: PositiveFloat = 60.0  # longer utterances are left out
    streaming: bool = False
    lookahead_ms: int = Field(640, gt=0, le=10_000)  # at most, when streaming
    left_context_ms: int = Field(3000, ge=0, le=30_000)  # that attention sees before each chunk
    tuning: Tuning = "full"
    neck: NeckConfig = NeckConfig()
    lora_rank: int = Field(16, gt=0, le=1024)
    adapter_width: PositiveInt = 64  # for an encoder that has none
    keep_layers: PositiveInt | Literal["all", "best"] = "all"
    freeze_front_end: bool = False
    freeze_layers: NonNegativeInt = 0
    layer_decay: float = Field(1.0, gt=0, le=1)
    head_fit_seconds: NonNegativeInt = 0  # of frozen features to which a new head is fitted first
    head_lr_scale: PositiveFloat = 1.0
    decoder_lr: PositiveFloat = 2e-3  # of the neck, and of all the head but its CTC layer
    augment: AugmentConfig = AugmentConfig()

    @property
    def normaliser(self) -> Normaliser:
        shared = self.model_dump(include={"language", "alphabet", "keep_case", "keep_punctuation"})
        return Normaliser(**shared, verbatim=self.units == "tokens")

    @property
    def rates(self) -> Rates:
        return Rates(self.head_lr_scale, self.decoder_lr / self.optimizer.lr, self.layer_decay)


class Plan(NamedTuple):
    """What the choices follow from. The last three are seconds of audio."""

    encoder: EncoderConfig
    pretrained: bool
    new_head: bool
    starts_streaming: bool  # a pretrained encoder that has always heard whole utterances
    taught: bool  # some of the labels are a model's
    planned: float  # that the run will train on
    train_seconds: float
    update: float

    @property
    def has_much_to_learn(self) -> bool:
        return self.new_head or self.starts_streaming or self.taught


def require_sound(config: FinetuneConfig) -> None:
    if config.tuning != "full" and config.source is None:
        raise UserError(f"tuning: `{config.tuning}` would keep random weights; give --from")
    if config.subwords and config.units not in ("bpe", "unigram"):
        raise UserError("subwords: that is the size for --units bpe or unigram")
    if config.encoder.streaming and not config.streaming:
        raise UserError("encoder.streaming: that follows from --streaming, lookahead_ms and left_context_ms")
    if config.streaming and config.head.kind not in ("ctc", "transducer"):
        raise UserError(f"streaming: the head {config.head.kind} needs a whole utterance; use --head ctc or transducer")
    if config.streaming and (config.neck.kind != "none" or config.tuning == "frozen"):
        raise UserError("streaming: the encoder has to learn that, and no neck can; use --tuning full and no neck")


def streaming_of(config: FinetuneConfig, encoder: EncoderConfig) -> StreamingConfig | None:
    if not config.streaming:
        return None
    step = math.lcm(config.head.subsample if config.head.kind == "transducer" else 1, max(1, encoder.frames_in(0.04)))
    try:
        return StreamingConfig.within(config.lookahead_ms, config.left_context_ms, encoder.front_end.geometry, step)
    except ValueError as error:
        raise UserError(f"lookahead_ms: {error}") from None


def inherited_settings(source: ModelConfig) -> dict[str, Any]:
    """A model that is fine-tuned further stays the kind of model that it is."""
    settings = source.normaliser.model_dump(exclude={"verbatim"}) | {"neck": source.neck.model_dump()}
    if streaming := source.encoder.streaming:
        geometry, samples = source.encoder.front_end.geometry, SAMPLE_RATE // 1000
        lookahead, left = -(-geometry.samples(streaming.chunk) // samples), streaming.left * geometry.stride // samples
        settings |= {"streaming": True, "lookahead_ms": lookahead, "left_context_ms": left}
    if source.head and source.vocabulary:
        settings |= {"head.kind": source.head.kind, "units": source.vocabulary.kind}
    return settings | ({} if source.neck.kind == "none" else {"tuning": "frozen"})


def language_settings(named: set[str]) -> dict[str, Any]:
    if len(named) > 1:
        return {"language": None, "data.temperature": 2.0}
    return {"language": min(named)} if named else {}


def batch_settings(encoder: EncoderConfig, device: str, processes: int, train_seconds: float) -> dict[str, Any]:
    """On a CPU every update counts, so they are small."""
    update = _update_seconds(160 if device != "cpu" else 16 if encoder.is_small else 14, train_seconds)
    return {"batch": {"seconds": update if device == "cpu" else update / processes, "update_seconds": update}}


def run_settings(plan: Plan) -> dict[str, Any]:
    encoder, pretrained, new_head, _, taught, planned, train_seconds, update = plan
    settings: dict[str, Any] = {
        "validation.max_seconds": round(min(1800, max(60, planned / 12))),
        "optimizer.lr": _learning_rate(encoder, pretrained, plan.has_much_to_learn, planned / update),
        "freeze_front_end": pretrained and isinstance(encoder.front_end, WaveformConfig),
        "augment.non_speech_prob": 0.25,
    }
    if new_head and (pretrained or encoder.is_small):
        settings["head_fit_seconds"] = round(min(300, max(120, planned / 10)))
        settings["head_lr_scale"] = 10.0
        if not encoder.is_small:
            settings["keep_layers"] = "best" if planned < _SHORT_RUN_SECONDS else "all"
    if new_head and encoder.is_small:
        # From random weights Muon repays its cost. A pretrained encoder gains more from the steps that it would take.
        settings["optimizer"] = {"hold": 0.2} if pretrained else {"matrices": "muon", "weight_decay": 0.1}
    epochs = planned / train_seconds
    if (
        epochs < 3 and not taught
    ):  # nothing overfits in its first passes, and regularising them only slows learning down
        return settings
    settings["distortion"] = encoder.usual_distortion
    return settings | _regularisation(
        encoder, pretrained, min(1.0, max(epochs, 2) / (_STUDENT_EPOCHS if taught else _EPOCHS))
    )


def head_settings(plan: Plan, kind: str) -> dict[str, Any]:
    if kind == "ctc":
        return {}
    head: dict[str, Any] = {"subsample": max(1, plan.encoder.frames_in(0.04))}
    if plan.planned < 10 * _SHORT_RUN_SECONDS:  # the encoder learns sooner from CTC than from a young network
        head["ctc_weight"] = 0.6
    elif plan.train_seconds >= _LARGE_CORPUS_SECONDS:
        return {"head": head | _PUBLISHED_DECODERS.get(kind, {}), "decoder_lr": 5e-4}
    return {"head": head}


def kept_head_settings(source: ModelConfig) -> dict[str, Any]:
    assert source.head is not None
    slower = {} if source.head.kind == "ctc" and source.neck.kind == "none" else {"decoder_lr": 3e-4}
    return {"head": source.head.model_dump(), **slower}


def tuning_settings(config: FinetuneConfig, plan: Plan) -> dict[str, Any]:
    """The few weights that learn in a frozen encoder, or on top of it, take a higher rate than its own would."""
    if config.tuning == "full":
        return {}
    rate, head_rate = (4e-3 if config.tuning == "lora" else 2e-3, 4e-3) if plan.new_head else (3e-4, 3e-5)
    settings = {"optimizer.lr": rate, "head_lr_scale": round(head_rate / rate, 2)}
    if config.tuning == "frozen":  # its output is cached, for one speed and no dropout
        return settings | {
            "augment.speeds": [1.0],
            "dropout": DropoutConfig().model_dump(),
            "distortion": DistortionConfig().model_dump(),
        }
    return settings


def search_settings(config: FinetuneConfig) -> dict[str, Any]:
    if isinstance(config.head, AttendingConfig):
        return {"search": {"beam": 5, "ctc_weight": 0.5 if config.head.ctc_weight else 0.0}}
    return {"search.beam": 4} if config.head.kind == "transducer" and not config.streaming else {}


def hurried_settings(encoder: EncoderConfig, plan: Plan, device: str) -> dict[str, Any]:
    """For a pretrained encoder that has much to learn under a head that works, once its depth is settled.

    In a few hundred updates the lower half has nothing to learn, and long momentum only lags behind. SOAP gets
    more from each pass than AdamW, and a CPU shares its cost among more audio.
    """
    if encoder.is_small or plan.planned >= _VERY_SHORT_RUN_SECONDS:
        return {}
    rate, update = 8e-4 if encoder.layers <= 8 else 4e-4, _update_seconds(24, plan.train_seconds)
    optimizer = {
        "matrices": "soap",
        "lr": rate if plan.new_head else rate / 2,
        "betas": [0.7, 0.98],
        "warmup": 0.05,
        "hold": 0.15,
    }
    batch = {"seconds": update, "update_seconds": update} if device == "cpu" else {}
    frozen = 0 if plan.starts_streaming else encoder.layers // 2
    return {"freeze_layers": frozen, "optimizer": optimizer, "head_lr_scale": 5.0, "batch": batch}


def _update_seconds(usual: int, train_seconds: float) -> int:
    return min(usual, max(1, round(train_seconds / 2)))


def _learning_rate(encoder: EncoderConfig, pretrained: bool, much_to_learn: bool, updates: float) -> float:
    if encoder.is_small:
        return 5e-4 if not much_to_learn else 1e-3 if pretrained else 2e-3
    if not pretrained:
        return 3e-4
    if not much_to_learn:
        return 3e-5  # the model works already, and has more to lose than to learn
    # The published rates are for 13,000 updates. A post-norm encoder needs more when it gets fewer.
    return 3e-4 if encoder.pre_norm else round(min(2e-4, max(5e-5, 2e-4 * (800 / updates) ** 0.5)), 6)


def _regularisation(encoder: EncoderConfig, pretrained: bool, strength: float) -> dict[str, Any]:
    """At full strength a large encoder gets wav2vec 2.0's. A small one with random weights bears the least."""
    if encoder.is_small:
        shares, span_seconds, speeds = {"time_prob": 0.35 if pretrained else 0.2}, 0.1, _WIDE_SPEEDS
        dropout = {"hidden": 0.1} | dict.fromkeys(["input", "layer"], round(0.1 * strength * pretrained, 2))
    else:
        shares, span_seconds, speeds = {"time_prob": 0.65, "channel_prob": 0.25}, 0.2, [0.9, 1.0, 1.1]
        dropout = {"activation": 0.1, "layer": round(0.1 * strength, 2)}
    masks = {name: round(share * strength, 2) for name, share in shares.items()}
    span = max(1, encoder.frames_in(span_seconds))
    return {"augment": {**masks, "time_span": span, "speeds": speeds}, "dropout": dropout}
