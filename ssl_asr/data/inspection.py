"""What a corpus holds, and what is wrong with it."""

from collections import Counter
from dataclasses import replace

from pydantic import BaseModel

from ssl_asr.core.errors import Problem
from ssl_asr.core.geometry import FrameGeometry
from ssl_asr.data.checks import length_fault, transcript_fault
from ssl_asr.data.corpus import Corpus, Utterance, total_seconds
from ssl_asr.data.reading import measured
from ssl_asr.text.normaliser import Normaliser

_WAV2VEC2 = FrameGeometry(window=400, stride=320)


class Inspection(BaseModel):
    utterances: int  # entries that name an audio file
    transcribed: int  # those with text and readable audio
    audio_seconds: float
    shortest_seconds: float
    longest_seconds: float
    speakers: int
    alphabet: dict[str, int]  # each character's count after normalisation
    removed: dict[str, int]  # what normalisation took out
    problems: list[Problem]


def inspect_corpus(corpus: Corpus, normaliser: Normaliser, decode: bool) -> Inspection:
    removed: Counter[str] = Counter()
    normalised = [one.with_text(one.text and normaliser(one.text, removed)) for one in corpus.utterances]
    readable = measured(replace(corpus, utterances=normalised), decode)
    expects_text = any(one.text is not None for one in normalised)
    first_lines = {one.id: one.line for one in reversed(normalised)}

    def fault(one: Utterance) -> str | None:
        if first_lines[one.id] != one.line:
            return f"has the id {one.id!r}, as line {first_lines[one.id]} does"
        return length_fault(one.duration, _WAV2VEC2) or (transcript_fault(one, _WAV2VEC2) if expects_text else None)

    durations = [one.duration for one in readable.utterances]
    return Inspection(
        utterances=len(normalised),
        transcribed=sum(bool(one.text) for one in readable.utterances),
        audio_seconds=total_seconds(readable.utterances),
        shortest_seconds=min(durations, default=0),
        longest_seconds=max(durations, default=0),
        speakers=len({one.speaker for one in normalised} - {None}),
        alphabet=dict(sorted(Counter("".join(one.text or "" for one in normalised)).items())),
        removed=dict(removed.most_common()),
        problems=readable.without(fault).problems,
    )
