"""Which audio goes into which update. It depends on the seed alone, never on the processes."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

import numpy as np

from ssl_asr.core.geometry import SAMPLE_RATE
from ssl_asr.data.corpus import Utterance
from ssl_asr.data.table import Table


class Clip(NamedTuple):
    """A part of an utterance, in samples, and the speed to play it at."""

    utterance: Utterance
    first: int
    length: int
    speed: float = 1.0

    @classmethod
    def whole(cls, utterance: Utterance) -> "Clip":
        return cls(utterance, 0, round(utterance.duration * SAMPLE_RATE))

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


@dataclass(frozen=True)
class Sampler:
    """An endless stream of clips, one shuffled epoch after another."""

    utterances: Table
    seed: int
    stride: int  # crops start on frame boundaries
    crop_seconds: float | None = None
    speeds: Sequence[float] = (1.0,)

    def clips(self, start: int = 0) -> Iterator[Clip]:
        lengths = np.round(self.utterances.durations * SAMPLE_RATE).astype(int)
        kept = lengths if self.crop_seconds is None else np.minimum(lengths, round(self.crop_seconds * SAMPLE_RATE))
        # A long utterance gives as many random crops as would cover it.
        owners = np.repeat(np.arange(len(lengths)), np.round(lengths / kept).astype(int))
        first_epoch, skip = divmod(start, len(owners))
        for epoch in count(first_epoch):
            generator = np.random.default_rng([self.seed, epoch])
            order = generator.permutation(owners)
            firsts = self.stride * generator.integers((lengths - kept)[order] // self.stride + 1)
            speeds = generator.choice(self.speeds, len(order))
            for index, first, speed in zip(order[skip:], firsts[skip:], speeds[skip:], strict=True):
                yield Clip(self.utterances[index], int(first), int(kept[index]), float(speed))
            skip = 0

    def updates(self, start: int, batch_seconds: float, update_seconds: float) -> Iterator[Update]:
        parts = batches_in_update(batch_seconds, update_seconds)
        batches = fill_batches(self.clips(start), update_seconds / parts)
        while True:
            micro_batches = [next(batches) for _ in range(parts)]
            start += sum(map(len, micro_batches))
            yield Update(micro_batches, start)

    def heaviest_batch(self, seconds: float) -> list[Clip]:
        """The longest clips at the slowest speed: no batch needs more memory."""
        longest = map(self.utterances.__getitem__, np.argsort(-self.utterances.durations))
        limit = math.inf if self.crop_seconds is None else round(self.crop_seconds * SAMPLE_RATE)
        clips = (Clip(u, 0, int(min(limit, Clip.whole(u).length)), min(self.speeds)) for u in longest)
        batches = fill_batches(clips, seconds)
        full = next(batches)
        return full + next(batches, [])[: int(sum(clip.seconds for clip in full) < 0.9 * seconds)]
