"""Frame arithmetic."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

SAMPLE_RATE = 16_000


@dataclass(frozen=True, slots=True)
class FrameGeometry:
    """Frame `i` is computed from samples `[i * stride, i * stride + window)`."""

    window: int
    stride: int

    @classmethod
    def of_stack(cls, kernels: Iterable[int], strides: Iterable[int]) -> Self:
        """The geometry of unpadded convolutions applied one after another."""
        window = stride = 1
        for kernel, step in zip(kernels, strides, strict=True):
            window += (kernel - 1) * stride
            stride *= step
        return cls(window, stride)

    def frames(self, samples: int) -> int:
        return max(0, (samples - self.window) // self.stride + 1)

    def samples(self, frames: int) -> int:
        """The fewest samples that give this many frames."""
        return (frames - 1) * self.stride + self.window
