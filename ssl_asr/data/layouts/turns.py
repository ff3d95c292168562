"""From the turns that people annotate in a recording to utterances that a model can learn from."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ssl_asr.audio import files
from ssl_asr.audio.samples import AudioError
from ssl_asr.core.errors import Problem
from ssl_asr.data.corpus import Corpus, Utterance

_EVENT = re.compile(r"\[[^\[\]]*\]|<[^<>]*>|\{[^{}]*\}|\(\([^()]*\)\)|[♪♫]")
_UNCLEAR = re.compile(
    r"\b(xxx+|unintelligible(?=[^\w]*[\]>})])|(inaudible|unclear|unk)(?=[^\w]*[\]>})]))|(?<![\w?])\?\?\?|\(\(\s*\)\)",
    re.IGNORECASE,
)
_TOLERATED_OVERLAP = 0.3  # seconds: annotators' borders are no more exact
_OWN_CHANNEL_DB = 6.0
_TURNS_MEASURED = 8


class Turn(NamedTuple):
    start: float
    end: float
    word: str  # its whole text
    speaker: str | None = None


def without_events(text: str) -> str:
    """Such as [laughs]."""
    return " ".join(_EVENT.sub(" ", text).split())


def utterances_of(turns: Sequence[Turn], audio: str, annotation: Path) -> Corpus:
    """Turns are numbered in order of time."""
    corpus = Corpus(str(annotation))
    spoken = sorted(
        turn for turn in turns if turn.end > turn.start and (without_events(turn.word) or _UNCLEAR.search(turn.word))
    )
    channels = _channels(spoken, Path(audio))
    shared = _overlaps(spoken, [channels.get(turn.speaker) for turn in spoken])
    for number, (turn, overlap) in enumerate(zip(spoken, shared, strict=True), 1):
        start, duration = round(turn.start, 6), round(turn.end - turn.start, 6)
        fault = "has words that nobody could make out" if _UNCLEAR.search(turn.word) else None
        if fault := f"overlaps another for {overlap:.1f} s" if overlap > _TOLERATED_OVERLAP else fault:
            corpus.set_aside.append(Problem(str(annotation), None, f"the turn at {start:.2f} s {fault}"))
        else:
            name, text, channel = (
                f"{annotation.stem}-{number:04d}",
                without_events(turn.word),
                channels.get(turn.speaker),
            )
            corpus.utterances.append(
                Utterance(name, audio, text, turn.speaker, None, start, duration, str(annotation), channel=channel)
            )
    return corpus


def _overlaps(turns: Sequence[Turn], channels: Sequence[int | None]) -> list[float]:
    """For how long each is heard with another. They are in order of their starts."""
    shared = [0.0] * len(turns)
    for number, turn in enumerate(turns):
        other = number + 1
        while other < len(turns) and turns[other].start < turn.end and shared[number] < 60:
            if channels[number] == channels[other] or None in (channels[number], channels[other]):
                seconds = min(turn.end, turns[other].end) - turns[other].start
                shared[number], shared[other] = shared[number] + seconds, shared[other] + seconds
            other += 1
    return shared


def _channels(turns: Sequence[Turn], audio: Path) -> dict[str | None, int]:
    """Of the speakers who are clearly the loudest in one, while they speak alone."""
    found, solos = {}, defaultdict(list)
    for turn, overlap in zip(turns, _overlaps(turns, [None] * len(turns)), strict=True):
        solos[turn.speaker].append((overlap, turn.start, min(turn.end - turn.start, 5.0)))
    with suppress(AudioError):  # it is reported with the utterances
        numbers = range(1, 1 + files.count_channels(audio))
        for speaker, spans in solos.items() if len(numbers) > 1 < len(solos) else ():
            best = ([span for span in spans if not span[0]] or sorted(spans))[:_TURNS_MEASURED]
            powers = [sum(float(files.read(audio, at, long, n).var()) for _, at, long in best) for n in numbers]
            *_, second, first = np.argsort(powers)
            if powers[first] > powers[second] * 10 ** (_OWN_CHANNEL_DB / 10):
                found[speaker] = int(first) + 1
    return found
