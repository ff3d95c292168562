"""wav2vec2's front end: convolutions over the waveform."""

from collections.abc import Sequence
from typing import Literal, Self, cast

import torch
import torch.nn.functional as F
from pydantic import Field, PositiveInt, model_validator
from torch import Tensor, nn

from ssl_asr.config.settings import Settings
from ssl_asr.core.frames import ALONE, Frames, Pool
from ssl_asr.core.geometry import FrameGeometry
from ssl_asr.encoders.signal import Signal
from ssl_asr.nn.kernels import MIN_ROWS, StridedConvolution, UsesKernels
from ssl_asr.nn.norm import LayerNorm

# A CPU convolves this many frames at a time, so that the large early layers stay near its cache.
# In training each chunk has a cost of its own, in the weights and their gradients.
_CPU_CHUNK_FRAMES, _CPU_CHUNK_FRAMES_TO_RECOGNISE = 16 * MIN_ROWS, 4 * MIN_ROWS


class WaveformConfig(Settings):
    kind: Literal["waveform"] = "waveform"
    channels: tuple[PositiveInt, ...] = Field((512,) * 7, min_length=1)
    kernels: tuple[PositiveInt, ...] = (10, 3, 3, 3, 3, 2, 2)
    strides: tuple[PositiveInt, ...] = (5, 2, 2, 2, 2, 2, 2)
    norm: Literal["group", "layer"] = "group"
    bias: bool = False
    normalise_waveform: bool = True

    @model_validator(mode="after")
    def _one_entry_for_each_layer(self) -> Self:
        if not len(self.channels) == len(self.kernels) == len(self.strides):
            raise ValueError("channels, kernels and strides must be equally long")
        return self

    @property
    def width(self) -> int:
        return self.channels[-1]

    @property
    def geometry(self) -> FrameGeometry:
        return FrameGeometry.of_stack(self.kernels, self.strides)

    def build(self) -> "WaveformFrontEnd":
        return WaveformFrontEnd(self)


def _affine(patches: Tensor, matrix: Tensor) -> Tensor:
    """[..., kernel] times [..., kernel + 1, channels], whose last row is added."""
    spare = 0 if patches.is_cpu else -matrix.shape[-2] % 8  # a GPU's fast products take multiples of eight
    return F.pad(patches, (0, 1 + spare), value=1.0) @ (F.pad(matrix, (0, 0, 0, spare)) if spare else matrix)


class WaveformFrontEnd(UsesKernels):
    def __init__(self, config: WaveformConfig) -> None:
        super().__init__()
        self.config = config
        shapes = zip((1, *config.channels), config.channels, config.kernels, config.strides, strict=False)
        self.convolutions = nn.ModuleList(layers := [StridedConvolution(*shape, config.bias) for shape in shapes])
        for layer in layers[3:]:  # they have few rows left, so they cost little
            layer.repays_precision = True
        if config.norm == "layer":
            self.norms = nn.ModuleList(LayerNorm(channels) for channels in config.channels)
        else:
            self.norms = nn.ModuleList([nn.GroupNorm(config.channels[0], config.channels[0])])

    def forward(self, waveforms: Sequence[Tensor], pool: Pool = ALONE) -> Frames:
        config = self.config
        signal = Signal(waveforms, config.geometry, config.normalise_waveform, pool, self.kernels.row_multiple)
        kernel, stride = config.kernels[0], config.strides[0]
        patches = F.pad(signal.samples, (0, max(0, kernel - stride))).unfold(0, kernel, stride)
        patches = patches.unflatten(0, (sum(signal.blocks.lengths), -1))  # [blocks, patches in a block, kernel]
        folded = self._fold_group_norm(patches, signal) if config.norm == "group" else None

        on_cpu = _CPU_CHUNK_FRAMES_TO_RECOGNISE if self.kernels.weights_are_final else _CPU_CHUNK_FRAMES
        size = on_cpu if patches.is_cpu else len(patches)
        chunks = []
        for start in range(0, len(patches) - signal.overlap, size):
            blocks = slice(start, start + size + signal.overlap)
            if folded is None:
                values = _affine(patches[blocks], self._first_matrix())
            else:
                values = _affine(patches[blocks], folded.index_select(0, signal.blocks.owner[blocks]))
            chunks.append(self._upper_layers(values.flatten(0, 1))[:size])
        return signal.frames(torch.cat(chunks))

    @property
    def _first(self) -> StridedConvolution:
        return cast(StridedConvolution, self.convolutions[0])

    def _first_matrix(self) -> Tensor:
        """[kernel + 1, channels], with the bias in the last row."""
        weight, bias = self._first.weight.flatten(1).T, self._first.bias
        return F.pad(weight, (0, 0, 0, 1)) if bias is None else torch.cat([weight, bias[None]])

    def _upper_layers(self, values: Tensor) -> Tensor:
        """All that follows the first convolution."""
        for index, convolution in enumerate(self.convolutions):
            values = convolution(values) if index else values
            if self.config.norm == "layer":
                values = self.kernels.fused(WaveformFrontEnd._normed_gelu)(self, self.norms[index], values)
            else:
                values = self.kernels.gelu(values)
        return values

    def _normed_gelu(self, norm: nn.Module, values: Tensor) -> Tensor:
        return self.kernels.gelu(norm(values))

    def _fold_group_norm(self, patches: Tensor, signal: Signal) -> Tensor:
        """The first convolution and its group norm as one [kernel + 1, channels] matrix for each utterance.

        The convolution is linear, so the norm's statistics follow from the covariance of its input patches.
        That spares a pass over the largest tensor. Its bias cancels, and the last row holds the norm's.
        """
        norm = cast(nn.GroupNorm, self.norms[0])
        inside = signal.is_inside(FrameGeometry(self.config.kernels[0], self.config.strides[0]))[..., None]
        # Double precision, since a high-pass filter's variance on speech is a small difference of large sums.
        exact = (F.pad(patches, (0, 1), value=1.0) * inside).double()
        sums = signal.pool(signal.blocks.sum(exact.mT @ exact))  # the ones add the patches' sums, and their count
        moments = sums / sums[:, -1:, -1:]
        means = moments[:, -1, :-1]  # [utterances, kernel]
        covariances = moments[:, :-1, :-1] - means[:, :, None] * means[:, None]
        weight = self._first.weight.flatten(1).T.double()  # [kernel, channels]
        gain = norm.weight * ((covariances @ weight * weight).sum(1) + norm.eps).rsqrt()
        bias = norm.bias - means @ weight * gain
        return torch.cat([weight * gain[:, None], bias[:, None]], dim=1).to(patches.dtype)
