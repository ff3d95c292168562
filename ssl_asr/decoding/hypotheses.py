"""What a search finds, and the words that it spells."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from ssl_asr.text.vocabulary import SPACE, Vocabulary


class Emission(NamedTuple):
    """A label, heard in the encoder's frames `[start, end)`."""

    label: int
    start: int
    end: int
    probability: float


class Hypothesis(NamedTuple):
    emissions: list[Emission]
    score: float  # what the search ranked it by: a log-probability, or a weighted sum of such

    @property
    def labels(self) -> list[int]:
        return [emission.label for emission in self.emissions]


class Candidate(NamedTuple):
    """A hypothesis that has no times yet."""

    labels: list[int]
    score: float


@dataclass(frozen=True, slots=True)
class Word:
    word: str
    start: float  # seconds
    end: float
    confidence: float  # the probability of its least certain label


def to_words(
    hypothesis: Hypothesis,
    vocabulary: Vocabulary,
    frame_seconds: float,
    offset: float = 0.0,
    longest_gap: float = math.inf,
) -> list[Word]:
    """A word ends at a space, or where more than `longest_gap` frames pass without a letter."""
    tokens, words, spelled = vocabulary.tokens, [], ""
    start, end, least = 0, 0, 1.0

    def finish() -> None:
        times = round(1e3 * (offset + start * frame_seconds)) / 1e3, round(1e3 * (offset + end * frame_seconds)) / 1e3
        words.append(Word(spelled.lstrip(SPACE), *times, round(1e4 * least) / 1e4))

    for label, first, last, probability in hypothesis.emissions:  # in one pass, since a GPU waits for it
        token = tokens[label]
        if spelled and (token[:1] == SPACE or first - end > longest_gap):
            finish()
            spelled = ""
        if token.strip(SPACE):
            if not spelled:
                start, least = first, probability
            elif probability < least:
                least = probability
            spelled, end = spelled + token, last
    if spelled:
        finish()
    return words
