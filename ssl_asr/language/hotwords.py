"""Phrases to favour, as an automaton that finds them all at once (Aho and Corasick 1975)."""

from collections.abc import Sequence
from itertools import chain

import numpy as np

from ssl_asr.language.table import RESERVED, Table, assemble, depths, grow
from ssl_asr.language.text import SPACE_SYMBOL
from ssl_asr.text.vocabulary import SPACE


def hotword_table(phrases: Sequence[str]) -> tuple[list[str], Table]:
    """Its symbols and itself. A text scores the letters of the phrases that it holds.

    They are paid as they come, so that the search keeps the start of a phrase, and taken back if it breaks off.
    """
    symbols = [*RESERVED, SPACE, *sorted(set("".join(phrases)) - {SPACE})]
    numbers = {symbol: number for number, symbol in enumerate(symbols)}
    # Each symbol alone comes first, since the root has them all.
    sequences = [*([number] for number in numbers.values()), *([numbers[c] for c in one] for one in set(phrases))]
    lengths = np.fromiter(map(len, sequences), np.int64)
    grown = list(grow(np.fromiter(chain.from_iterable(sequences), np.int64), lengths))
    table = assemble([level for level, _, _ in grown])
    letters, earned, advanced = np.zeros((3, len(table)))
    goes_on = np.diff(table["first_child"]) > 0
    for depth, ((own, parents), (_, members, nodes)) in enumerate(zip(depths(table), grown, strict=True), 1):
        suffixes, ending = table["suffix"][own], nodes[(lengths[members] == depth) & (members >= len(symbols))]
        letters[own] = letters[parents] + (table["symbol"][own] > SPACE_SYMBOL)
        earned[own] = earned[suffixes] + letters[own] * np.bincount(ending, minlength=len(parents))
        advanced[own] = np.where(goes_on[own], letters[own], advanced[suffixes])
        table["log_prob"][own] = earned[own] + advanced[own] - advanced[parents]
        table["backoff"][own] = advanced[suffixes] - advanced[own]
    return symbols, table
