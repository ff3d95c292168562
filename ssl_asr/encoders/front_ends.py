"""From waveforms to local features.

A batch runs as one long signal in which each utterance fills a whole number of frame strides, called
blocks. Frames that straddle two utterances are computed and thrown away, so none depends on its neighbours.
"""

import math
from collections.abc import Sequence
from functools import cache
from typing import Annotated, Literal, Self, cast

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field, PositiveInt, model_validator
from torch import Tensor, nn

from ssl_asr.config.settings import Settings
from ssl_asr.core.frames import Frames, Packing
from ssl_asr.core.geometry import SAMPLE_RATE, FrameGeometry
from ssl_asr.nn.kernels import MIN_ROWS, StridedConvolution, UsesKernels

# A CPU convolves this many frames at a time, so that the large early layers stay near its cache.
# In training each chunk has a cost of its own, in the weights and their gradients.
_CPU_CHUNK_FRAMES, _CPU_CHUNK_FRAMES_TO_RECOGNISE = 16 * MIN_ROWS, 4 * MIN_ROWS


class WaveformConfig(Settings):
    """wav2vec2's convolutional feature encoder."""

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


class LogMelConfig(Settings):
    """Log-mel frames every 10 ms, normalised for each utterance, then one strided convolution."""

    kind: Literal["log_mel"] = "log_mel"
    bands: int = Field(64, gt=0, le=80)
    width: PositiveInt = 144
    kernel: PositiveInt = 3
    stride: PositiveInt = 2

    @property
    def geometry(self) -> FrameGeometry:
        return FrameGeometry.of_stack((_SPECTRUM.window, self.kernel), (_SPECTRUM.stride, self.stride))

    def build(self) -> "LogMelFrontEnd":
        return LogMelFrontEnd(self)


FrontEndConfig = Annotated[WaveformConfig | LogMelConfig, Field(discriminator="kind")]


class _Signal:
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


class WaveformFrontEnd(UsesKernels):
    def __init__(self, config: WaveformConfig) -> None:
        super().__init__()
        self.config = config
        shapes = zip((1, *config.channels), config.channels, config.kernels, config.strides, strict=False)
        self.convolutions = nn.ModuleList(layers := [StridedConvolution(*shape, config.bias) for shape in shapes])
        for layer in layers[3:]:  # they have few rows left, so they cost little
            layer.repays_precision = True
        if config.norm == "layer":
            self.norms = nn.ModuleList(nn.LayerNorm(channels) for channels in config.channels)
        else:
            self.norms = nn.ModuleList([nn.GroupNorm(config.channels[0], config.channels[0])])

    def forward(self, waveforms: Sequence[Tensor]) -> Frames:
        config = self.config
        signal = _Signal(waveforms, config.geometry, config.normalise_waveform, self.kernels.row_multiple)
        kernel, stride = config.kernels[0], config.strides[0]
        patches = F.pad(signal.samples, (0, max(0, kernel - stride))).unfold(0, kernel, stride)
        patches = patches.unflatten(0, (sum(signal.blocks), -1))  # [blocks, patches in a block, kernel]
        folded = self._fold_group_norm(patches, signal) if config.norm == "group" else None

        on_cpu = _CPU_CHUNK_FRAMES_TO_RECOGNISE if self.kernels.weights_are_final else _CPU_CHUNK_FRAMES
        size = on_cpu if patches.is_cpu else len(patches)
        owner = Packing(signal.blocks, patches.device).owner
        chunks = []
        for start in range(0, len(patches) - signal.overlap, size):
            blocks = slice(start, start + size + signal.overlap)
            if folded is None:
                values = self.norms[0](F.linear(patches[blocks], self._first.weight.flatten(1), self._first.bias))
            else:
                values = F.pad(patches[blocks], (0, 1), value=1.0) @ folded.index_select(0, owner[blocks])
            chunks.append(self._upper_layers(self.kernels.gelu(values.flatten(0, 1)))[:size])
        return signal.frames(torch.cat(chunks))

    @property
    def _first(self) -> StridedConvolution:
        return cast(StridedConvolution, self.convolutions[0])

    def _upper_layers(self, values: Tensor) -> Tensor:
        for index in range(1, len(self.convolutions)):
            values = self.convolutions[index](values)
            values = self.kernels.gelu(self.norms[index](values) if self.config.norm == "layer" else values)
        return values

    def _fold_group_norm(self, patches: Tensor, signal: _Signal) -> Tensor:
        """The first convolution and its group norm as one [kernel + 1, channels] matrix for each utterance.

        The convolution is linear, so the norm's statistics follow from the covariance of its input patches.
        That spares a pass over the largest tensor. Its bias cancels, and the last row holds the norm's.
        """
        norm = cast(nn.GroupNorm, self.norms[0])
        packing, rows = signal.locate(FrameGeometry(self.config.kernels[0], self.config.strides[0]))
        # Double precision, since a high-pass filter's variance on speech is a small difference of large sums.
        inside = patches.flatten(0, 1).index_select(0, rows).double().split_with_sizes(packing.lengths)
        means = torch.stack([one.mean(0) for one in inside])  # [utterances, kernel]
        moments = torch.stack([one.T @ one / len(one) for one in inside])
        covariances = moments - means[:, :, None] * means[:, None]
        weight = self._first.weight.flatten(1).T.double()  # [kernel, channels]
        gain = norm.weight * ((covariances @ weight * weight).sum(1) + norm.eps).rsqrt()
        bias = norm.bias - means @ weight * gain
        return torch.cat([weight * gain[:, None], bias[:, None]], dim=1).to(patches.dtype)


_SPECTRUM = FrameGeometry(window=400, stride=160)
_FFT_SIZE = 512


@cache
def mel_filters(bands: int, device: torch.device) -> Tensor:
    """[FFT bins, bands]: triangles from 20 Hz up, evenly spaced on HTK's mel scale, log(1 + hertz / 700)."""
    corners = np.geomspace(700 + 20, 700 + SAMPLE_RATE / 2, bands + 2) - 700
    bins = np.fft.rfftfreq(_FFT_SIZE, 1 / SAMPLE_RATE)
    triangles = [np.interp(bins, corners[band : band + 3], [0, 1, 0]) for band in range(bands)]
    return torch.tensor(np.stack(triangles, axis=1), dtype=torch.float32, device=device)


class LogMelFrontEnd(nn.Module):
    def __init__(self, config: LogMelConfig) -> None:
        super().__init__()
        self.config = config
        self.convolution = StridedConvolution(config.bands, config.width, config.kernel, config.stride, bias=True)

    def forward(self, waveforms: Sequence[Tensor]) -> Frames:
        signal = _Signal(waveforms, self.config.geometry, normalise=True)
        device = signal.samples.device
        with torch.autocast(device.type, enabled=False):
            windows = signal.samples.unfold(0, _SPECTRUM.window, _SPECTRUM.stride)
            spectrum = torch.fft.rfft(windows * torch.hann_window(_SPECTRUM.window, device=device), _FFT_SIZE)
            power = spectrum.real.square() + spectrum.imag.square()
            # The floor hides what differs between codecs: digital silence, and the bands above a telephone's.
            log_mel = (power @ mel_filters(self.config.bands, device) + 1e-2).log()
            packing, rows = signal.locate(_SPECTRUM)
            inside = log_mel.index_select(0, rows)
            inside = inside - packing.mean(inside)[packing.owner]
            spread = packing.mean(inside.square()).mean(1, keepdim=True).add(1e-3).sqrt()
            log_mel.index_copy_(0, rows, inside / spread[packing.owner])
        return signal.frames(F.gelu(self.convolution(log_mel)))
