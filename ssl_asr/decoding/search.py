"""How hard to search, and what to weigh."""

from typing import TypedDict

from pydantic import Field

from ssl_asr.config.settings import Settings

_WIDEST_BEAM = 1000


class Search(Settings):
    beam: int = Field(1, ge=1, le=_WIDEST_BEAM)
    nbest: int = Field(1, ge=1, le=_WIDEST_BEAM)
    # These are for heads with an attention decoder.
    ctc_weight: float = Field(0.5, ge=0, le=1)  # 0 is the decoder alone, and 1 is CTC alone
    length_bonus: float = 0.0  # for each label
    two_pass: bool = False  # the decoder only rescores CTC's best

    @property
    def width(self) -> int:
        return max(self.beam, self.nbest)


class SearchOptions(TypedDict, total=False):
    """Changes to a model's own `Search`. None changes nothing."""

    beam: int | None
    nbest: int | None
    ctc_weight: float | None
    length_bonus: float | None
    two_pass: bool | None
