"""An encoder with what is attached to it, and the description from which it is rebuilt."""

from abc import ABC
from typing import Literal, Self

from pydantic import model_validator
from torch import nn

from ssl_asr.config.settings import Settings
from ssl_asr.core.task import Task
from ssl_asr.encoders.encoder import Encoder, EncoderConfig
from ssl_asr.heads import HeadConfig
from ssl_asr.objectives import ObjectiveConfig
from ssl_asr.text.normaliser import Normaliser
from ssl_asr.text.vocabulary import Vocabulary


class ModelConfig(Settings):
    format_version: Literal[1] = 1
    encoder: EncoderConfig
    objective: ObjectiveConfig | None = None
    head: HeadConfig | None = None
    vocabulary: Vocabulary | None = None
    normaliser: Normaliser = Normaliser()

    @model_validator(mode="after")
    def _head_has_vocabulary(self) -> Self:
        if (self.head is None) != (self.vocabulary is None):
            raise ValueError("a head and a vocabulary come together")
        return self


class Model(nn.Module):
    """Holds the weights that a model folder holds. A new objective or head starts from random ones."""

    def __init__(self, config: ModelConfig, encoder: Encoder) -> None:
        super().__init__()
        self.config = config
        self.encoder = encoder
        self.objective = config.objective.build(config.encoder) if config.objective else None
        self.head = (
            config.head.build(config.encoder.width, config.vocabulary) if config.head and config.vocabulary else None
        )

    def description(self) -> str:
        return self.config.model_dump_json(indent=2)


class ModelTask(Task, ABC):
    """A way to train a `Model`."""

    model: Model

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model

    def description(self) -> str:
        return self.model.description()
