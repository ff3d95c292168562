"""Log-mel spectra every 10 ms, and the ones that belong to each frame of an encoder."""

from collections.abc import Sequence
from functools import cache

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from ssl_asr.core.frames import ALONE, Frames, Packing, Pool
from ssl_asr.core.geometry import SAMPLE_RATE, FrameGeometry
from ssl_asr.encoders.signal import Signal

SPECTRUM = FrameGeometry(window=400, stride=160)
_FFT_SIZE = 512
_CEPSTRA, _CEPSTRAL_BANDS = 13, 64


def mel_corners(bands: int) -> NDArray[np.floating]:
    """In hertz, from 20 up, evenly spaced on the mel scale of HTK and Kaldi: log(1 + hertz / 700)."""
    return np.geomspace(700 + 20, 700 + SAMPLE_RATE / 2, bands + 2) - 700


@cache
@torch.inference_mode(False)
def mel_filters(bands: int, device: torch.device, straight_in_mel: bool = False) -> Tensor:
    """[FFT bins, bands]: triangles whose sides are straight in hertz, or as Kaldi has them."""
    corners, bins = mel_corners(bands), np.fft.rfftfreq(_FFT_SIZE, 1 / SAMPLE_RATE)
    if straight_in_mel:
        corners, bins = np.log1p(corners / 700), np.log1p(bins / 700)
    triangles = [np.interp(bins, corners[band : band + 3], [0, 1, 0]) for band in range(bands)]
    return torch.tensor(np.stack(triangles, axis=1), dtype=torch.float32, device=device)


def fourier_parts(windows: Tensor) -> Tensor:
    """[windows, 2 * FFT bins]: each bin's real and imaginary part."""
    return torch.view_as_real(torch.fft.rfft(windows, _FFT_SIZE)).flatten(1)


def band_powers(parts: Tensor, filters: Tensor) -> Tensor:
    return parts.square_() @ filters.repeat_interleave(2, dim=0)  # which also adds the real and imaginary parts


def log_mel(waveforms: Sequence[Tensor], bands: int, pool: Pool = ALONE) -> Frames:
    signal = Signal(waveforms, SPECTRUM, normalise=True, pool=pool)
    device, spare = signal.samples.device, (0, _FFT_SIZE - SPECTRUM.window)
    with torch.autocast(device.type, enabled=False):
        taper = F.pad(torch.hann_window(SPECTRUM.window, device=device), spare)
        windows = F.pad(signal.samples, spare).unfold(0, _FFT_SIZE, SPECTRUM.stride) * taper
        return levelled(signal.frames(band_powers(fourier_parts(windows), mel_filters(bands, device))), pool)


def levelled(powers: Frames, pool: Pool) -> Frames:
    """Logarithms, less each utterance's mean spectrum and over its spread. That takes the microphone and level out."""
    # The floor hides what differs between codecs: digital silence, and the bands above a telephone's.
    packing, centred = powers.packing, powers.with_values(powers.values.add(1e-2).log_()).centred(pool)
    spread = packing.mean(centred.square().mean(1, keepdim=True), pool).add(1e-3).sqrt()
    return powers.with_values(centred / spread[packing.owner])


def kaldi_log_mel(waveforms: Sequence[Tensor], bands: int, pool: Pool = ALONE) -> Frames:
    """Kaldi's `fbank`, with each band of each utterance standardised, as w2v-BERT 2.0 takes it."""
    signal = Signal(waveforms, SPECTRUM, normalise=False, pool=pool)
    # In double precision, since the emphasis leaves the lowest bands far below the rest.
    windows = kaldi_shaped(signal.samples.double().unfold(0, SPECTRUM.window, SPECTRUM.stride))
    filters = mel_filters(bands, windows.device, straight_in_mel=True).double()
    return kaldi_levelled(signal.frames(band_powers(fourier_parts(windows), filters)), pool)


def kaldi_shaped(windows: Tensor) -> Tensor:
    windows = 2**15 * (windows - windows.mean(1, keepdim=True))
    taper = torch.hann_window(SPECTRUM.window, periodic=False, dtype=torch.float64, device=windows.device) ** 0.85
    return (windows - 0.97 * torch.cat([windows[:, :1], windows[:, :-1]], dim=1)) * taper


def kaldi_levelled(powers: Frames, pool: Pool) -> Frames:
    spectra = powers.with_values(powers.values.clamp(min=torch.finfo(torch.float32).eps).log()).standardised(pool)
    return spectra.with_values(spectra.values.float())


def spectra_around(spectra: Frames, geometry: FrameGeometry, samples: Sequence[int], count: int) -> Frames:
    """[frames, count, bands]: for each frame of `geometry`, the spectra about its middle.

    `samples` are the utterances' lengths. At an utterance's ends, its first and last spectrum repeat.
    """
    packing = Packing([geometry.frames(length) for length in samples], spectra.packing.device)
    starts = packing.place * geometry.stride + (geometry.window - SPECTRUM.samples(count)) // 2
    firsts = (starts + SPECTRUM.stride // 2) // SPECTRUM.stride
    borders, owner = spectra.packing.borders_on_device.long(), packing.owner[:, None]
    rows = borders[owner] + firsts[:, None] + torch.arange(count, device=packing.device)
    rows = rows.clamp(borders[owner], borders[owner + 1] - 1)
    return Frames(spectra.values.index_select(0, rows.flatten()).unflatten(0, rows.shape), packing, geometry.stride)


def cepstra(waveforms: Sequence[Tensor], geometry: FrameGeometry) -> Frames:
    """For each frame, the cepstra in its middle and 40 ms to either side, each a mean over 30 ms.

    Distances between these follow speech sounds better than those between MFCCs with their deltas.
    """
    spectra = log_mel(waveforms, _CEPSTRAL_BANDS)
    orders, bands = (torch.arange(count, device=spectra.values.device) for count in (_CEPSTRA, _CEPSTRAL_BANDS))
    cosines = (torch.pi / _CEPSTRAL_BANDS * torch.outer(bands + 0.5, orders)).cos()
    standard = spectra.with_values(spectra.values @ cosines).standardised()
    around = spectra_around(standard, geometry, list(map(len, waveforms)), count=11)
    # The higher orders tell more of the voice than of the sound.
    return around.with_values((around.values.unfold(1, 3, 4).mean(-1) * orders.clamp(min=1) ** -0.4).flatten(1))
