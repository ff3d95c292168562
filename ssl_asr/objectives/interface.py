"""What every objective does."""

from abc import ABC, abstractmethod
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor, nn

from ssl_asr.config.settings import Settings
from ssl_asr.core.frames import Frames, Packing
from ssl_asr.core.task import Batch, Loss
from ssl_asr.encoders.encoder import Encoder
from ssl_asr.nn.random import span_mask


class MaskingConfig(Settings):
    mask_prob: float = Field(0.65, gt=0, le=2)  # spans overlap, so 0.65 hides about half
    mask_span: int = Field(10, ge=2)  # frames


class Objective(nn.Module, ABC):
    """Its loss reports `accuracy`, the `perplexity` of its targets, and `masked_share`."""

    config: MaskingConfig

    @property
    def min_frames(self) -> int:
        """The fewest frames that an utterance needs."""
        return self.config.mask_span + 1

    def draw_mask(self, packing: Packing) -> NDArray[np.bool_]:
        return span_mask(packing.lengths, self.config.mask_prob, self.config.mask_span, min_spans=2)

    @abstractmethod
    def forward(self, encoder: Encoder, batch: Batch, progress: float) -> tuple[Loss, Frames]:
        """The loss, and the encoder's output."""

    @abstractmethod
    def chance(self, figures: Mapping[str, float]) -> float:
        """The accuracy of a guess, given held-out figures."""

    @abstractmethod
    def collapse(self, figures: Mapping[str, float]) -> str | None:
        """The cause and a remedy, if these held-out figures show that the targets have collapsed."""


def perplexity(shares: Tensor) -> Tensor:
    """The effective number of choices along the last axis."""
    return (-shares * shares.clamp(min=1e-20).log()).sum(-1).exp()
