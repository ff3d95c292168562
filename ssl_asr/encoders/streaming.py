"""What makes an encoder stream."""

import math
from collections.abc import Sequence
from typing import Self

from pydantic import Field
from torch import Tensor

from ssl_asr.config.settings import Settings
from ssl_asr.core.geometry import SAMPLE_RATE, FrameGeometry
from ssl_asr.nn.chunks import Past, RunningPool

_MEMORY_SECONDS = 10.0  # of the front end's statistics: what is so old counts 1 / e as much


class StreamingConfig(Settings):
    """In frames. Attention, convolutions and norms all stop at the end of a chunk, so no look-ahead adds up."""

    chunk: int = Field(gt=0, le=1000)
    left: int = Field(ge=0, le=3000)

    @classmethod
    def within(cls, lookahead_ms: int, left_ms: int, geometry: FrameGeometry, multiple: int) -> Self:
        """With the longest chunk that is a `multiple` of frames, and waits for no more audio than that."""
        chunk = geometry.frames(lookahead_ms * SAMPLE_RATE // 1000) // multiple * multiple
        if not chunk:
            raise ValueError(f"this model needs at least {math.ceil(1000 * geometry.samples(multiple) / SAMPLE_RATE)}")
        return cls(chunk=chunk, left=left_ms * SAMPLE_RATE // 1000 // geometry.stride)

    def cut(
        self, waveforms: Sequence[Tensor], geometry: FrameGeometry, past: Past | None
    ) -> tuple[list[Tensor], RunningPool]:
        """The samples of each chunk, and what takes the place of a whole utterance's statistics."""
        step, size = self.chunk * geometry.stride, geometry.samples(self.chunk)
        counts = [math.ceil(geometry.frames(len(waveform)) / self.chunk) for waveform in waveforms]
        chunks = [one[n * step :][:size] for one, count in zip(waveforms, counts, strict=True) for n in range(count)]
        return chunks, RunningPool(counts, math.exp(-step / SAMPLE_RATE / _MEMORY_SECONDS), waveforms[0].device, past)
