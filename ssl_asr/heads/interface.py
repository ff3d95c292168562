"""What every head does."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from torch import nn

from ssl_asr.core.frames import Frames
from ssl_asr.core.task import Loss
from ssl_asr.decoding.fusion import Fusion
from ssl_asr.decoding.hypotheses import Hypothesis
from ssl_asr.decoding.search import Search

Labels = Sequence[Sequence[int]]  # for each utterance


class Head(nn.Module, ABC):
    @abstractmethod
    def forward(self, frames: Frames, labels: Labels) -> Loss: ...

    @abstractmethod
    def decode(self, frames: Frames, search: Search, fusion: Fusion | None = None) -> list[list[Hypothesis]]:
        """For each utterance, from one to `search.nbest` hypotheses, the best first."""

    def beam_for(self, fusion: Fusion | None) -> int:
        """The default. A language model needs more hypotheses than a head alone."""
        return 16

    def search_fault(self, search: Search) -> str | None:
        """Why this head cannot search so, if it cannot."""
        changed = sorted(search.model_dump(exclude_defaults=True, exclude={"beam", "nbest"}))
        return f"{changed[0]} is for the heads hybrid and gru" if changed else None
