"""What a search finds, and the words that it spells."""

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


def to_words(hypothesis: Hypothesis, vocabulary: Vocabulary, frame_seconds: float, offset: float = 0.0) -> list[Word]:
    tokens = vocabulary.tokens
    groups: list[list[Emission]] = [[]]
    for emission in hypothesis.emissions:
        if tokens[emission.label].startswith(SPACE):
            groups.append([])
        if tokens[emission.label].strip(SPACE):
            groups[-1].append(emission)
    words = []
    for parts in filter(None, groups):
        start, end = (round(offset + frame * frame_seconds, 3) for frame in (parts[0].start, parts[-1].end))
        spelled = "".join(tokens[part.label] for part in parts).lstrip(SPACE)
        words.append(Word(spelled, start, end, round(min(part.probability for part in parts), 4)))
    return words
