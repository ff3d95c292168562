"""What a corpus holds, and what is wrong with it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, combinations

from pydantic import BaseModel

from ssl_asr.core.errors import Problem
from ssl_asr.core.geometry import FrameGeometry
from ssl_asr.data import faults
from ssl_asr.data.checks import length_fault, transcript_fault
from ssl_asr.data.corpus import Corpus, Utterance, total_seconds
from ssl_asr.data.reading import measured
from ssl_asr.text.normaliser import Normaliser

_WAV2VEC2 = FrameGeometry(window=400, stride=320)


class Suspect(BaseModel):
    id: str
    file: str
    line: int | None
    text: str
    heard: str
    cer: float  # between the two, in percent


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
    suspects: list[Suspect] = []  # by a model, the likeliest to be wrong first


def inspect_corpora(corpora: Sequence[Corpus], normaliser: Normaliser, decode: bool) -> Inspection:
    """Several are taken as splits, which must share nothing."""
    removed: Counter[str] = Counter()
    normalised = [[one.with_text(one.text and normaliser(one.text, removed)) for one in c.utterances] for c in corpora]
    digests: dict[Utterance, bytes] = {}
    checked = [
        _checked(replace(corpus, utterances=own), normaliser, digests if decode else None)
        for corpus, own in zip(corpora, normalised, strict=True)
    ]
    readable, everything = [one for corpus in checked for one in corpus.utterances], list(chain(*normalised))
    between = (problem for pair in combinations(checked, 2) for problem in faults.shared(*pair, digests))
    durations = [one.duration for one in readable]
    return Inspection(
        utterances=len(everything),
        transcribed=sum(bool(one.text) for one in readable),
        audio_seconds=total_seconds(readable),
        shortest_seconds=min(durations, default=0),
        longest_seconds=max(durations, default=0),
        speakers=len({one.speaker for one in everything} - {None}),
        alphabet=dict(sorted(Counter("".join(one.text or "" for one in everything)).items())),
        removed=dict(removed.most_common()),
        problems=[*(problem for corpus in checked for problem in corpus.problems), *between],
    )


def _checked(corpus: Corpus, normaliser: Normaliser, digests: dict[Utterance, bytes] | None) -> Corpus:
    """What can be read, with all the problems. The audio is decoded if there are `digests` to fill."""
    expects_text = any(one.text is not None for one in corpus.utterances)
    first_lines = {one.id: one.line for one in reversed(corpus.utterances)}
    corpus = measured(corpus)
    found = [faults.Sound()] * len(corpus.utterances) if digests is None else faults.listen(corpus.utterances)
    sounds = dict(zip(corpus.utterances, found, strict=True))
    if digests is not None:
        digests |= {one: sound.digest for one, sound in sounds.items()}

    def fault(one: Utterance) -> str | None:
        if first_lines[one.id] != one.line:
            return f"has the id {one.id!r}, as line {first_lines[one.id]} does"
        unusable = length_fault(one.duration, _WAV2VEC2) or (transcript_fault(one, _WAV2VEC2) if expects_text else None)
        return unusable or sounds[one].fault

    sound = corpus.without(fault)
    problems = [
        *sound.problems,
        *corpus.set_aside,
        *faults.duplicates(sound.utterances, [sounds[one] for one in sound.utterances]),
        *faults.odd_rates(sound.utterances),
        *faults.stray_characters(sound.utterances, normaliser.alphabet),
    ]
    problems.sort(key=lambda problem: (problem.file, problem.line or 0))
    return Corpus(corpus.name, [one for one in corpus.utterances if sounds[one].is_readable], problems)
