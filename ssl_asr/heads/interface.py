"""What every head does."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from torch import nn

from ssl_asr.core.frames import Frames
from ssl_asr.core.task import Loss
from ssl_asr.decoding.greedy import Hypothesis


class Head(nn.Module, ABC):
    @abstractmethod
    def forward(self, frames: Frames, labels: Sequence[Sequence[int]]) -> Loss: ...

    @abstractmethod
    def decode(self, frames: Frames) -> list[Hypothesis]: ...
