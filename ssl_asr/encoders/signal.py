"""A batch as one long signal, in which each utterance fills a whole number of frame strides, called blocks.

Frames that straddle two utterances are computed and thrown away, so none depends on its neighbours.
"""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from ssl_asr.core.frames import Frames, Packing
from ssl_asr.core.geometry import FrameGeometry
from ssl_asr.nn.kernels import MIN_ROWS


class Signal:
    """Waveforms end to end, each padded to whole blocks."""

    def __init__(
        self, waveforms: Sequence[Tensor], geometry: FrameGeometry, normalise: bool, multiple: int = MIN_ROWS
    ) -> None:
        self.geometry = geometry
        self.lengths = [len(waveform) for waveform in waveforms]
        self.blocks = [math.ceil(length / geometry.stride) for length in self.lengths]
        self.overlap = math.ceil(geometry.window / geometry.stride) - 1  # further blocks that a frame reaches into
        self.blocks[-1] += -sum(self.blocks) % multiple + self.overlap
        if normalise:
            waveforms = [F.layer_norm(waveform, waveform.shape, eps=1e-7) for waveform in waveforms]
        padded = zip(waveforms, self.blocks, strict=True)
        self.samples = torch.cat([F.pad(wave, (0, n * geometry.stride - len(wave))) for wave, n in padded])

    def locate(self, geometry: FrameGeometry) -> tuple[Packing, Tensor]:
        """Among all the signal's windows of this geometry, the rows that lie inside one utterance."""
        packing = Packing([geometry.frames(length) for length in self.lengths], self.samples.device)
        return packing, packing.rows_in([n * self.geometry.stride // geometry.stride for n in self.blocks])

    def frames(self, values: Tensor) -> Frames:
        packing, rows = self.locate(self.geometry)
        return Frames(values.index_select(0, rows), packing, self.geometry.stride)
