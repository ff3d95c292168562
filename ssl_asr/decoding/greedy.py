"""Best-path CTC decoding, and words from its labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import numpy as np
from torch import Tensor

from ssl_asr.text.vocabulary import SPACE, Vocabulary


class Emission(NamedTuple):
    """A label, heard in frames `[start, end)`."""

    label: int
    start: int
    end: int
    probability: float


Hypothesis = list[Emission]


@dataclass(frozen=True, slots=True)
class Word:
    word: str
    start: float  # seconds
    end: float
    confidence: float  # the probability of its least certain character


def best_paths(log_probs: Tensor, lengths: Sequence[int], blank: int) -> list[Hypothesis]:
    """[rows, labels] -> a hypothesis for each packed sequence."""
    best = log_probs.max(-1)
    borders = np.cumsum(lengths)[:-1]
    all_labels, all_probabilities = best.indices.numpy(force=True), best.values.exp().numpy(force=True)
    hypotheses = []
    for labels, probabilities in zip(np.split(all_labels, borders), np.split(all_probabilities, borders), strict=True):
        starts = np.flatnonzero(np.diff(labels, prepend=-1))
        columns = labels[starts], starts, np.append(starts[1:], len(labels)), np.maximum.reduceat(probabilities, starts)
        runs = map(Emission, *(column.tolist() for column in columns))
        hypotheses.append([run for run in runs if run.label != blank])
    return hypotheses


def to_words(hypothesis: Hypothesis, vocabulary: Vocabulary, frame_seconds: float, offset: float = 0.0) -> list[Word]:
    tokens, words = vocabulary.tokens, []
    spelled = (emission for emission in hypothesis if tokens[emission.label])
    for is_space, group in groupby(spelled, lambda emission: tokens[emission.label] == SPACE):
        if not is_space:
            letters = list(group)
            start, end = (round(offset + frame * frame_seconds, 3) for frame in (letters[0].start, letters[-1].end))
            confidence = round(min(letter.probability for letter in letters), 4)
            words.append(Word("".join(tokens[letter.label] for letter in letters), start, end, confidence))
    return words
