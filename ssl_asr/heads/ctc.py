"""Connectionist temporal classification (Graves et al. 2006)."""

from itertools import chain
from typing import Literal

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from ssl_asr.config.settings import Settings, Share
from ssl_asr.core.frames import Frames
from ssl_asr.core.task import Loss
from ssl_asr.decoding.ctc import aligned, best_paths, best_prefixes
from ssl_asr.decoding.hypotheses import Hypothesis
from ssl_asr.decoding.search import Search
from ssl_asr.heads.interface import Head, Labels
from ssl_asr.nn.kernels import Linear
from ssl_asr.nn.random import dropout
from ssl_asr.text.vocabulary import Vocabulary


class CtcConfig(Settings):
    kind: Literal["ctc"] = "ctc"
    dropout: Share = 0.0

    def build(self, width: int, vocabulary: Vocabulary) -> "CtcHead":
        return CtcHead(self, width, vocabulary)


class CtcHead(Head):
    def __init__(self, config: CtcConfig, width: int, vocabulary: Vocabulary) -> None:
        super().__init__()
        self.config = config
        self.blank = vocabulary.blank
        self.output = Linear(width, len(vocabulary.tokens))

    def logits(self, frames: Frames) -> Tensor:
        logits: Tensor = self.output(dropout(frames.values, self.config.dropout * self.training))
        return logits

    def log_probs(self, frames: Frames) -> Frames:
        return frames.with_values(self.logits(frames).log_softmax(-1))

    def forward(self, frames: Frames, labels: Labels) -> Loss:
        return self.loss(self.log_probs(frames), labels)

    def loss(self, log_probs: Frames, labels: Labels) -> Loss:
        packing, sizes = log_probs.packing, tuple(map(len, labels))
        padded = packing.pad(log_probs.values).transpose(0, 1)
        targets = packing.send(np.fromiter(chain.from_iterable(labels), np.int64))
        total = F.ctc_loss(padded, targets, tuple(packing.lengths), sizes, self.blank, reduction="sum")  # type: ignore[arg-type]
        return Loss(total, len(targets))

    def decode(self, frames: Frames, search: Search) -> list[list[Hypothesis]]:
        log_probs, blank = self.log_probs(frames), self.blank
        if search.width == 1:
            return [[best] for best in best_paths(log_probs.values, frames.packing.lengths, blank)]
        return [
            [aligned(scores, one, blank) for one in best_prefixes(scores, blank, search.width)[: search.nbest]]
            for scores in log_probs.split()
        ]
