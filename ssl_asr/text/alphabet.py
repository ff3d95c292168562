"""What a model can write."""

from collections.abc import Iterable
from functools import cached_property

from pydantic import ConfigDict

from ssl_asr.config.settings import Settings
from ssl_asr.text.normaliser import Normaliser
from ssl_asr.text.vocabulary import SPACE, Vocabulary


class Alphabet(Settings):
    """A model's labels, with the normaliser that its transcripts went through."""

    model_config = ConfigDict(extra="ignore")  # it is read from the description of a whole model

    vocabulary: Vocabulary
    normaliser: Normaliser = Normaliser()

    @cached_property
    def spellings(self) -> list[str]:
        """Of each label, in normalised text."""
        return [self.normaliser.lower(token) for token in self.vocabulary.tokens]

    @cached_property
    def units(self) -> frozenset[str]:
        """What its words are made of: letters, or given tokens."""
        if self.vocabulary.kind == "tokens":
            return frozenset(token.strip() for token in self.spellings if token)
        return frozenset(token for token in self.spellings if len(token) == 1) - {SPACE}

    def lacks(self, word: str) -> set[str]:
        """The units of a normalised word that have no label."""
        return ({word} if self.vocabulary.kind == "tokens" else set(word)) - self.units

    def text(self, labels: Iterable[int]) -> str:
        return SPACE.join("".join(self.spellings[label] for label in labels).split())
