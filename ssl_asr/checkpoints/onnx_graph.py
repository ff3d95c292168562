"""A CTC model as a graph over one utterance of any length.

Packing works out its shapes on the host, where no exporter can follow. So this gives the same modules a packing,
kernels and a framing of the waveform that are plain tensor operations.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ssl_asr.core.frames import ALONE, Frames, Packing
from ssl_asr.encoders import spectra
from ssl_asr.encoders.filterbanks import KaldiFrontEnd, LogMelFrontEnd
from ssl_asr.encoders.waveform import WaveformFrontEnd
from ssl_asr.models.model import Model
from ssl_asr.nn.kernels import Kernels, use_kernels


class _OneSequence(Packing):
    def __init__(self, values: Tensor) -> None:
        super().__init__([values.shape[0]], values.device)
        self.place = torch.arange(values.shape[0])
        self.owner = torch.zeros_like(self.place)
        self.counts = torch.ones_like(self.place).sum().view(1, 1)

    def sum(self, packed: Tensor) -> Tensor:
        return packed.sum(0, keepdim=True)


class _PlainKernels(Kernels):
    def linear(self, values: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        return F.linear(values, weight, bias)

    def grouped_convolution(self, values: Tensor, packing: Packing, weight: Tensor, causal: bool = False) -> Tensor:
        channels, group_width, kernel = weight.shape
        before = kernel - 1 if causal else kernel // 2
        return F.conv1d(F.pad(values.T[None], (before, kernel - 1 - before)), weight, groups=channels // group_width)[
            0
        ].T

    def self_attention(self, qkv: Tensor, packing: Packing, dropout_rate: float) -> Tensor:
        query, key, value = qkv[None].permute(2, 0, 3, 1, 4).unbind(0)
        return F.scaled_dot_product_attention(query, key, value)[0].transpose(0, 1).flatten(1)


class Graph(nn.Module):
    """[1, samples] at 16 kHz -> [1, frames, labels] of log-probabilities. It takes the model over."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        use_kernels(model, _PlainKernels())
        self.model, front_end = model, model.encoder.front_end
        if not isinstance(front_end, WaveformFrontEnd):
            is_kaldi, impulses = isinstance(front_end, KaldiFrontEnd), torch.eye(spectra.SPECTRUM.window).double()
            shaped = spectra.kaldi_shaped(impulses) if is_kaldi else impulses * torch.hann_window(len(impulses))
            # All up to the Fourier transform is linear, and so one convolution.
            self.fourier = nn.Buffer(spectra.fourier_parts(shaped).T[:, None].float())
            self.filters = nn.Buffer(spectra.mel_filters(front_end.config.bands, impulses.device, is_kaldi).clone())

    def forward(self, audio: Tensor) -> Tensor:
        assert self.model.ctc is not None
        front_end = self.model.encoder.front_end
        values = (
            _convolved(front_end, audio)
            if isinstance(front_end, WaveformFrontEnd)
            else self._from_spectra(front_end, audio)
        )
        return self.model.ctc.log_probs(self.model.read(self.model.encoder(_frames(values)))).values[None]

    def _from_spectra(self, front_end: KaldiFrontEnd | LogMelFrontEnd, audio: Tensor) -> Tensor:
        audio = audio if isinstance(front_end, KaldiFrontEnd) else _standardised(audio)
        parts = F.conv1d(audio[None], self.fourier, stride=spectra.SPECTRUM.stride)[0].T
        powers = _frames(spectra.band_powers(parts, self.filters))
        if isinstance(front_end, KaldiFrontEnd):
            return _windows(
                spectra.kaldi_levelled(powers, ALONE).values, front_end.config.stack, front_end.config.stack
            ).flatten(1)
        return front_end.from_windows(
            _windows(spectra.levelled(powers, ALONE).values, front_end.config.kernel, front_end.config.stride)
        )


def _frames(values: Tensor) -> Frames:
    return Frames(values, _OneSequence(values), stride=0)


def _windows(values: Tensor, size: int, step: int) -> Tensor:
    return values[torch.arange((values.shape[0] - size) // step + 1)[:, None] * step + torch.arange(size)]


def _standardised(values: Tensor, eps: float = 1e-7) -> Tensor:
    centred = values - values.mean(-1, keepdim=True)
    return centred * (centred.square().mean(-1, keepdim=True) + eps).rsqrt()


def _convolved(front_end: WaveformFrontEnd, audio: Tensor) -> Tensor:
    config = front_end.config
    values = (_standardised(audio) if config.normalise_waveform else audio)[None]
    for number, (layer, stride) in enumerate(zip(front_end.convolutions, config.strides, strict=True)):
        values = F.conv1d(values, layer.get_parameter("weight").mT, dict(layer.named_parameters()).get("bias"), stride)
        if config.norm == "layer":
            values = front_end.norms[number](values.mT).mT
        elif number == 0:
            values = front_end.norms[0](values)
        values = F.gelu(values)
    return values[0].T
