"""The labels that a head predicts."""

from collections import Counter
from collections.abc import Iterable
from typing import Self

import numpy as np
from pydantic import NonNegativeInt, model_validator

from ssl_asr.config.settings import Settings
from ssl_asr.text.normaliser import Normaliser

SPACE = " "


class Vocabulary(Settings):
    """Characters by label. The blank and a checkpoint's special tokens spell nothing, and are empty strings."""

    tokens: tuple[str, ...]
    blank: NonNegativeInt = 0

    @model_validator(mode="after")
    def _blank_spells_nothing(self) -> Self:
        if self.blank >= len(self.tokens) or self.tokens[self.blank]:
            raise ValueError("the blank must be the label of an empty token")
        return self

    @classmethod
    def of_characters(cls, characters: Iterable[str]) -> Self:
        return cls(tokens=("", SPACE, *sorted(set(characters) - {SPACE})))

    def labels(self, normaliser: Normaliser) -> dict[str, int]:
        """Each normalised character's label. A checkpoint's tokens may be in upper case."""
        by_case = {normaliser.lower(token): label for label, token in enumerate(self.tokens) if token}
        return by_case | {token: label for label, token in enumerate(self.tokens) if token in by_case}

    def extended(self, characters: Iterable[str], normaliser: Normaliser) -> Self:
        """With more characters, in the case of the rest."""
        upper = "".join(self.tokens).isupper()
        added = (c.upper() if upper and normaliser.lower(c.upper()) == c else c for c in sorted(characters))
        return self.changed(tokens=(*self.tokens, *added))


def count_characters(text: str) -> Counter[str]:
    """`Counter(text)`, ten times faster."""
    counts = np.bincount(np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.uint32))
    return Counter({chr(code): int(counts[code]) for code in np.flatnonzero(counts)})
