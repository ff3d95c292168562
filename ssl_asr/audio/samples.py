"""Operations on decoded audio."""

import numpy as np
import soxr
from numpy.typing import NDArray

from ssl_asr.core.errors import UserError
from ssl_asr.core.geometry import SAMPLE_RATE

Samples = NDArray[np.float32]

MIN_RATE, MAX_RATE = 2_000, 768_000
MAX_CHANNELS = 64


class AudioError(UserError):
    """Audio that cannot be used. The message gives the cause; the caller knows the file."""


def check_rate(rate: int) -> None:
    if not MIN_RATE <= rate <= MAX_RATE:
        raise AudioError(f"has a sample rate of {rate} Hz, outside {MIN_RATE:,} to {MAX_RATE:,}")


def to_mono_16k(samples: Samples, rate: int, channel: int | None = None) -> Samples:
    """[time, channels] at any rate -> [time] at 16 kHz: the mean, or the channel of that number, from 1."""
    check_rate(rate)
    if channel and channel > samples.shape[1]:
        raise AudioError(f"has no channel {channel}, but only {samples.shape[1]}")
    return _resample(to_mono(samples[:, channel - 1 : channel] if channel else samples), rate)


def to_mono(samples: Samples) -> Samples:
    if not np.isfinite(samples).all():
        raise AudioError("holds NaN or infinite samples")
    mono = samples @ np.full(samples.shape[1], 1 / samples.shape[1], np.float32) if samples.shape[1] > 1 else samples
    return np.ascontiguousarray(mono).reshape(-1)


def by_channel(array: object, time_first: bool = False) -> Samples:
    """A user's floats or integer PCM, with any channels on either axis -> [time, channels]"""
    given = np.asarray(array)
    if given.dtype.kind not in "fiu" or given.ndim not in (1, 2) or not given.size:
        raise AudioError(f"is not audio: expected samples in 1 or 2 dimensions, got {given.dtype} {given.shape}")
    samples = given.astype(np.float32).reshape(len(given), -1)
    if given.dtype.kind != "f":
        samples = samples / 2 ** (8 * given.itemsize - 1) - (given.dtype.kind == "u")
    samples = samples if time_first or samples.shape[0] >= samples.shape[1] else samples.T
    if samples.shape[1] > MAX_CHANNELS:
        raise AudioError(f"has {samples.shape[1]} channels; pass several recordings as a list")
    return samples.astype(np.float32, copy=False)


def change_speed(samples: Samples, factor: float) -> Samples:
    """Plays `factor` times as fast, which shifts the pitch too."""
    return _resample(samples, SAMPLE_RATE * factor)


def _resample(samples: Samples, rate: float) -> Samples:
    return samples if rate == SAMPLE_RATE else soxr.resample(samples, rate, SAMPLE_RATE)
