"""All that the training loop knows of data."""

import math
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from torch import Tensor

from ssl_asr.core.task import AnyBatch
from ssl_asr.training.config import BatchConfig
from ssl_asr.training.parallel import Copies


class Turn(NamedTuple):
    number: int  # of the batch within its update
    batch: AnyBatch
    counts: bool  # false where the process only keeps the others company


class Share(NamedTuple):
    """One process's part of an update."""

    turns: list[Turn]
    planned_seconds: float  # of the whole update
    clips_drawn: int


class Stages(Protocol):
    """Parts of a run that each need preparing."""

    @property
    def starts(self) -> Sequence[float]:
        """As shares of the run, from 0."""

    def prepare(self, stage: int, checkpoint: Path) -> None:
        """Every process calls this, also on resuming. Until it first returns, the checkpoint is the stage's first."""


class Feed(Protocol):
    @property
    def stages(self) -> Stages | None: ...

    @property
    def probe(self) -> Callable[[Mapping[str, Tensor]], dict[str, float]] | None:
        """More figures for a validation, from the whole weights."""

    def shares(self, start: int, config: BatchConfig, parallel: Copies) -> Generator[Share, None, None]:
        """Of the updates after `start` clips, without end. They do not depend on the number of processes."""

    def held_out(self, seconds: float, share: slice) -> Iterator[AnyBatch]:
        """`share` picks among the batches of one pass."""

    def stand_in(self) -> AnyBatch:
        """For a process that has run out of them."""

    def why_none_is_held_out(self) -> str: ...


def deal(batches: int, load: Callable[[int], AnyBatch], parallel: Copies) -> list[Turn]:
    """This process's turns among an update's batches."""
    rank, processes = parallel.accelerator.process_index, parallel.accelerator.num_processes
    own = range(rank, batches, processes)
    # An idle process still has to join the others. It replays batch 0 at no weight, and so
    # touches the same parameters as the process that owns it.
    idle = (math.ceil(batches / processes) if parallel.in_lockstep else 1) - len(own)
    return [Turn(number, load(number), True) for number in own] + [Turn(0, load(0), False) for _ in range(idle)]
