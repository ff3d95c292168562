"""What passes between the data, a model and the training loop."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from ssl_asr.core.frames import send
from ssl_asr.core.geometry import SAMPLE_RATE

Units = NDArray[np.int16]
UNLABELLED = -1


class AnyBatch(Protocol):
    """All that the training loop knows of one."""

    @property
    def seconds(self) -> float: ...

    def to(self, device: torch.device) -> Self: ...


class Example(NamedTuple):
    waveform: Tensor  # [samples]
    text: str  # normalised; empty where there is none
    key: Hashable  # examples with equal keys have equal waveforms; None equals nothing
    units: Units | None = None  # one for each frame; they stay on the host
    language: str | None = None


@dataclass(frozen=True)
class Batch:
    examples: list[Example]
    augmented: list[Tensor] | None = None  # what the encoder hears in their place

    @property
    def waveforms(self) -> list[Tensor]:
        return self.augmented or self.clean_waveforms

    @property
    def clean_waveforms(self) -> list[Tensor]:
        return [example.waveform for example in self.examples]

    @property
    def texts(self) -> list[str]:
        return [example.text for example in self.examples]

    @property
    def languages(self) -> list[str | None]:
        return [example.language for example in self.examples]

    @property
    def seconds(self) -> float:
        return sum(map(len, self.waveforms)) / SAMPLE_RATE

    def to(self, device: torch.device) -> Self:
        moved = [e._replace(waveform=send(e.waveform, device)) for e in self.examples]
        return replace(self, examples=moved)

    def pin_memory(self) -> Self:
        """`DataLoader` calls this in a thread of its own."""
        return replace(self, examples=[e._replace(waveform=e.waveform.pin_memory()) for e in self.examples])

    def __reduce__(self) -> tuple[Any, ...]:
        """Leaves a worker as arrays. Tensors would go through /dev/shm, which is tiny in many containers."""
        return _from_arrays, ([(e.waveform.numpy(), *e[1:]) for e in self.examples],)


def _from_arrays(examples: Iterable[tuple[Any, ...]]) -> Batch:
    return Batch([Example(torch.from_numpy(samples), *rest) for samples, *rest in examples])


class Ratio(NamedTuple):
    """A mean kept as its sum and count, so that it adds up over batches and processes."""

    total: Tensor | float
    size: Tensor | float


@dataclass(frozen=True)
class Loss:
    """A loss summed over `count` items. An update follows the mean over all of its items."""

    total: Tensor
    count: int
    statistics: dict[str, Ratio] = field(default_factory=dict)


class ParameterGroup(NamedTuple):
    parameters: list[nn.Parameter]
    rate_scale: float = 1.0
    delay: float = 0.0  # the share of the run that passes before these start to learn


class Task(nn.Module, ABC):
    """All that the training loop knows of a model. Each task has its own kind of batch."""

    #: What a checkpoint holds.
    model: nn.Module
    #: The validation figure whose lowest values pick the checkpoints to average; None keeps the last.
    select_by: str | None = None

    @property
    def trained_parameters(self) -> int:
        return sum(parameter.numel() for parameter in self.parameters() if parameter.requires_grad)

    def badness(self, figures: Mapping[str, float]) -> float:
        """What checkpoints are ranked by."""
        assert self.select_by is not None
        return figures[self.select_by]

    @abstractmethod
    def forward(self, batch: Any, progress: float) -> Loss:
        """The loss at `progress`, the share of the run that is done."""

    @abstractmethod
    def validate(self, batch: Any) -> dict[str, Ratio]:
        """Figures on held-out data."""

    @abstractmethod
    def description(self) -> str:
        """The JSON from which `model` is rebuilt."""

    @abstractmethod
    def parameter_groups(self) -> Iterable[ParameterGroup]: ...

    @abstractmethod
    def diagnose(self, history: Sequence[Mapping[str, float]]) -> None:
        """Given every validation so far, warn of a failing run or raise `TrainingError`."""
