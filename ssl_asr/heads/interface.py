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


class FrameSynchronous(Head):
    """A head that can stream."""

    #: Whether a label lasts for as long as it is the likeliest, and so may go on in frames that have yet to come.
    labels_last = False

    @property
    def step(self) -> int:
        """How many of the encoder's frames it reads at a time."""
        return 1

    @abstractmethod
    def decode_onward(
        self, frames: Frames, lead: int, before: Sequence[int], search: Search, fusion: Fusion | None
    ) -> Hypothesis:
        """Goes on with one utterance after the labels `before`. Its first `lead` frames are done, and not counted."""
