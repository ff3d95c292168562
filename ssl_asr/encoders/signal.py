"""A batch as one long signal, in which each utterance fills a whole number of frame strides, called blocks.

Frames that straddle two utterances are computed and thrown away, so none depends on its neighbours.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ssl_asr.core.frames import Frames, Packing, Pool
from ssl_asr.core.geometry import FrameGeometry
from ssl_asr.nn.kernels import MIN_ROWS


class Signal:
    """Waveforms end to end, each padded to whole blocks."""

    def __init__(
        self,
        waveforms: Sequence[Tensor],
        geometry: FrameGeometry,
        normalise: bool,
        pool: Pool,
        multiple: int = MIN_ROWS,
    ) -> None:
        self.geometry, self.pool = geometry, pool
        self.lengths = [len(waveform) for waveform in waveforms]
        self.overlap = math.ceil(geometry.window / geometry.stride) - 1  # further blocks that a frame reaches into
        blocks = [math.ceil(length / geometry.stride) for length in self.lengths]
        blocks[-1] += -sum(blocks) % multiple + self.overlap
        self.blocks = Packing(blocks, waveforms[0].device)
        gaps = [count * geometry.stride - length for count, length in zip(blocks, self.lengths, strict=True)]
        zeros = waveforms[0].new_zeros(sum(gaps)).split_with_sizes(gaps)
        self.samples = torch.cat([part for pair in zip(waveforms, zeros, strict=True) for part in pair])
        if normalise:
            self.samples = self._normalised()

    def is_inside(self, geometry: FrameGeometry) -> Tensor:
        """[blocks, windows in a block]: which windows of this geometry lie within an utterance."""
        blocks, each = self.blocks, self.geometry.stride // geometry.stride
        windows = blocks.send(np.array([geometry.frames(length) for length in self.lengths]))
        return torch.arange(each, device=blocks.device) < (windows[blocks.owner] - each * blocks.place)[:, None]

    def frames(self, values: Tensor) -> Frames:
        """Of one row for each block, those that are frames."""
        packing = Packing([self.geometry.frames(length) for length in self.lengths], self.blocks.device)
        return Frames(values.index_select(0, packing.rows_in(self.blocks.lengths)), packing, self.geometry.stride)

    def _normalised(self) -> Tensor:
        """All utterances at once: a GPU would give each of them to a single one of its processors."""
        blocks, inside = self.blocks, self.is_inside(FrameGeometry(1, 1))
        lengths = self.pool(blocks.send(np.array(self.lengths))[:, None])

        def mean(values: Tensor) -> Tensor:
            # In double precision, the order in which a GPU adds the blocks up does not show.
            sums = self.pool(blocks.sum(values.sum(1, keepdim=True).double()))
            return (sums / lengths).to(values.dtype)[blocks.owner]

        samples = self.samples.view(inside.shape)
        centred = torch.where(inside, samples - mean(samples), 0.0)
        return (centred * (mean(centred.square()) + 1e-7).rsqrt()).flatten()
