"""What recognition gives for one input."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from ssl_asr.data.corpus import Utterance
from ssl_asr.decoding.hypotheses import Word
from ssl_asr.inference.sources import Source


@dataclass(frozen=True, slots=True)
class Alternative:
    text: str
    score: float  # higher is better; only differences within one transcript mean anything


@dataclass
class Transcript:
    id: str
    words: list[Word] = field(default_factory=list)
    seconds: float = 0.0  # of audio
    error: str | None = None  # why the input could not be transcribed; there are then no words
    alternatives: list[Alternative] = field(default_factory=list)  # with an `nbest` above one; the first is `text`
    channel: int | None = None  # from 1, where they are transcribed separately
    unmatched: list[str] = field(default_factory=list)  # after `align`: the passages of the text that nobody said
    utterances: list[Utterance] = field(default_factory=list)  # after `align`: those of its manifest
    words_by_language: Counter[str] = field(default_factory=Counter, repr=False)
    seam: float = field(default=0.0, repr=False, compare=False)  # where its last piece hands over to the next

    @classmethod
    def of(cls, source: Source) -> Self:
        """With no words yet."""
        return cls(source.name, seconds=source.seconds, error=source.error, channel=source.channel)

    @property
    def text(self) -> str:
        return _text(self.words)

    @property
    def language(self) -> str | None:
        """From a model with language tags: that of most of the words."""
        return max(self.words_by_language, key=self.words_by_language.__getitem__, default=None)

    def __str__(self) -> str:
        return self.text

    def add_piece(self, readings: Sequence[tuple[list[Word], float]], nbest: int, language: str | None) -> None:
        """`readings` are words with their score, the best first."""
        words, spoken = list(readings[0][0]), self.words[-1].end if self.words else 0.0
        if words and words[0].start < spoken:  # pieces that overlap time their words a little differently
            words = [replace(word, start=max(spoken, word.start), end=max(spoken, word.end)) for word in words]
        self.words += words
        if language:
            self.words_by_language[language] += len(readings[0][0])
        if nbest > 1:
            before = self.alternatives or [Alternative("", 0.0)]
            joined = (
                Alternative(f"{one.text} {_text(words)}".strip(), one.score + score)
                for one in before
                for words, score in readings
            )
            best: dict[str, Alternative] = {}
            for one in sorted(joined, key=lambda one: -one.score):
                best.setdefault(one.text, one)  # other labels may spell the same
            self.alternatives = list(best.values())[:nbest]

    def finished(self) -> "Transcript":
        return Transcript(self.id, error=self.error, channel=self.channel) if self.error else self


def _text(words: Sequence[Word]) -> str:
    return " ".join(word.word for word in words)
