"""What every objective does."""

from abc import ABC, abstractmethod
from collections.abc import Mapping

from torch import nn

from ssl_asr.core.frames import Frames
from ssl_asr.core.task import Batch, Loss
from ssl_asr.encoders.encoder import Encoder


class Objective(nn.Module, ABC):
    """Its loss reports `accuracy` and `masked_share`."""

    #: The fewest frames that an utterance needs.
    min_frames: int
    #: The accuracy of a guess.
    chance: float

    @abstractmethod
    def forward(self, encoder: Encoder, batch: Batch, progress: float) -> tuple[Loss, Frames]:
        """The loss, and the encoder's output."""

    @abstractmethod
    def collapse(self, figures: Mapping[str, float]) -> str | None:
        """The cause and a remedy, if these held-out figures show that the targets have collapsed."""
