"""The settings that every training run has."""

from typing import Literal, Self

from pydantic import (
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from ssl_asr.config.settings import Settings, Share
from ssl_asr.encoders.context import DropoutConfig
from ssl_asr.encoders.distortion import DistortionConfig
from ssl_asr.encoders.encoder import EncoderConfig
from ssl_asr.nn.device import Precision


class DataConfig(Settings):
    train: tuple[str, ...] = ()  # one DATA, or several to mix
    weights: tuple[PositiveFloat, ...] = ()  # each one's share of training; by default as their sizes say
    temperature: float = Field(1.0, ge=1)  # higher evens corpora and languages out
    pseudo_share: float | None = Field(None, gt=0, lt=1)  # of training, for model-labelled lines
    dev: str | None = None
    exclude: tuple[str, ...] = ()  # DATA whose audio must stay out of training, such as the test set
    held_out_share: float = Field(0.05, gt=0, le=0.5)  # where there is no `dev`; at most 30 minutes
    max_bad_share: float = Field(0.1, ge=0, le=1)

    @field_validator("train", mode="before")
    @classmethod
    def _one_or_several(cls, given: object) -> object:
        return [given] if isinstance(given, str) else given

    @model_validator(mode="after")
    def _a_weight_for_each_corpus(self) -> Self:
        if self.weights and self.train and len(self.weights) != len(self.train):
            raise ValueError(f"there are {len(self.weights)} weights for {len(self.train)} corpora")
        return self


class BatchConfig(Settings):
    seconds: PositiveFloat = 40.0  # of audio in one forward pass
    update_seconds: PositiveFloat = 40.0  # of audio in one update, over all processes
    workers: NonNegativeInt | None = None  # processes that decode ahead; by default none on a CPU


class OptimizerConfig(Settings):
    """The rate climbs for `warmup` of the run, stays for `hold`, then falls linearly to zero."""

    matrices: Literal["adamw", "muon", "soap"] = "adamw"  # all else has AdamW
    lr: PositiveFloat = 5e-4
    betas: tuple[Share, Share] = (0.9, 0.98)
    eps: PositiveFloat = 1e-8
    weight_decay: NonNegativeFloat = 0.01
    clip_norm: PositiveFloat = 1.0
    warmup: Share = 0.1
    hold: Share = 0.4

    @model_validator(mode="after")
    def _leaves_room_to_decay(self) -> Self:
        if self.warmup + self.hold >= 1:
            raise ValueError("warmup and hold are shares of the run, and must add up to less than 1")
        return self


class CheckpointConfig(Settings):
    every_minutes: PositiveFloat = 10.0
    every_steps: PositiveInt | None = None
    keep: PositiveInt = 2


class ValidationConfig(Settings):
    every_steps: PositiveInt | None = None  # by default about ten times a run
    max_seconds: PositiveFloat = 1800.0  # of held-out audio
    average: PositiveInt = 3  # how many of the best checkpoints to average


class LoopConfig(Settings):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    steps: PositiveInt | None = None
    minutes: PositiveFloat | None = None
    seed: NonNegativeInt = 0
    precision: Precision = "auto"
    batch: BatchConfig = BatchConfig()
    optimizer: OptimizerConfig = OptimizerConfig()
    checkpoint: CheckpointConfig = CheckpointConfig()
    validation: ValidationConfig = ValidationConfig()
    trackers: tuple[str, ...] = ("tensorboard",)

    @model_validator(mode="after")
    def _one_budget(self) -> Self:
        if self.steps and self.minutes:
            raise ValueError("give steps or minutes, not both")
        return self


class TrainingConfig(LoopConfig):
    """For a run on audio."""

    source: str | None = Field(None, alias="from")
    language: str | None = None
    data: DataConfig = DataConfig()
    encoder: EncoderConfig = EncoderConfig()
    dropout: DropoutConfig = DropoutConfig()
    distortion: DistortionConfig = DistortionConfig()
    gradient_checkpointing: bool = False
    compile: bool | None = None  # torch.compile, on a GPU; by default for runs that are long enough to gain


def may_change_on_resume(key: str) -> bool:
    """True for the budget, and for settings that do not alter what is learned."""
    free = ("steps", "minutes", "batch.workers", "trackers", "gradient_checkpointing", "compile")
    moved = ("data.train", "data.dev", "data.exclude")  # the data is compared by its content
    return key in free + moved or key.startswith("checkpoint.")
