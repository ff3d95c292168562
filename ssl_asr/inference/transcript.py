"""What recognition gives for one input."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from ssl_asr.decoding.hypotheses import Word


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
    _words_by_language: Counter[str] = field(default_factory=Counter, repr=False)

    @property
    def text(self) -> str:
        return _text(self.words)

    @property
    def language(self) -> str | None:
        """From a model with language tags: that of most of the words."""
        return max(self._words_by_language, key=self._words_by_language.__getitem__, default=None)

    def __str__(self) -> str:
        return self.text

    def add_piece(self, readings: Sequence[tuple[list[Word], float]], nbest: int, language: str | None) -> None:
        """`readings` are words with their score, the best first."""
        self.words += readings[0][0]
        if language:
            self._words_by_language[language] += len(readings[0][0])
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
        return Transcript(self.id, error=self.error) if self.error else self


def _text(words: Sequence[Word]) -> str:
    return " ".join(word.word for word in words)
