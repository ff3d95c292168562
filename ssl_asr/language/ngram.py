"""An n-gram model of words or of characters."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from ssl_asr.core.jit import compiled
from ssl_asr.language.kneser_ney import estimate
from ssl_asr.language.lexicon import Lexicon, build_lexicon
from ssl_asr.language.table import END, RESERVED, START, UNKNOWN, Floats, Ints, Table, depths, step
from ssl_asr.language.text import Text

Units = Literal["words", "characters"]
MOST_ORDERS, MOST_NGRAMS = 20, 1_000_000_000


@dataclass(frozen=True)
class Ngram:
    table: Table
    written: NDArray[np.uint8]  # its symbols, a line each. A search needs none of a model's words
    lexicon: Lexicon | None  # for words
    spaced: bool = True  # or else it is blind to spaces

    @property
    def symbols(self) -> list[str]:
        return self.written.tobytes().decode(errors="replace").split("\n")

    @property
    def letters(self) -> list[str]:
        return self.lexicon.letters if self.lexicon else self.symbols

    @property
    def sizes(self) -> list[int]:
        """How many n-grams of each order."""
        return [len(parents) for _, parents in depths(self.table)]


def write_symbols(symbols: Sequence[str]) -> NDArray[np.uint8]:
    return np.frombuffer(bytearray("\n".join(symbols).encode()), np.uint8)


def train_ngram(text: Text, units: Units, spaced: bool, order: int, prune: Sequence[int]) -> Ngram:
    """The text's symbols are these units."""
    table = estimate(text, order, prune)
    if units == "characters":
        return Ngram(table, write_symbols(text.symbols), None, spaced)
    words = {word: symbol for symbol, word in enumerate(text.symbols) if symbol >= len(RESERVED)}
    return Ngram(table, write_symbols(text.symbols), build_lexicon(words, table))


@compiled
def _score(table: Table, ids: Ints, log_probs: Floats) -> None:
    node = 1 + START
    for place in range(len(ids)):
        log_probs[place], node = step(table, node, ids[place])
        if ids[place] == END:
            node = 1 + START


def log_probs_of(table: Table, ids: Ints) -> Floats:
    """Of each symbol of some sentences, and of their ends."""
    _score(table, ids, log_probs := np.empty(len(ids)))
    return log_probs


def perplexity(table: Table, ids: Ints) -> float:
    """Over the known symbols and the ends of sentences."""
    return float(np.exp(-log_probs_of(table, ids)[ids != UNKNOWN].mean()))
