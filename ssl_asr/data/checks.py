"""Utterances that a model cannot learn from."""

from collections.abc import Callable, Sequence
from operator import eq

from ssl_asr.core.errors import Problem, UserError
from ssl_asr.core.geometry import SAMPLE_RATE, FrameGeometry
from ssl_asr.core.log import list_problems, log
from ssl_asr.data.corpus import Utterance

_ALWAYS_TOLERATED = 10

Splitter = Callable[[str], Sequence[str]]  # from a text to its units; `str` gives its characters


def frames_needed(units: Sequence[str]) -> int:
    """CTC takes a frame for each unit, and a blank between two that are equal."""
    return len(units) + sum(map(eq, units, units[1:]))


def length_fault(seconds: float, geometry: FrameGeometry, frames: int = 1) -> str | None:
    if round(seconds * SAMPLE_RATE) >= (needed := geometry.samples(frames)):
        return None
    unit = "one frame" if frames == 1 else f"{frames} frames"
    return f"is too short: {1000 * seconds:.0f} ms, less than {unit} ({1000 * needed / SAMPLE_RATE:.0f} ms)"


def transcript_fault(utterance: Utterance, geometry: FrameGeometry, split: Splitter = str) -> str | None:
    """For an utterance whose text is normalised."""
    if utterance.text is None:
        return "has no transcript (`text`)"
    if not utterance.text:
        return "has an empty transcript"
    frames, units = geometry.frames(round(utterance.duration * SAMPLE_RATE)), split(utterance.text)
    if 2 * len(units) > frames and frames_needed(units) > frames:
        name = "characters" if isinstance(units, str) else "tokens"
        return f"has a transcript too long for its audio: {len(units)} {name} in {utterance.duration:.2f} s"
    return None


def accept(name: str, good: int, problems: list[Problem], max_bad_share: float) -> None:
    """Lists what is left out, and refuses a corpus that has more than a few such entries."""
    bad = len(problems)
    summary = f"{name}: {bad:,} of {bad + good:,} entries cannot be used"
    if not good:
        raise UserError(f"{summary}:\n{list_problems(problems)}")
    if bad > max(min(_ALWAYS_TOLERATED, good), max_bad_share * (bad + good)):
        remedy = "`ssl-asr inspect` lists them all. To train on the rest, raise data.max_bad_share."
        raise UserError(f"{summary}:\n{list_problems(problems)}\n{remedy}")
    if bad:
        log.warning("%s, and are left out:\n%s", summary, list_problems(problems))
