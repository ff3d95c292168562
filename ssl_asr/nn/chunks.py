"""Streaming: a frame sees to the end of its own chunk, and a limited way back.

Training and a live stream run the same code. The one has all its chunks at once, and the other has a `Past`.
"""

from collections import deque
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ssl_asr.core.frames import Packing, Pool


class Past:
    """What an encoder keeps of a stream. Each pass asks for the same things in the same order, so a queue serves."""

    def __init__(self) -> None:
        self.frames = 0
        self._kept: deque[Tensor] = deque()

    def recall(self) -> Tensor | None:
        return self._kept.popleft() if self.frames else None

    def keep(self, values: Tensor) -> None:
        self._kept.append(values)


class RunningPool(Pool):
    """For sequences that are chunks: each gets its own sums, and fading shares of those before it."""

    def __init__(self, counts: Sequence[int], fading: float, device: torch.device, past: Past | None) -> None:
        self.chunks, self.fading, self.past = Packing(counts, device), fading, past
        owner, place = self.chunks.owner, self.chunks.place.double()
        ago = place[:, None] - place
        self._shares = torch.where((owner[:, None] == owner) & (ago >= 0), fading**ago, 0.0)

    def __call__(self, sums: Tensor) -> Tensor:
        pooled = self._shares @ sums.double().flatten(1)
        if self.past:
            if (before := self.past.recall()) is not None:
                pooled += self.fading * self._shares[:, :1] * before
            self.past.keep(pooled[-1])
        return pooled.view(sums.shape).to(sums.dtype if sums.is_floating_point() else torch.float32)

    def utterances(self, packing: Packing) -> Packing:
        return Packing(np.diff(packing.borders[self.chunks.borders]).tolist(), packing.device)


class Chunks:
    """A batch's frames in chunks of `size`. Attention sees `left` frames before each."""

    def __init__(self, packing: Packing, size: int, left: int, past: Past | None) -> None:
        self.packing, self.size, self.left, self.past = packing, size, left, past
        self._counts = [-(-length // size) for length in packing.lengths]
        self._elapsed = past.frames if past else 0
        self._rows: dict[int, Tensor] = {}

    @cached_property
    def places(self) -> Tensor:
        """Of each frame in its stream, which may last for days."""
        return self.packing.place.double() + self._elapsed

    def windows(self, values: Tensor, before: int) -> Tensor:
        """[rows, ...] -> [chunks, before + size, ...], with zeros beyond either end of an utterance."""
        if self.past and before:
            kept = self.past.recall()
            values = values if kept is None else torch.cat([kept, values])
            self.past.keep(values[-before:])
        after_zeros, rows = F.pad(values.flatten(1), (0, 0, 1, 0)), self._rows_of_windows(before)
        return after_zeros.index_select(0, rows.flatten()).view(*rows.shape, *values.shape[1:])

    def is_real(self, before: int) -> Tensor:
        """[chunks, before + size]"""
        return self._rows_of_windows(before) > 0

    def packed(self, values: Tensor) -> Tensor:
        """[chunks, size, ...] -> [rows, ...]"""
        return values.flatten(0, 1).index_select(0, self._own_rows)

    @cached_property
    def _own_rows(self) -> Tensor:
        return self.packing.rows_in([self.size * count for count in self._counts])

    def _rows_of_windows(self, before: int) -> Tensor:
        """Counted from one, with zero for none."""
        if before not in self._rows:
            kept, borders = min(before, self._elapsed), self.packing.borders
            firsts, ends = (np.repeat(part, self._counts)[:, None] for part in (borders[:-1], borders[1:] + kept))
            numbers = np.concatenate([np.arange(count) for count in self._counts])[:, None]
            rows = firsts + kept + self.size * numbers + np.arange(-before, self.size)
            self._rows[before] = self.packing.send(np.where((firsts <= rows) & (rows < ends), rows + 1, 0))
        return self._rows[before]
