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


def to_mono_16k(samples: Samples, rate: int) -> Samples:
    """[time, channels] at any rate -> [time] at 16 kHz."""
    check_rate(rate)
    if not np.isfinite(samples).all():
        raise AudioError("holds NaN or infinite samples")
    mono = samples @ np.full(samples.shape[1], 1 / samples.shape[1], np.float32) if samples.shape[1] > 1 else samples
    return _resample(np.ascontiguousarray(mono).reshape(-1), rate)


def from_array(array: object, rate: int) -> Samples:
    """A user's array: floats or integer PCM, as [time], [time, channels] or [channels, time]."""
    given = np.asarray(array)
    if given.dtype.kind not in "fiu" or given.ndim not in (1, 2) or not given.size:
        raise AudioError(f"is not audio: expected samples in 1 or 2 dimensions, got {given.dtype} {given.shape}")
    samples = given.astype(np.float32).reshape(len(given), -1)
    if given.dtype.kind != "f":
        samples = samples / 2 ** (8 * given.itemsize - 1) - (given.dtype.kind == "u")
    samples = samples if samples.shape[0] >= samples.shape[1] else samples.T
    if samples.shape[1] > MAX_CHANNELS:
        raise AudioError(f"has {samples.shape[1]} channels; pass several recordings as a list")
    return to_mono_16k(samples.astype(np.float32, copy=False), rate)


def change_speed(samples: Samples, factor: float) -> Samples:
    """Plays `factor` times as fast, which shifts the pitch too."""
    return _resample(samples, SAMPLE_RATE * factor)


def quietest_point(samples: Samples, earliest: int) -> int:
    """The middle of the quietest 0.3 s at or after sample `earliest`."""
    hop, hops_in_pause = SAMPLE_RATE // 100, 30
    tail = samples[earliest:]
    energy = tail[: len(tail) // hop * hop].reshape(-1, hop).var(axis=1)
    return earliest + hop * (int(np.convolve(energy, np.ones(hops_in_pause), "valid").argmin()) + hops_in_pause // 2)


def _resample(samples: Samples, rate: float) -> Samples:
    return samples if rate == SAMPLE_RATE else soxr.resample(samples, rate, SAMPLE_RATE)
