"""How much a language model counts."""

from pydantic import Field

from ssl_asr.config.settings import Settings

MOST_WEIGHT, MOST_BONUS = 10, 20


class Weights(Settings):
    """A hypothesis gains `weight` times the sum of its log-probability and its bonuses."""

    weight: float = Field(0.5, ge=0, le=MOST_WEIGHT)
    word_bonus: float = Field(0.0, ge=-MOST_BONUS, le=MOST_BONUS)
    letter_bonus: float = Field(0.0, ge=-MOST_BONUS, le=MOST_BONUS)
    unknown_bonus: float = Field(0.0, ge=-MOST_BONUS, le=MOST_BONUS)  # for each word that a word n-gram lacks
    replaces: float = Field(0.0, ge=0, le=1)  # in rescoring, the share of the first model's score that is taken back

    @property
    def prices(self) -> tuple[float, ...]:
        return tuple(self.weight * one for one in (1, self.word_bonus, self.letter_bonus, self.unknown_bonus))
