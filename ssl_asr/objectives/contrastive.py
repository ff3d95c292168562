"""Masked contrastive prediction, as wav2vec 2.0 defines it (Baevski et al. 2020)."""

from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn

from ssl_asr.config.settings import Share
from ssl_asr.core.frames import Frames, Packing
from ssl_asr.core.task import Batch, Loss, Ratio
from ssl_asr.encoders.encoder import Encoder, EncoderConfig
from ssl_asr.nn.random import dropout
from ssl_asr.objectives.interface import MaskingConfig, Objective
from ssl_asr.objectives.quantiser import GumbelQuantiser, QuantiserConfig

_COLLAPSED_CODES_PER_GROUP = 2.5


class ContrastiveConfig(MaskingConfig):
    kind: Literal["contrastive"] = "contrastive"
    quantiser: QuantiserConfig = QuantiserConfig()
    projection: PositiveInt = 256
    negatives: PositiveInt = 100
    logit_temperature: PositiveFloat = 0.1
    gumbel_start: PositiveFloat = 2.0
    gumbel_end: PositiveFloat = 0.5
    diversity_weight: NonNegativeFloat = 0.1
    feature_penalty: NonNegativeFloat = 10.0
    feature_gradient: NonNegativeFloat = 0.1
    quantiser_dropout: Share = 0.0

    def build(self, encoder: EncoderConfig) -> "Contrastive":
        return Contrastive(self, encoder)


def sample_negatives(masked: Packing, negatives: int) -> Tensor:
    """[masked frames, negatives]: other masked frames of the same utterance, numbered within it."""
    choices = masked.send(np.repeat(masked.lengths, masked.lengths) - 1)[:, None]
    others = (torch.rand(len(choices), negatives, device=masked.device) * choices).long()
    return others + (others >= masked.place[:, None])


class Contrastive(Objective):
    config: ContrastiveConfig

    def __init__(self, config: ContrastiveConfig, encoder: EncoderConfig) -> None:
        super().__init__()
        self.config = config
        self.quantiser = GumbelQuantiser(config.quantiser, encoder.front_end.width)
        self.project_context = nn.Linear(encoder.width, config.projection)
        self.project_target = nn.Linear(config.quantiser.groups * config.quantiser.code_width, config.projection)

    def forward(self, encoder: Encoder, batch: Batch, progress: float) -> tuple[Loss, Frames]:
        config = self.config
        features = self._features(encoder, batch.waveforms)
        packing = features.packing
        mask = self.draw_mask(packing)
        encoded = encoder(features, packing.send(mask))

        # From here on, only the masked frames matter.
        rows = packing.send(np.flatnonzero(mask))
        counts = np.add.reduceat(mask, packing.borders[:-1], dtype=int)
        masked = Packing(counts.tolist(), packing.device)
        described = encoded.features
        if batch.augmented or encoder.distorts:  # what the input shares with its target gives the answer away
            described = encoder.feature_norm(self._features(encoder, batch.clean_waveforms).values)
        if not encoder.config.feature_norm:
            described = F.layer_norm(described, described.shape[1:])
        unmasked_features = dropout(described.index_select(0, rows), config.quantiser_dropout * self.training)
        # The published schedule decays exponentially and reaches its floor at 70% of the run.
        temperature = config.gumbel_start * (config.gumbel_end / config.gumbel_start) ** min(1.0, progress / 0.7)
        quantised = self.quantiser(unmasked_features, temperature)
        predictions = self.project_context(encoded.output.values.index_select(0, rows))
        logits = self._logits(predictions, self.project_target(quantised.vectors), quantised.codes, masked)

        count = len(rows)
        contrastive = -logits.log_softmax(-1)[:, 0].sum()
        diversity = count * (1 - quantised.perplexity / (config.quantiser.groups * config.quantiser.codes))
        total = contrastive + config.diversity_weight * diversity
        if config.feature_penalty:
            total = total + config.feature_penalty * count * features.values.float().square().mean()
        # A target with no distinct negative is no success: that is what a collapsed codebook looks like.
        best_negative = logits[:, 1:].amax(-1)
        correct = ((logits[:, 0] > best_negative) & best_negative.isfinite()).sum()
        statistics = {
            "contrastive": Ratio(contrastive, count),
            "diversity": Ratio(diversity, count),
            "accuracy": Ratio(correct, count),
            "perplexity": Ratio(quantised.perplexity * count, count),
            "masked_share": Ratio(count, len(mask)),
            "temperature": Ratio(temperature, 1),
        }
        return Loss(total, count, statistics), encoded.output

    def _features(self, encoder: Encoder, waveforms: Sequence[Tensor]) -> Frames:
        features = encoder.features(waveforms)
        values, share = features.values, self.config.feature_gradient
        return features if share == 1 else features.with_values(values.detach().lerp(values, share))

    def _logits(self, predictions: Tensor, targets: Tensor, codes: Tensor, masked: Packing) -> Tensor:
        """[masked frames, 1 + negatives], the true target first.

        Every prediction meets every target of its utterance in one product, and the candidates are picked from that.
        """
        candidates = torch.cat([masked.place[:, None], sample_negatives(masked, self.config.negatives)], dim=1)
        with torch.autocast(masked.device.type, enabled=False):
            predictions, targets = (masked.pad(F.normalize(x.float(), eps=1e-8)) for x in (predictions, targets))
            logits = masked.unpad(predictions @ targets.mT).gather(1, candidates)
        identity = (codes * self.config.quantiser.codes ** torch.arange(codes.shape[1], device=codes.device)).sum(1)
        is_target = identity[candidates + masked.borders_on_device[masked.owner, None]] == identity[:, None]
        is_target[:, 0] = False
        return (logits / self.config.logit_temperature).masked_fill(is_target, -torch.inf)

    def chance(self, figures: Mapping[str, float]) -> float:
        return 1 / (self.config.negatives + 1)

    def collapse(self, figures: Mapping[str, float]) -> str | None:
        quantiser = self.config.quantiser
        if figures["perplexity"] >= _COLLAPSED_CODES_PER_GROUP * quantiser.groups:
            return None
        return (
            f"the codebook has collapsed: its perplexity is {figures['perplexity']:.1f} of "
            f"{quantiser.groups * quantiser.codes}. Check that the audio is speech and not silence; then lower "
            "optimizer.lr, or raise objective.diversity_weight or batch.update_seconds"
        )
