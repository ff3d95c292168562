"""Predicting a discrete target for each masked frame, which HuBERT and BEST-RQ both do."""

from abc import abstractmethod
from collections.abc import Mapping

import numpy as np
import torch.nn.functional as F
from numpy.typing import NDArray
from pydantic import NonNegativeFloat
from torch import Tensor

from ssl_asr.core.frames import Frames, Packing
from ssl_asr.core.task import UNLABELLED, Batch, Loss, Ratio
from ssl_asr.encoders.encoder import Encoder
from ssl_asr.objectives.interface import MaskingConfig, Objective, perplexity

_COLLAPSED_PERPLEXITY = 2.5


class PredictionConfig(MaskingConfig):
    unmasked_weight: NonNegativeFloat = 0.0  # of the loss on the frames that the encoder sees


class MaskedPrediction(Objective):
    config: PredictionConfig

    @abstractmethod
    def targets(self, batch: Batch, packing: Packing) -> Tensor:
        """[rows]"""

    @abstractmethod
    def logits(self, outputs: Tensor) -> Tensor:
        """[rows, targets]"""

    def forward(self, encoder: Encoder, batch: Batch, progress: float) -> tuple[Loss, Frames]:
        features = encoder.features(batch.waveforms)
        packing, mask = features.packing, self.draw_mask(features.packing)
        output, all_targets = encoder(features, packing.send(mask)).output, self.targets(batch, packing)

        def predict(frames: NDArray[np.bool_]) -> tuple[Tensor, Tensor, Tensor]:
            rows = packing.send(np.flatnonzero(frames))
            logits, targets = self.logits(output.values.index_select(0, rows)).float(), all_targets[rows]
            return F.cross_entropy(logits, targets, ignore_index=UNLABELLED, reduction="sum"), logits, targets

        total, logits, targets = predict(mask)
        if self.config.unmasked_weight:
            total = total + self.config.unmasked_weight * predict(~mask)[0]
        count, labelled = len(targets), (targets != UNLABELLED).float()
        usage = logits.new_zeros(logits.shape[1]).index_add_(0, targets.clamp(min=0), labelled)
        statistics = {
            "accuracy": Ratio((logits.detach().max(1).indices == targets).sum(), count),
            "perplexity": Ratio(perplexity(usage / usage.sum().clamp(min=1)) * count, count),
            "masked_share": Ratio(count, len(mask)),
        }
        return Loss(total, count, statistics), output

    def chance(self, figures: Mapping[str, float]) -> float:
        return 1 / figures["perplexity"]

    def collapse(self, figures: Mapping[str, float]) -> str | None:
        if figures["perplexity"] >= _COLLAPSED_PERPLEXITY:
            return None
        return (
            f"the targets have collapsed: their perplexity is {figures['perplexity']:.1f}. "
            "Check that the audio is speech, and not silence or a steady tone"
        )
