"""Pauses by loudness alone. That costs next to nothing, and suits any language and any voice."""

import numpy as np
from numpy.typing import NDArray

from ssl_asr.audio.samples import Samples
from ssl_asr.core.geometry import SAMPLE_RATE

Levels = NDArray[np.floating]  # in dB, for each hop

HOP = SAMPLE_RATE // 100
_HOPS_IN_A_LEVEL = 3
_STEADY_DB = 4.0
_FLICKER_DB = 3.0  # of a steady noise, above its quietest


def levels_of(samples: Samples) -> Levels:
    hops = np.pad(samples, (0, -len(samples) % HOP), "reflect").reshape(-1, HOP)
    power = np.square(hops[:, 1:] - 0.9 * hops[:, :-1]).mean(1)  # without rumble, and with the hiss of consonants
    around = np.pad(power, _HOPS_IN_A_LEVEL // 2, "edge")
    levels: Levels = 10 * np.log10(np.convolve(around, np.ones(_HOPS_IN_A_LEVEL), "valid") + 1e-12)
    return levels


def is_steady(levels: Levels) -> bool:
    """As silence, hiss and hum are."""
    return bool(levels.max() - np.median(levels) < _STEADY_DB / 2 and np.ptp(levels) < 2 * _STEADY_DB)


def quiet_runs(levels: Levels, share: float, deepest: float = np.inf) -> NDArray[np.intp]:
    """[runs, 2]: starts and ends in samples. A steady sound is one run.

    Quiet is within that `share` of the way from the quietest to the loudest, which are at most `deepest` dB apart.
    """
    if is_steady(levels):
        return np.array([[0, len(levels) * HOP]])
    quietest, loudest = np.quantile(levels, [0.03, 0.98])
    span = min(loudest - quietest, deepest)
    is_quiet = levels < loudest - span + max(share * span, min(_FLICKER_DB, span / 2))
    return HOP * np.flatnonzero(np.diff(is_quiet, prepend=False, append=False)).reshape(-1, 2)
