"""Connectionist temporal classification (Graves et al. 2006)."""

from collections.abc import Sequence
from itertools import chain
from typing import Literal

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ssl_asr.config.settings import Settings, Share
from ssl_asr.core.frames import Frames
from ssl_asr.core.task import Loss
from ssl_asr.decoding.greedy import Hypothesis, best_paths
from ssl_asr.heads.interface import Head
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
        """[rows, labels], never in half precision: it costs next to nothing, and close calls are decided here."""
        with torch.autocast(frames.values.device.type, enabled=False):
            values = frames.values.to(self.output.weight.dtype)
            logits: Tensor = self.output(dropout(values, self.config.dropout * self.training))
        return logits

    def forward(self, frames: Frames, labels: Sequence[Sequence[int]]) -> Loss:
        packing = frames.packing
        log_probs = packing.pad(self.logits(frames).log_softmax(-1)).transpose(0, 1)
        targets = packing.send(np.fromiter(chain.from_iterable(labels), np.int64))
        sizes = tuple(map(len, labels))
        total = F.ctc_loss(log_probs, targets, tuple(packing.lengths), sizes, self.blank, reduction="sum")  # type: ignore[arg-type]
        return Loss(total, len(targets))

    def decode(self, frames: Frames) -> list[Hypothesis]:
        return best_paths(self.logits(frames).log_softmax(-1), frames.packing.lengths, self.blank)
