"""What the heads with a network of their own share: a CTC branch beside it, and fewer, narrower frames for it."""

from abc import abstractmethod
from collections.abc import Iterable
from typing import Literal, NamedTuple

import torch
import torch.nn.functional as F
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from ssl_asr.config.settings import Settings, Share
from ssl_asr.core.frames import Frames, Packing
from ssl_asr.core.task import Loss, Ratio
from ssl_asr.decoding.hypotheses import Hypothesis
from ssl_asr.heads.ctc import CtcConfig
from ssl_asr.heads.interface import Head, Labels
from ssl_asr.nn.random import dropout
from ssl_asr.text.vocabulary import Vocabulary


class BranchedConfig(Settings):
    ctc_weight: Share = 0.3  # of the loss; at 0 there is no CTC branch
    width: PositiveInt = 256
    dropout: Share = 0.1
    subsample: int = Field(2, ge=1, le=16)
    subsample_by: Literal["joining", "adding", "skipping"] = "joining"


class Memory(NamedTuple):
    """The subsampled frames, padded."""

    values: Tensor  # [utterances, frames, width]
    packing: Packing
    ctc: Frames | None  # the CTC branch's log-probabilities, for the encoder's own frames


def zero_output(width: int, labels: int) -> nn.Linear:
    """A last layer that starts at zero, so that the random layers before it send no noise into the encoder."""
    output = nn.Linear(width, labels)
    nn.init.zeros_(output.weight)
    nn.init.zeros_(output.bias)
    return output


class BranchedHead(Head):
    def __init__(self, config: BranchedConfig, width: int, vocabulary: Vocabulary) -> None:
        super().__init__()
        self.config, self.blank = config, vocabulary.blank
        self.ctc = CtcConfig().build(width, vocabulary) if config.ctc_weight else None
        self.narrow = nn.Linear(width, config.width)
        # Given what CTC hears, a new network is of use within a few updates.
        self.ctc_embedding = nn.Parameter(torch.randn(len(vocabulary.tokens), config.width)) if self.ctc else None
        joins = config.subsample_by == "joining" and config.subsample > 1
        self.join = nn.Linear(config.subsample * config.width, config.width) if joins else None
        self.norm = nn.LayerNorm(config.width)

    @abstractmethod
    def own_loss(self, memory: Memory, labels: Labels) -> Tensor:
        """Summed over the utterances."""

    def forward(self, frames: Frames, labels: Labels) -> Loss:
        memory, count = self.remember(frames), sum(map(len, labels))
        own = self.own_loss(memory, labels)
        if self.ctc is None or memory.ctc is None:
            return Loss(own, count)
        ctc = self.ctc.loss(memory.ctc, labels).total
        statistics = {"ctc_loss": Ratio(ctc.detach(), count), "head_loss": Ratio(own.detach(), count)}
        return Loss(own.lerp(ctc, self.config.ctc_weight), count, statistics)

    def remember(self, frames: Frames) -> Memory:
        config, values = self.config, self.narrow(frames.values)
        ctc = self.ctc.log_probs(frames) if self.ctc else None
        if ctc and self.ctc_embedding is not None:
            values = values + ctc.values.detach().exp() @ self.ctc_embedding
        groups = self.grouped(frames.with_values(dropout(values, config.dropout * self.training)))
        if self.join:
            values = self.join(groups.flatten(2))
        else:
            values = groups.sum(2) if config.subsample_by == "adding" else groups[:, :, 0]
        lengths = [-(-length // config.subsample) for length in frames.packing.lengths]
        return Memory(self.norm(values), Packing(lengths, frames.packing.device), ctc)

    def grouped(self, frames: Frames) -> Tensor:
        """[utterances, subsampled frames, subsample, width], filled with zeros."""
        size, packing = self.config.subsample, frames.packing
        return torch.unflatten(F.pad(packing.pad(frames.values), (0, 0, 0, -packing.longest % size)), 1, (-1, size))

    def onsets(self, ctc: Frames) -> Tensor:
        """[utterances, subsampled frames, labels]: how often CTC expects each label to start there."""
        heard = ctc.values.detach().exp()
        onsets = heard * (1 - heard.roll(1, 0) * (ctc.packing.place > 0)[:, None])
        onsets[:, self.blank] = 0
        return self.grouped(ctc.with_values(onsets)).sum(2)

    def in_encoder_frames(
        self, found: Iterable[Iterable[Hypothesis]], lengths: Iterable[int]
    ) -> list[list[Hypothesis]]:
        def stretched(hypothesis: Hypothesis, length: int) -> Hypothesis:
            size, emissions = self.config.subsample, hypothesis.emissions
            moved = [one._replace(start=size * one.start, end=min(size * one.end, length)) for one in emissions]
            return hypothesis._replace(emissions=moved)

        return [[stretched(one, n) for one in best] for best, n in zip(found, lengths, strict=True)]
