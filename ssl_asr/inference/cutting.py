"""Long audio as pieces that a model takes whole."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ssl_asr.audio.activity import has_voice
from ssl_asr.audio.levels import HOP, levels_of, quiet_runs
from ssl_asr.audio.samples import Samples
from ssl_asr.core.geometry import SAMPLE_RATE
from ssl_asr.inference.sources import Source

_SHORTEST_PAUSE = 0.12 * SAMPLE_RATE  # anything less may be the closure of a consonant
_SENTENCE_PAUSE = 0.6 * SAMPLE_RATE  # a model does best on what it was trained on, which is one sentence
_LONG_QUIET = 2 * SAMPLE_RATE
_SURELY_QUIET, _QUIET = 0.15, 0.3  # shares of the way from the quietest to the loudest
_DEEPEST_DB = 50.0  # digital silence must not make the room's own noise look like speech


class Piece(NamedTuple):
    offset: float
    samples: Samples
    overlap: float = 0.0  # seconds at its end with which the next one starts

    @property
    def seconds(self) -> float:
        return len(self.samples) / SAMPLE_RATE

    @property
    def end(self) -> float:
        return self.offset + self.seconds


class _Cut(NamedTuple):
    end: int
    overlap: int = 0
    is_pause: bool = False


@dataclass(frozen=True)
class Cutting:
    """In seconds. Attention's cost grows with the square of the length, and no encoder is trained on much more."""

    longest_whole: float = 35.0
    longest_piece: float = 20.0
    may_overlap: bool = True

    @classmethod
    def after_training_on(cls, seconds: float | None) -> Self:
        """Given far more than it was trained on, a model deletes most of the words."""
        if seconds is None:
            return cls()
        return cls(min(cls.longest_whole, 1.5 * seconds + 1), min(cls.longest_piece, 1.1 * seconds + 0.3))

    def pieces(self, source: Source) -> Iterator[Piece]:
        """Read as they are wanted. A long pause is left out, unless a voice is heard in it."""
        if source.seconds <= self.longest_whole:
            yield Piece(0.0, source.read(0.0, source.seconds))
            return
        size, blocks = round(self.longest_piece * SAMPLE_RATE), source.blocks()
        ahead, passed = next(blocks), 0
        while len(ahead):
            if len(ahead) <= size and (block := next(blocks, None)) is not None:
                ahead = np.concatenate([ahead, block])
                continue
            end, overlap, is_pause = self._first_cut(ahead[:size], is_last=len(ahead) <= size)
            if not is_pause or has_voice(ahead[:end]):
                yield Piece(passed / SAMPLE_RATE, ahead[:end], overlap / SAMPLE_RATE)
            ahead, passed = ahead[end - overlap :], passed + end - overlap

    def _first_cut(self, samples: Samples, is_last: bool) -> _Cut:
        # A model of single words has heard neither silence around them, nor a pause between two.
        size, margin = len(samples), round(min(0.4, self.longest_piece / 40) * SAMPLE_RATE)
        levels = levels_of(samples)
        pauses = quiet_runs(levels, _SURELY_QUIET).clip(max=size)
        quiet = quiet_runs(levels, _QUIET, _DEEPEST_DB).clip(max=size)
        if len(pauses) and pauses[0, 0] == 0 and ((end := int(pauses[0, 1])) > 2 * margin or end == size):
            return _Cut(end if is_last and end == size else end - margin, is_pause=True)
        # What is quiet for long may also be a faint voice, which is heard better without the loud one.
        long = [*_starts_of(pauses, max(_SHORTEST_PAUSE, 3.5 * margin)), *_starts_of(quiet, _LONG_QUIET)]
        if long:
            return _Cut(min(long) + margin)
        starts, ends = quiet.T
        middles = (starts + ends) // 2
        lengths = (ends - starts) * (middles > size // 4)
        if len(sentence_ends := middles[(lengths >= _SENTENCE_PAUSE) & (ends < size)]):
            return _Cut(int(sentence_ends[0]))
        if is_last:
            return _Cut(size)
        if lengths.max(initial=0) >= _SHORTEST_PAUSE:
            return _Cut(int(middles[lengths.argmax()]))
        if self.may_overlap:
            return _Cut(size, min(4 * SAMPLE_RATE, size // 3))
        return _Cut(HOP * (len(levels) // 2 + int(levels[len(levels) // 2 :].argmin())))


def _starts_of(runs: NDArray[np.intp], longer_than: float) -> list[int]:
    """Of the runs that are so long, and that follow a sound."""
    return [start for start, end in runs.tolist() if start and end - start > longer_than]
