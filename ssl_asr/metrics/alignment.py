"""Edit distances between normalised transcripts."""

from collections.abc import Iterator
from typing import NamedTuple

from rapidfuzz.distance import Levenshtein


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
