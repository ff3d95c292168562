"""Sequences of different lengths, stored end to end with no padding."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor


def send(tensor: Tensor, device: torch.device) -> Tensor:
    """From the host to the device. Only from pinned memory does the copy not wait for the GPU."""
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)


class Pool:
    """Over what a sequence's statistics are taken. This one keeps each to itself."""

    def __call__(self, sums: Tensor) -> Tensor:
        """[sequences, ...] -> the same"""
        return sums

    def utterances(self, packing: "Packing") -> "Packing":
        return packing


ALONE = Pool()


class Packing:
    """Which rows of a matrix belong to which sequence.

    Lengths stay on the host, so that no shape ever waits for the device.
    """

    def __init__(self, lengths: Sequence[int], device: torch.device) -> None:
        self.lengths = list(lengths)
        self.device = device
        self.longest = max(self.lengths)

    def rows_in(self, slots: Sequence[int]) -> Tensor:
        """Where each row lands if sequence `i` gets `slots[i]` rows, and starts at their first."""
        spare = np.subtract(slots, self.lengths)
        shift = np.repeat(np.cumsum(spare) - spare, self.lengths)
        return self.send(np.arange(len(shift)) + shift)

    def send(self, array: NDArray[np.generic]) -> Tensor:
        return send(torch.from_numpy(array), self.device)

    @cached_property
    def borders(self) -> NDArray[np.int32]:
        """Each sequence's first row, and then the number of rows."""
        return np.cumsum([0, *self.lengths], dtype=np.int32)

    @cached_property
    def borders_on_device(self) -> Tensor:
        return self.send(self.borders)

    @cached_property
    def owner(self) -> Tensor:
        """The index of each row's sequence."""
        return self.send(np.repeat(np.arange(len(self.lengths)), self.lengths))

    @cached_property
    def place(self) -> Tensor:
        """The number of each row within its sequence."""
        return self.rows_in([0] * len(self.lengths))

    @cached_property
    def is_real(self) -> Tensor:
        """[sequences, longest]: false where `pad` adds a row."""
        return self.send(np.arange(self.longest) < np.array(self.lengths)[:, None])

    @cached_property
    def _padded_rows(self) -> Tensor:
        return self.rows_in([self.longest] * len(self.lengths))

    def pad(self, packed: Tensor) -> Tensor:
        """[rows, ...] -> [sequences, longest, ...], filled with zeros."""
        padded = packed.new_zeros(len(self.lengths) * self.longest, *packed.shape[1:])
        return padded.index_copy_(0, self._padded_rows, packed).view(-1, self.longest, *packed.shape[1:])

    def unpad(self, padded: Tensor) -> Tensor:
        return padded.flatten(0, 1).index_select(0, self._padded_rows)

    def sum(self, packed: Tensor) -> Tensor:
        """[rows, ...] -> [sequences, ...]"""
        return packed.new_zeros(len(self.lengths), *packed.shape[1:]).index_add(0, self.owner, packed)

    @cached_property
    def counts(self) -> Tensor:
        """[sequences, 1]"""
        return self.send(np.array(self.lengths))[:, None]

    def mean(self, packed: Tensor, pool: Pool = ALONE) -> Tensor:
        """[rows, width] -> [sequences, width]"""
        return pool(self.sum(packed)) / pool(self.counts)


@dataclass(frozen=True)
class Frames:
    """The frames of several utterances as one [rows, width] matrix."""

    values: Tensor
    packing: Packing
    stride: int  # samples from one frame to the next

    @classmethod
    def join(cls, utterances: Sequence[Tensor], stride: int) -> Self:
        values = torch.cat(list(utterances))
        return cls(values, Packing([len(frames) for frames in utterances], values.device), stride)

    def split(self) -> tuple[Tensor, ...]:
        return self.values.split_with_sizes(self.packing.lengths)

    def centred(self, pool: Pool = ALONE) -> Tensor:
        """The values less their utterance's mean."""
        return self.values - self.packing.mean(self.values, pool)[self.packing.owner]

    def standardised(self, pool: Pool = ALONE) -> Self:
        """With no mean and unit variance in each column of each utterance."""
        packing, centred = self.packing, self.centred(pool)
        variance = pool(packing.sum(centred.square())) / (pool(packing.counts) - 1).clamp(min=1)
        return self.with_values(centred * (variance + 1e-7).rsqrt()[packing.owner])

    def with_values(self, values: Tensor) -> Self:
        return replace(self, values=values)
