"""Front ends on log-mel spectra. They cost a small part of what convolutions over the waveform do."""

from collections.abc import Sequence
from typing import Literal

import torch.nn.functional as F
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from ssl_asr.config.settings import Settings
from ssl_asr.core.frames import ALONE, Frames, Pool
from ssl_asr.core.geometry import FrameGeometry
from ssl_asr.encoders.distortion import DistortionConfig, distorted
from ssl_asr.encoders.spectra import SPECTRUM, kaldi_log_mel, log_mel, spectra_around

_PATCH_BANDS, _PATCH_STEP = 8, 4


def _over_spectra(kernel: int, stride: int) -> FrameGeometry:
    return FrameGeometry.of_stack((SPECTRUM.window, kernel), (SPECTRUM.stride, stride))


class KaldiConfig(Settings):
    """w2v-BERT 2.0's: Kaldi's spectra, side by side. It has no weights."""

    kind: Literal["kaldi"] = "kaldi"
    bands: int = Field(80, gt=0, le=128)
    stack: PositiveInt = 2

    @property
    def width(self) -> int:
        return self.bands * self.stack

    @property
    def geometry(self) -> FrameGeometry:
        return _over_spectra(self.stack, self.stack)

    def build(self) -> "KaldiFrontEnd":
        return KaldiFrontEnd(self)


class KaldiFrontEnd(nn.Module):
    def __init__(self, config: KaldiConfig) -> None:
        super().__init__()
        self.config = config

    def forward(self, waveforms: Sequence[Tensor], pool: Pool = ALONE) -> Frames:
        spectra, samples = kaldi_log_mel(waveforms, self.config.bands, pool), list(map(len, waveforms))
        stacked = spectra_around(spectra, self.config.geometry, samples, self.config.stack)
        return stacked.with_values(stacked.values.flatten(1))


class LogMelConfig(Settings):
    """One gated convolution over patches of time and frequency, so that a sound is known at any pitch of voice."""

    kind: Literal["log_mel"] = "log_mel"
    bands: int = Field(64, ge=8, le=80, multiple_of=4)
    channels: PositiveInt = 32
    kernel: PositiveInt = 8  # spectra of 10 ms in a frame
    stride: PositiveInt = 4  # from one frame to the next

    @property
    def width(self) -> int:
        return self.channels * ((self.bands - _PATCH_BANDS) // _PATCH_STEP + 1)

    @property
    def geometry(self) -> FrameGeometry:
        return _over_spectra(self.kernel, self.stride)

    def build(self) -> "LogMelFrontEnd":
        return LogMelFrontEnd(self)


class LogMelFrontEnd(nn.Module):
    def __init__(self, config: LogMelConfig) -> None:
        super().__init__()
        self.config = config
        self.distortion = DistortionConfig()
        self.patches = nn.Linear(config.kernel * _PATCH_BANDS, 2 * config.channels)

    def forward(self, waveforms: Sequence[Tensor], pool: Pool = ALONE) -> Frames:
        config, spectra = self.config, log_mel(waveforms, self.config.bands, pool)
        spectra = distorted(spectra, self.distortion, pool) if self.training else spectra
        frames = spectra_around(spectra, config.geometry, list(map(len, waveforms)), config.kernel)
        return frames.with_values(self.from_windows(frames.values))

    def from_windows(self, windows: Tensor) -> Tensor:
        """[frames, kernel, bands] -> [frames, width]"""
        patches = windows.unfold(2, _PATCH_BANDS, _PATCH_STEP).transpose(1, 2).flatten(2)
        return F.glu(self.patches(patches)).flatten(1)
