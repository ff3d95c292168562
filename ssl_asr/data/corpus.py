"""Utterances, and what went wrong on the way to them."""

import hashlib
import os
from collections import Counter
from collections.abc import Callable, Container, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from ssl_asr.core.errors import Problem, UserError
from ssl_asr.core.shards import member_of

NO_TRANSCRIPTS = "no transcripts; give a manifest or table with `audio` and `text`, or audio with text files beside it"
MODEL_LABELLED = "the text is model-labelled (`labelled_by`); a dev or test set needs transcripts that people made"


class Utterance(NamedTuple):
    """Plain values, since a manifest may hold millions."""

    id: str
    audio: str  # a path
    text: str | None = None
    speaker: str | None = None
    language: str | None = None
    start: float | None = None  # None for a whole recording
    duration: float = 0.0  # until the audio is measured, 0 stands for "to the end"
    manifest: str | None = None
    line: int | None = None
    unchecked: bool = False  # the duration is only the manifest's word, and the file has not been opened
    labelled_by: str | None = None  # the models that wrote the text, if no person did
    terms: str | None = None  # their licences, and those of the models that they came from
    channel: int | None = None  # from 1; by default their mean

    @property
    def path(self) -> Path:
        return Path(self.audio)

    @property
    def offset(self) -> float:
        return self.start or 0.0

    def with_text(self, text: str | None) -> "Utterance":
        return Utterance(self.id, self.audio, text, *self[3:])  # in half the time of `_replace`

    def span(self, number: int, start: float, duration: float) -> "Utterance":
        """One of those that it is cut into, with no text. `start` is within the file."""
        name, start, duration = f"{self.id}-{number:04d}", round(start, 3), round(duration, 3)
        return self._replace(id=name, text=None, labelled_by=None, terms=None, start=start, duration=duration)

    def problem(self, message: str) -> Problem:
        """`message` continues a sentence about the audio file."""
        if self.manifest is None:
            return Problem(self.audio, None, message)
        return Problem(self.manifest, self.line, f"{self.audio} {message}")


def fingerprints(utterances: Iterable[Utterance]) -> list[str]:
    """They recognise audio again after its folder has moved, and tell nothing about it."""
    found = []
    for one in utterances:
        # Teachers label spans that are cut anywhere, and a test set is likely to name the whole file.
        with suppress(OSError):  # a file that is gone has taught nothing
            found.append(
                _fingerprint(one.audio, "a part" if one.labelled_by and one.start is not None else round(one.offset, 2))
            )
    return found


def is_among(utterance: Utterance, known: Container[str]) -> bool:
    """Whether these fingerprints hold it, or a part of it if it is a whole file."""
    places = [round(utterance.offset, 2), *(["a part"] if utterance.start is None else [])]
    with suppress(OSError):
        return any(_fingerprint(utterance.audio, place) in known for place in places)
    return False


def _fingerprint(audio: str, place: object) -> str:
    member = member_of(audio)
    size = [os.path.basename(member.shard), *member.place] if member else os.path.getsize(audio)
    facts = os.path.basename(audio), size, place
    return hashlib.blake2b(ascii(facts).encode(), digest_size=6).hexdigest()


def require_human_labels(utterances: Iterable[Utterance]) -> None:
    if one := next((one for one in utterances if one.labelled_by), None):
        raise UserError(f"{one.manifest}:{one.line}: {MODEL_LABELLED}")


@dataclass
class Corpus:
    name: str
    utterances: list[Utterance] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)  # one for each entry that is left out
    set_aside: list[Problem] = field(default_factory=list)  # turns that are rightly annotated, but of no use

    def add(self, other: "Corpus") -> None:
        self.utterances += other.utterances
        self.problems += other.problems
        self.set_aside += other.set_aside

    def with_distinct_ids(self) -> "Corpus":
        """For one that was put together from several files."""
        uses, numbered = Counter(one.id for one in self.utterances), enumerate(self.utterances, 1)
        return replace(self, utterances=[u._replace(id=f"{u.id}-{n}") if uses[u.id] > 1 else u for n, u in numbered])

    def without(self, fault: Callable[[Utterance], str | None]) -> "Corpus":
        """Turns each utterance for which `fault` has a message into a problem."""
        kept = Corpus(self.name, [], list(self.problems), self.set_aside)
        for utterance in self.utterances:
            if message := fault(utterance):
                kept.problems.append(utterance.problem(message))
            else:
                kept.utterances.append(utterance)
        kept.problems.sort(key=lambda problem: (problem.file, problem.line or 0))
        return kept


def common_language(languages: Iterable[str | None]) -> str | None:
    """The language of a manifest's lines, if they name just one."""
    named = set(languages) - {None}
    return named.pop() if len(named) == 1 else None


def total_seconds(utterances: Iterable[Utterance]) -> float:
    return sum(utterance.duration for utterance in utterances)
