"""Which audio goes into which update. It depends on the seed alone, never on the processes."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count, islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ssl_asr.core.geometry import SAMPLE_RATE
from ssl_asr.data.corpus import Utterance
from ssl_asr.data.table import Table

_DRAWS_AT_A_TIME, _BLOCKS_AT_A_TIME = 4096, 16


class Clip(NamedTuple):
    """A part of an utterance, in samples, and the speed to play it at."""

    utterance: Utterance
    row: int  # of its table
    first: int
    length: int
    speed: float = 1.0

    @classmethod
    def whole(cls, table: Table, row: int) -> "Clip":
        return cls(utterance := table[row], row, 0, round(utterance.duration * SAMPLE_RATE))

    @property
    def is_whole(self) -> bool:
        return self.length == round(self.utterance.duration * SAMPLE_RATE)

    @property
    def seconds(self) -> float:
        return self.length / SAMPLE_RATE / self.speed


class Update(NamedTuple):
    micro_batches: list[list[Clip]]
    end: int  # how many clips have been drawn once this update is done


def batches_in_update(batch_seconds: float, update_seconds: float) -> int:
    return math.ceil(update_seconds / batch_seconds)


def fill_batches(clips: Iterator[Clip], seconds: float) -> Iterator[list[Clip]]:
    """In order, as many clips as fit and at least one. Batches are packed, so lengths need not be alike."""
    batch: list[Clip] = []
    total = 0.0
    for clip in clips:
        if batch and total + clip.seconds > seconds:
            yield batch
            batch, total = [], 0.0
        batch.append(clip)
        total += clip.seconds
    if batch:
        yield batch


def _by_blocks(
    order: NDArray[np.int32], blocks: NDArray[np.uint32], generator: np.random.Generator
) -> NDArray[np.int32]:
    """A row costs as much to read as its whole block, so a few blocks at a time are shuffled together."""
    if not blocks.any():
        return order
    distinct, numbers = np.unique(blocks[order], return_inverse=True)
    turns = generator.permutation(len(distinct)) // _BLOCKS_AT_A_TIME
    # Plain files are spread over all the turns.
    each = np.where(blocks[order] == 0, generator.integers(turns.max() + 1, size=len(order)), turns[numbers])
    return order[np.argsort(each, kind="stable")]


@dataclass(frozen=True)
class Sampler:
    """An endless stream of clips, one shuffled epoch after another."""

    utterances: Table
    seed: int
    stride: int  # crops start on frame boundaries
    crop_seconds: float | None = None
    speeds: Sequence[float] = (1.0,)
    shares: NDArray[np.float64] | None = None  # of the audio, for each group

    def _turns(self) -> NDArray[np.float64]:
        """A running total of how often each utterance comes in an epoch. It ends on a whole number."""
        durations, longest = self.utterances.durations, self.crop_seconds or np.inf
        # A long utterance gives as many random crops as would cover it.
        turns = np.maximum(1, np.round(durations / longest))
        if self.shares is not None and len(self.shares) > 1:
            groups, seconds = self.utterances.rows["group"], turns * np.minimum(durations, longest)
            turns *= self.shares[groups] * seconds.sum() / np.bincount(groups, seconds)[groups]
        total = np.cumsum(turns)
        return np.asarray(total * (math.ceil(total[-1]) / total[-1])).round(6)

    def clips(self, start: int = 0) -> Iterator[Clip]:
        turns = self._turns()
        first_epoch, skip = divmod(start, round(turns[-1]))
        for epoch in count(first_epoch):
            generator = np.random.default_rng([self.seed, epoch])
            # Whole numbers that keep each epoch's length, and that are right on average.
            rounded = np.diff(np.floor(turns + 0.999 * generator.random()), prepend=0).astype(np.int64)
            generator.shuffle(order := np.repeat(np.arange(len(turns), dtype=np.int32), rounded))
            order = _by_blocks(order, self.utterances.rows["block"], generator)
            for block in range(skip - skip % _DRAWS_AT_A_TIME, len(order), _DRAWS_AT_A_TIME):
                indices = order[block : block + _DRAWS_AT_A_TIME]
                draws = np.random.default_rng([self.seed, epoch, 1 + block]).random((len(indices), 2))
                for index, (place, speed) in islice(zip(indices, draws, strict=True), max(0, skip - block), None):
                    yield self._clip(index, place, self.speeds[int(speed * len(self.speeds))])
            skip = 0

    def _clip(self, index: int, place: float, speed: float) -> Clip:
        """`place`, from 0 to 1, picks the crop."""
        whole = Clip.whole(self.utterances, int(index))
        length = min(whole.length, round(self.crop_seconds * SAMPLE_RATE)) if self.crop_seconds else whole.length
        first = self.stride * int(place * ((whole.length - length) // self.stride + 1))
        return Clip(whole.utterance, whole.row, first, length, speed)

    def updates(self, start: int, batch_seconds: float, update_seconds: float) -> Iterator[Update]:
        parts = batches_in_update(batch_seconds, update_seconds)
        batches = fill_batches(self.clips(start), update_seconds / parts)
        while True:
            micro_batches = [next(batches) for _ in range(parts)]
            start += sum(map(len, micro_batches))
            yield Update(micro_batches, start)

    def heaviest_batch(self, seconds: float) -> list[Clip]:
        """The longest clips at the slowest speed: no batch needs more memory."""
        clips = (self._clip(index, 0, min(self.speeds)) for index in np.argsort(-self.utterances.durations))
        batches = fill_batches(clips, seconds)
        full = next(batches)
        return full + next(batches, [])[: int(sum(clip.seconds for clip in full) < 0.9 * seconds)]
