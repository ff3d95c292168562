"""The labels that a head predicts."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Literal, Self

import numpy as np
from pydantic import NonNegativeInt, model_validator

from ssl_asr.config.settings import Settings
from ssl_asr.text.normaliser import Normaliser
from ssl_asr.text.subwords import pieces_of, split_subwords

SPACE = " "
UnitKind = Literal["characters", "bpe", "unigram", "tokens"]
Speller = Callable[[str], list[int]]  # from a normalised text to its labels


def split_tokens(text: str) -> list[str]:
    return [SPACE + token for token in text.split()]


class Vocabulary(Settings):
    """What each label spells. A space starts a word. The blank and a checkpoint's special tokens spell nothing."""

    kind: UnitKind = "characters"
    tokens: tuple[str, ...]
    blank: NonNegativeInt = 0
    subwords: str | None = None  # the SentencePiece model

    @model_validator(mode="after")
    def _blank_spells_nothing(self) -> Self:
        if self.blank >= len(self.tokens) or self.tokens[self.blank]:
            raise ValueError("the blank must be the label of an empty token")
        return self

    @classmethod
    def of_characters(cls, characters: Iterable[str]) -> Self:
        return cls(tokens=("", SPACE, *sorted(set(characters) - {SPACE})))

    @classmethod
    def of_subwords(cls, kind: UnitKind, model: str) -> Self:
        return cls(kind=kind, tokens=("", *pieces_of(model)), subwords=model)

    def split(self, text: str) -> Sequence[str]:
        """A normalised text's units, whether they have labels or not."""
        if self.subwords:
            return split_subwords(text, self.subwords)
        return split_tokens(text) if self.kind == "tokens" else text

    def speller(self, normaliser: Normaliser) -> Speller:
        labels = self.labels(normaliser)
        return lambda text: [labels[unit] for unit in self.split(text)]

    def labels(self, normaliser: Normaliser) -> dict[str, int]:
        """Each normalised unit's label. A checkpoint's tokens may be in upper case."""
        by_case = {normaliser.lower(token): label for label, token in enumerate(self.tokens) if token}
        return by_case | {token: label for label, token in enumerate(self.tokens) if token in by_case}

    def extended(self, units: Iterable[str], normaliser: Normaliser) -> Self:
        """With more units, in the case of the rest."""
        upper = "".join(self.tokens).isupper()
        added = (c.upper() if upper and normaliser.lower(c.upper()) == c else c for c in sorted(units))
        return self.changed(tokens=(*self.tokens, *added))


def count_characters(text: str) -> Counter[str]:
    """`Counter(text)`, ten times faster."""
    counts = np.bincount(np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.uint32))
    return Counter({chr(code): int(counts[code]) for code in np.flatnonzero(counts)})
