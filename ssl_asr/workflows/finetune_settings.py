"""The settings of `finetune`, and how they are chosen where nobody set them."""

from typing import Any, Literal

from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from ssl_asr.encoders.encoder import EncoderConfig
from ssl_asr.encoders.waveform import WaveformConfig
from ssl_asr.heads import HeadConfig
from ssl_asr.heads.ctc import CtcConfig
from ssl_asr.models.finetuning import AugmentConfig
from ssl_asr.training.config import TrainingConfig

# Runs that train on less audio than this are short of compute: they drop upper layers, and freeze lower ones.
_SHORT_RUN_SECONDS = 10 * 3600
_VERY_SHORT_RUN_SECONDS = 2 * 3600
_WIDE_SPEEDS = [0.85, 0.9, 0.95, 1.0, 1.05, 1.1, 1.15]


class FinetuneConfig(TrainingConfig):
    head: HeadConfig = CtcConfig()
    alphabet: str = ""  # characters to keep as letters, such as ' or :
    max_seconds: PositiveFloat = 60.0  # longer utterances are left out
    keep_layers: PositiveInt | Literal["all", "best"] = "all"
    freeze_front_end: bool = False
    freeze_layers: NonNegativeInt = 0
    head_fit_seconds: NonNegativeInt = 0  # of frozen features to which a new head is fitted first
    head_lr_scale: PositiveFloat = 1.0
    augment: AugmentConfig = AugmentConfig()


def batch_settings(encoder: EncoderConfig, device: str, processes: int, train_seconds: float) -> dict[str, Any]:
    """On a CPU every update counts, so they are small."""
    update = min(160 if device != "cpu" else 16 if encoder.is_small else 14, max(1, round(train_seconds / 2)))
    return {"batch": {"seconds": update if device == "cpu" else update / processes, "update_seconds": update}}


def run_settings(
    encoder: EncoderConfig, *, pretrained: bool, new_head: bool, planned: float, train_seconds: float, update: float
) -> dict[str, Any]:
    """`planned` is the audio that the run will train on, and `update` that of one update, in seconds."""
    settings: dict[str, Any] = {
        "validation.max_seconds": round(min(1800, max(60, planned / 12))),
        "optimizer.lr": _learning_rate(encoder, pretrained, new_head, planned / update),
        "freeze_front_end": pretrained and isinstance(encoder.front_end, WaveformConfig),
    }
    if new_head and (pretrained or encoder.is_small):
        settings["head_fit_seconds"] = round(min(300, max(120, planned / 10)))
        settings["head_lr_scale"] = 10.0
        if not encoder.is_small:
            settings["keep_layers"] = "best" if planned < _SHORT_RUN_SECONDS else "all"
    if new_head and encoder.is_small:
        # From random weights Muon repays its cost. A pretrained encoder gains more from the steps that it would take.
        settings["optimizer"] = {"hold": 0.2} if pretrained else {"muon": True, "weight_decay": 0.1}
    epochs = planned / train_seconds
    if epochs < 3:  # nothing overfits in its first passes, and regularising them only slows learning down
        return settings
    settings["distortion"] = encoder.usual_distortion
    return settings | _regularisation(encoder, pretrained, min(1.0, epochs / 40))


def hurried_settings(encoder: EncoderConfig, planned: float) -> dict[str, Any]:
    """For a pretrained encoder under a fitted head, once its depth is settled.

    In a few hundred updates the lower half has nothing to learn, and long momentum only lags behind.
    """
    if encoder.is_small or planned >= _VERY_SHORT_RUN_SECONDS:
        return {}
    optimizer = {"lr": 4e-4 if encoder.layers <= 8 else 2e-4, "betas": [0.7, 0.98], "warmup": 0.05, "hold": 0.15}
    return {"freeze_layers": encoder.layers // 2, "optimizer": optimizer}


def _learning_rate(encoder: EncoderConfig, pretrained: bool, new_head: bool, updates: float) -> float:
    if encoder.is_small:
        return 5e-4 if not new_head else 1e-3 if pretrained else 2e-3
    if not pretrained:
        return 3e-4
    if not new_head:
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
