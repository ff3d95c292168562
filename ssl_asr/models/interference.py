"""Noise in training: mixed into speech with other voices, as in WavLM (Chen et al. 2022), or in clips of its own."""

import math
from collections.abc import Sequence
from functools import cache

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from ssl_asr.config.settings import Settings
from ssl_asr.core.frames import send
from ssl_asr.core.geometry import SAMPLE_RATE, FrameGeometry
from ssl_asr.core.task import Batch, Example
from ssl_asr.nn.random import host_generator

_COLOURS, _COLOUR_SECONDS = 8, 8
_NON_SPEECH_SECONDS = 0.1, 4.0
_SCRAP_SECONDS = 0.06, 0.12  # too short to hold a word


class InterferenceConfig(Settings):
    noise_prob: float = Field(0.0, ge=0, le=1)
    noise_snr: tuple[float, float] = (0.0, 20.0)  # dB
    noise_audio: str | None = None  # DATA; by default noise from white to brown
    overlap_prob: float = Field(0.0, ge=0, le=1)
    overlap_snr: tuple[float, float] = (-5.0, 5.0)


@cache
def _coloured_noises() -> list[Tensor]:
    generator, length = np.random.default_rng(0), _COLOUR_SECONDS * SAMPLE_RATE
    hertz = np.fft.rfftfreq(length, 1 / SAMPLE_RATE).clip(min=50)
    spectra = (np.fft.rfft(generator.normal(size=length)) / hertz**slope for slope in np.linspace(0, 1, _COLOURS))
    return [torch.from_numpy(np.fft.irfft(spectrum)).float() for spectrum in spectra]


class Interference:
    def __init__(self, config: InterferenceConfig, noises: Sequence[Tensor] = ()) -> None:
        self.config = config
        self.noises = list(noises) or (_coloured_noises() if config.noise_prob else [])

    def __call__(self, waveforms: Sequence[Tensor]) -> list[Tensor]:
        config, generator, mixed = self.config, host_generator(), list(waveforms)
        for number, clean in enumerate(waveforms):
            if generator.random() < config.noise_prob:
                noise = _excerpt(self.noises[generator.integers(len(self.noises))], len(clean), generator)
                mixed[number] = clean + _scaled(send(noise, clean.device), clean, config.noise_snr, generator)
            if len(waveforms) > 1 and generator.random() < config.overlap_prob:
                # Over at most half, so that it stays clear whose speech the targets describe.
                length = int(generator.integers(1, len(clean) // 2 + 1))
                voice = waveforms[(number + int(generator.integers(1, len(waveforms)))) % len(waveforms)]
                added = _excerpt(_scaled(voice, clean, config.overlap_snr, generator), length, generator)
                before = int(generator.integers(len(clean) - length + 1))
                mixed[number] = mixed[number] + F.pad(added, (before, len(clean) - length - before))
        return mixed


def with_non_speech(batch: Batch, prob: float, geometry: FrameGeometry) -> Batch:
    """Perhaps with one more clip, which has no words. A model that has only heard speech finds some in anything."""
    if not prob or host_generator().random() >= prob:
        return batch
    return Batch([*batch.examples, non_speech(batch.waveforms[0], geometry)])


def non_speech(speech: Tensor, geometry: FrameGeometry) -> Example:
    """Silence, noise that is no louder than `speech`, or a scrap of it."""
    generator = host_generator()
    kind = generator.choice(["silence", "noise", "scrap"], p=[0.2, 0.45, 0.35])
    seconds = np.exp(generator.uniform(*np.log(_SCRAP_SECONDS if kind == "scrap" else _NON_SPEECH_SECONDS)))
    length = max(geometry.window, round(seconds * SAMPLE_RATE))
    if kind == "noise":
        noise = _excerpt(_coloured_noises()[generator.integers(_COLOURS)], length, generator)
        samples = _scaled(send(noise, speech.device), speech, (0.0, 50.0), generator)
    else:
        samples = _excerpt(speech, length, generator) * (kind == "scrap")
    return Example(samples, "", key=None)


def _excerpt(samples: Tensor, length: int, generator: np.random.Generator) -> Tensor:
    """From a random place, and repeated if it is too short."""
    if len(samples) < length:
        samples = samples.repeat(length // len(samples) + 2)
    start = int(generator.integers(len(samples) - length + 1))
    return samples[start : start + length]


def _scaled(other: Tensor, speech: Tensor, snrs: tuple[float, float], generator: np.random.Generator) -> Tensor:
    snr = generator.uniform(min(snrs), max(snrs))
    return other * (speech.std() / (other.std() + 1e-8) * math.pow(10, -snr / 20))
