"""Edit distances between normalised transcripts."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from rapidfuzz.distance import Levenshtein

# Thai and Lao, Tibetan, Burmese, Khmer, kana, and Han.
_UNSPACED = re.compile(
    "[\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff\u3005-\u3007\u3040-\u30ff\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff"
    "\U00020000-\U000323af]"
)


def spaced_out(text: str) -> str:
    """Each character of a script without spaces becomes a word, as the mixed error rate counts them."""
    return " ".join(_UNSPACED.sub(r" \g<0> ", text).split())


class WordError(NamedTuple):
    """One side is empty for a deletion or an insertion."""

    reference: str
    hypothesis: str


def word_errors(reference: str, hypothesis: str) -> Iterator[WordError]:
    said, heard = reference.split(), hypothesis.split()
    for edit in Levenshtein.editops(said, heard):
        yield WordError(
            "" if edit.tag == "insert" else said[edit.src_pos], "" if edit.tag == "delete" else heard[edit.dest_pos]
        )


def word_distance(reference: str, hypothesis: str) -> int:
    return Levenshtein.distance(reference.split(), hypothesis.split())


def character_distance(reference: str, hypothesis: str) -> int:
    """Spaces count as characters."""
    return Levenshtein.distance(reference, hypothesis)
