"""Sentences as an array of numbered symbols."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, compress

import numpy as np
from numpy.typing import NDArray

from ssl_asr.language.table import END, RESERVED, UNKNOWN, Ints
from ssl_asr.text.scripts import is_spaced
from ssl_asr.text.vocabulary import SPACE, count_characters

SPACE_SYMBOL = len(RESERVED)  # in every text of characters
_HELD_OUT_SHARE, _MOST_HELD_OUT, _HELD_OUT_BLOCKS = 0.05, 2000, 10


@dataclass(frozen=True)
class Text:
    symbols: list[str]  # the reserved ones first
    ids: Ints  # END follows each sentence

    @cached_property
    def ends(self) -> Ints:
        return np.flatnonzero(self.ids == END)

    @property
    def sentences(self) -> int:
        return len(self.ends)

    @property
    def size(self) -> int:
        return len(self.ids) - self.sentences

    @property
    def lengths(self) -> Ints:
        """Of each sentence, with its end."""
        return np.diff(self.ends, prepend=-1)

    @property
    def starts(self) -> Ints:
        return self.ends + 1 - self.lengths

    @property
    def spaced(self) -> bool:
        return is_spaced("".join(self.symbols[len(RESERVED) :]))

    def select(self, sentences: NDArray[np.bool_]) -> "Text":
        """With only the symbols that they use."""
        ids = self.ids[np.repeat(sentences, self.lengths)]
        used = np.bincount(ids, minlength=len(self.symbols)) > 0
        used[: len(RESERVED)] = True
        return Text(list(compress(self.symbols, used.tolist())), (used.cumsum(dtype=np.int32) - 1)[ids])

    def split(self) -> tuple["Text", "Text"]:
        """The second is held out. It is a few whole stretches, since neighbours share their rare words."""
        held = min(_MOST_HELD_OUT, max(1, round(_HELD_OUT_SHARE * self.sentences)))
        blocks = min(held, _HELD_OUT_BLOCKS)
        is_held = np.arange(self.sentences)[::-1] * blocks % self.sentences < held
        return self.select(~is_held), self.select(is_held)

    def in_symbols(self, symbols: Sequence[str]) -> Ints:
        numbers = {symbol: number for number, symbol in enumerate(symbols)}
        return np.array([numbers.get(symbol, UNKNOWN) for symbol in self.symbols], np.int32)[self.ids]

    def respelled(self, spellings: Sequence[Sequence[int]], end: int) -> Ints:
        """Each word becomes its spelling, given from the first that is not reserved, and each sentence's end `end`."""
        lengths = np.fromiter(map(len, spellings), np.int32)
        return self._expanded(np.fromiter(chain.from_iterable(spellings), np.int32), lengths, end)

    def characters(self, spaced: bool) -> "Text":
        """With `spaced`, a space follows every word."""
        words = self.symbols[len(RESERVED) :]
        joined = SPACE.join([*words, ""]) if spaced else "".join(words)
        letters = [SPACE, *sorted(count_characters(joined).keys() - {SPACE})]
        numbers = np.zeros(max(map(ord, letters)) + 1, np.int32)
        numbers[list(map(ord, letters))] = SPACE_SYMBOL + np.arange(len(letters))
        spelled = numbers[np.frombuffer(joined.encode("utf-32-le"), np.uint32)]
        return Text(
            [*RESERVED, *letters], self._expanded(spelled, np.fromiter(map(len, words), np.int32) + spaced, END)
        )

    def _expanded(self, spelled: Ints, lengths: Ints, end: int) -> Ints:
        spelled = np.append(np.int32(end), spelled)
        lengths = np.append(np.arange(len(RESERVED)) == END, lengths)
        sizes = lengths[self.ids]
        places: Ints = np.repeat(lengths.cumsum(dtype=np.int32)[self.ids] - sizes.cumsum(dtype=np.int32), sizes)
        places += np.arange(len(places), dtype=np.int32)
        return spelled[places]
