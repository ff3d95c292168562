"""Joining the hypotheses of two pieces that overlap."""

from itertools import pairwise

from ssl_asr.decoding.hypotheses import Hypothesis
from ssl_asr.text.vocabulary import SPACE, Vocabulary


def find_seam(hypothesis: Hypothesis, vocabulary: Vocabulary, first: float, last: float) -> float:
    """Where the next piece takes over, given the frames that the two share.

    That is the widest gap near their middle, between words if it can be. Both then put each label on the same side.
    """
    earliest, latest, tokens = first + (last - first) / 4, last - (last - first) / 4, vocabulary.tokens
    letters = [(n, one) for n, one in enumerate(hypothesis.emissions) if tokens[one.label].strip(SPACE)]
    if not letters:
        return (first + last) / 2
    gaps = [(True, earliest, min(latest, letters[0][1].start)), (True, max(earliest, letters[-1][1].end), latest)]
    for (before, one), (after, other) in pairwise(letters):
        between_words = after > before + 1 or tokens[other.label].startswith(SPACE)
        gaps.append((between_words, max(earliest, one.end), min(latest, other.start)))
    inside = [(between_words, end - start, (start + end) / 2) for between_words, start, end in gaps if end >= start]
    return max(inside)[2] - 0.5 if inside else (first + last) / 2


def between(hypothesis: Hypothesis, first: float, last: float) -> Hypothesis:
    """With only the labels that start in those frames."""
    return hypothesis._replace(emissions=[one for one in hypothesis.emissions if first <= one.start < last])
