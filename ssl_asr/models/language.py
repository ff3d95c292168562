"""The task of training a neural language model."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Self

import torch
from torch import Tensor

from ssl_asr.config.settings import Settings
from ssl_asr.core.frames import send
from ssl_asr.core.log import log
from ssl_asr.core.task import Loss, ParameterGroup, Ratio, Task
from ssl_asr.language.networks import Network, NetworkConfig
from ssl_asr.language.neural import surprise
from ssl_asr.text.alphabet import Alphabet

#: Batches and progress are measured in seconds, so text counts as the time that it takes to say.
LABELS_PER_SECOND = 16
_OVERFITTED = 1.1  # times the best loss


class NetworkDescription(Settings):
    format_version: Literal[1] = 1
    language_model: NetworkConfig
    alphabet: Alphabet

    def build(self) -> Network:
        return self.language_model.build(len(self.alphabet.vocabulary.tokens))


@dataclass(frozen=True)
class TextBatch:
    labels: Tensor  # [rows, length], padded
    predicted: int  # how many of them

    @property
    def seconds(self) -> float:
        return self.predicted / LABELS_PER_SECOND

    def to(self, device: torch.device) -> Self:
        return type(self)(send(self.labels, device), self.predicted)


class LanguageModelling(Task):
    select_by = "loss"

    def __init__(self, described: NetworkDescription) -> None:
        super().__init__()
        self.described, self.model = described, described.build()
        self._warned = False

    def forward(self, batch: TextBatch, progress: float) -> Loss:
        return Loss(surprise(self.model, batch.labels).sum(), batch.predicted)

    def validate(self, batch: TextBatch) -> dict[str, Ratio]:
        return {"loss": Ratio(surprise(self.model, batch.labels).sum(), batch.predicted)}

    def description(self) -> str:
        return self.described.model_dump_json(indent=2)

    def parameter_groups(self) -> Iterable[ParameterGroup]:
        return [ParameterGroup(list(self.parameters()))]

    def diagnose(self, history: Sequence[Mapping[str, float]]) -> None:
        if not self._warned and history[-1]["loss"] > _OVERFITTED * min(one["loss"] for one in history):
            log.warning("the network is learning its text by heart, so an earlier checkpoint will be the model")
            self._warned = True
