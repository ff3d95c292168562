"""From voice activity to utterances."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from ssl_asr.audio.activity import FRAME_SECONDS, Activity
from ssl_asr.config.settings import Settings

_MARGIN_SECONDS = 0.35  # the detector is late for a soft first sound, and early for a soft last one
_SHORTEST_SPEECH_SECONDS = 0.09
_PAUSE_FRAMES = 9  # a cut inside speech is made in the middle of the quietest stretch of this length


class CuttingConfig(Settings):
    threshold: float = Field(0.5, gt=0, lt=1)  # the probability at which speech begins; it ends at half of that
    min_pause: float = Field(0.5, ge=0)  # seconds; a shorter pause stays inside its utterance
    max_seconds: float = Field(20.0, ge=2)


def speech_spans(activity: Activity, config: CuttingConfig) -> Iterator[tuple[float, float]]:
    """Starts and ends in seconds, in order and without overlap."""
    speech = _speech_runs(activity, config.threshold)
    if not len(speech):
        return
    after_pause = 1 + np.flatnonzero((speech[1:, 0] - speech[:-1, 1]) * FRAME_SECONDS > config.min_pause)
    spoken = [
        runs for runs in np.split(speech, after_pause) if np.diff(runs).sum() * FRAME_SECONDS > _SHORTEST_SPEECH_SECONDS
    ]
    spans, margin = [(runs[0, 0], runs[-1, 1]) for runs in spoken], round(_MARGIN_SECONDS / FRAME_SECONDS)
    for number, (start, end) in enumerate(spans):
        earliest = (spans[number - 1][1] + start) // 2 if number else 0
        latest = (end + spans[number + 1][0]) // 2 if number + 1 < len(spans) else len(activity)
        yield from _pieces(activity, max(start - margin, earliest), min(end + margin, latest), config.max_seconds)


def _speech_runs(activity: Activity, threshold: float) -> NDArray[np.intp]:
    """[runs, 2]: first frames and ends."""
    probability = activity[:, 0]
    runs = np.flatnonzero(np.diff(probability > 255 * threshold / 2, prepend=False, append=False)).reshape(-1, 2)
    # Between two runs the probability is lower still, so the stretch up to the next start has the run's maximum.
    return runs[np.maximum.reduceat(probability, runs[:, 0]) > 255 * threshold] if len(runs) else runs


def _pieces(activity: Activity, start: int, end: int, max_seconds: float) -> Iterator[tuple[float, float]]:
    longest = int(max_seconds / FRAME_SECONDS)
    while end - start > longest:
        earliest, latest = start + longest // 4, min(start + longest, end - longest // 8)
        # Where the detector is sure of speech throughout, the level decides.
        loudness = np.convolve(activity[earliest:latest].sum(1), np.ones(_PAUSE_FRAMES), "valid")
        cut = earliest + int(loudness.argmin()) + _PAUSE_FRAMES // 2
        yield float(start * FRAME_SECONDS), float(cut * FRAME_SECONDS)
        start = cut
    yield float(start * FRAME_SECONDS), float(end * FRAME_SECONDS)
