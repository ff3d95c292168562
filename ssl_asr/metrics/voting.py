"""ROVER (Fiscus 1997): one transcript from several, by a vote at each word."""

from collections.abc import Sequence
from itertools import combinations
from statistics import fmean
from typing import NamedTuple

from rapidfuzz.distance import Levenshtein

_FOR_COUNT = 0.6  # and the rest for confidence, which so only decides between words with as many votes, or nearly
_CONFIDENCE_OF_NO_WORD = 0.7


class Vote(NamedTuple):
    word: str  # empty for none
    confidence: float


_NO_WORD = Vote("", _CONFIDENCE_OF_NO_WORD)


def rover(transcripts: Sequence[Sequence[Vote]]) -> list[Vote]:
    """In a tie, the earlier transcript wins."""
    slots: list[list[Vote]] = []
    for number, words in enumerate(transcripts):
        slots = _merged(slots, words, number)
    return [winner for slot in slots if (winner := _winner(slot)).word]


def agreement(texts: Sequence[str]) -> float:
    """The share of characters that two of them have in common, on average."""
    return fmean([Levenshtein.normalized_similarity(*pair) for pair in combinations(texts, 2)] or [1.0])


def _winner(slot: Sequence[Vote]) -> Vote:
    def merit(word: str) -> float:
        own = [vote.confidence for vote in slot if vote.word == word]
        return _FOR_COUNT * len(own) / len(slot) + (1 - _FOR_COUNT) * max(own)

    word = max((vote.word for vote in slot), key=merit)
    return Vote(word, max(vote.confidence for vote in slot if vote.word == word))


def _merged(slots: list[list[Vote]], words: Sequence[Vote], voters: int) -> list[list[Vote]]:
    """Aligns the words with the slots at the least cost. Words that are spelled alike cost less to pair."""
    best = [[(float(taken), 0, 1) for taken in range(len(words) + 1)]]  # a cost, and the last step on either side
    for slot in slots:
        known, above = {vote.word for vote in slot}, best[-1]
        skipping = float("" not in known)
        row = [(above[0][0] + skipping, 1, 0)]
        for taken, (word, _) in enumerate(words):
            pairing = 0.0 if word in known else 0.5 + min(Levenshtein.normalized_distance(word, one) for one in known)
            row.append(
                min((above[taken][0] + pairing, 1, 1), (above[taken + 1][0] + skipping, 1, 0), (row[-1][0] + 1, 0, 1))
            )
        best.append(row)
    merged, slot_count, word_count = [], len(slots), len(words)
    while slot_count or word_count:
        _, takes_slot, takes_word = best[slot_count][word_count]
        slot_count, word_count = slot_count - takes_slot, word_count - takes_word
        merged.append(
            [*(slots[slot_count] if takes_slot else [_NO_WORD] * voters), words[word_count] if takes_word else _NO_WORD]
        )
    return merged[::-1]
