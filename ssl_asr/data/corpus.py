"""Utterances, and what went wrong on the way to them."""

import hashlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from ssl_asr.core.errors import Problem


@dataclass(frozen=True, slots=True)
class Utterance:
    id: str
    audio: Path
    text: str | None = None
    speaker: str | None = None
    language: str | None = None
    start: float | None = None  # None for a whole recording
    duration: float = 0.0  # until the audio is measured, 0 stands for "to the end"
    manifest: Path | None = None
    line: int | None = None

    @property
    def offset(self) -> float:
        return self.start or 0.0

    @property
    def fingerprint(self) -> str:
        """Recognises this audio again after its folder has moved, and tells nothing about it."""
        facts = self.audio.name, self.audio.stat().st_size, round(self.offset, 2), round(self.duration, 2)
        return hashlib.blake2b(ascii(facts).encode(), digest_size=6).hexdigest()

    def problem(self, message: str) -> Problem:
        """`message` continues a sentence about the audio file."""
        if self.manifest is None:
            return Problem(str(self.audio), None, message)
        return Problem(str(self.manifest), self.line, f"{self.audio} {message}")


@dataclass
class Corpus:
    name: str
    utterances: list[Utterance] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)  # one for each entry that is left out

    def without(self, fault: Callable[[Utterance], str | None]) -> "Corpus":
        """Turns each utterance for which `fault` has a message into a problem."""
        kept = Corpus(self.name, [], list(self.problems))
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
