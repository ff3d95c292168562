"""The RNN transducer (Graves 2012), with a predictor that sees only the last labels (Ghodsi et al. 2020)."""

from collections.abc import Sequence
from functools import partial
from typing import Literal

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from ssl_asr.core.frames import Frames
from ssl_asr.decoding.fusion import Fusion
from ssl_asr.decoding.hypotheses import Hypothesis
from ssl_asr.decoding.language_scorers import language_scorers
from ssl_asr.decoding.search import Search
from ssl_asr.decoding.transducer import transducer_search
from ssl_asr.heads.branched import BranchedConfig, BranchedHead, Memory, zero_output
from ssl_asr.heads.interface import FrameSynchronous, Labels
from ssl_asr.nn.random import dropout
from ssl_asr.text.vocabulary import Vocabulary

_HEARD_ODDS, _UNHEARD_ODDS = 3.0, 0.1  # against the blank: of a label that CTC hears, and of all others together
_VALUES_IN_A_BLOCK = {"cpu": 2**19, "cuda": 2**26}  # on a CPU, a block stays in the cache
_VALUES_KEPT = 2**26  # a batch with more recomputes its blocks in the backward pass


class TransducerConfig(BranchedConfig):
    kind: Literal["transducer"] = "transducer"
    context: int = Field(2, ge=1, le=16)  # labels that the predictor sees
    labels_per_frame: int = Field(4, ge=1, le=64)  # the most that a search emits at one subsampled frame

    def build(self, width: int, vocabulary: Vocabulary) -> "TransducerHead":
        return TransducerHead(self, width, vocabulary)


class TransducerHead(BranchedHead, FrameSynchronous):
    config: TransducerConfig

    def __init__(self, config: TransducerConfig, width: int, vocabulary: Vocabulary) -> None:
        super().__init__(config, width, vocabulary)
        self.embedding = nn.Embedding(len(vocabulary.tokens), config.width)
        self.predictor = nn.Linear(config.context * config.width, config.width)
        self.output = zero_output(config.width, len(vocabulary.tokens))

    def predicted(self, last_labels: Tensor) -> Tensor:
        """[..., context] -> [..., width]"""
        embedded = dropout(self.embedding(last_labels), self.config.dropout * self.training)
        predicted: Tensor = self.predictor(embedded.flatten(-2))
        return predicted

    def heard(self, memory: Memory) -> Tensor:
        """[utterances, frames, width + labels]: each frame, and then what it adds to the joint network's output.

        That favours the labels that CTC hears there. Left to itself, a young transducer spreads each label over so
        many frames that it wins at none.
        """
        labels = self.output.out_features
        onsets = self.onsets(memory.ctc) if memory.ctc else memory.values.new_zeros(*memory.values.shape[:2], labels)
        odds = (_HEARD_ODDS * onsets + _UNHEARD_ODDS / labels).log()
        odds[..., self.blank] = 0
        return torch.cat([memory.values, odds], dim=2)

    def joint(self, heard: Tensor, predicted: Tensor) -> Tensor:
        frames, odds = heard.tensor_split([self.config.width], dim=-1)
        log_probs: Tensor = (self.output((frames + predicted).relu_()) + odds).log_softmax(-1)
        return log_probs

    def own_loss(self, memory: Memory, labels: Labels) -> Tensor:
        from torchaudio.functional import rnnt_loss  # slow to import

        packing, sizes = memory.packing, list(map(len, labels))
        recompute = bool(np.dot(packing.lengths, sizes) * (heard := self.heard(memory)).shape[2] > _VALUES_KEPT)
        lattices = []
        for frames, length, own in zip(heard, packing.lengths, labels, strict=True):
            lattice = self._lattice(frames[:length], packing.send(np.array(own, np.int64)), recompute)
            lattices.append(F.pad(lattice, (0, 0, 0, max(sizes) - len(own), 0, packing.longest - length)))
        # To the loss, the vocabulary is a lattice's two ways on: 0 is the blank, and 1 is always the next label.
        ones = np.ones((len(sizes), max(sizes)))
        numbers = (packing.send(np.array(part, np.int32)) for part in (ones, packing.lengths, sizes))
        total: Tensor = rnnt_loss(torch.stack(lattices), *numbers, blank=0, reduction="sum", fused_log_softmax=False)
        return total

    def _lattice(self, heard: Tensor, labels: Tensor, recompute: bool) -> Tensor:
        """[frames, labels + 1, 2]: at each node, the log-probabilities of the blank and of the next label."""
        context = self.config.context
        predicted = self.predicted(F.pad(labels, (context, 0), value=self.blank).unfold(0, context, 1))
        ways_on = F.pad(labels[:, None], (1, 0, 0, 1), value=self.blank)
        blocks = heard.split(1 + _VALUES_IN_A_BLOCK[heard.device.type] // (len(ways_on) * heard.shape[1]))
        compute = partial(checkpoint, self._ways_on, use_reentrant=False) if recompute else self._ways_on
        return torch.cat([compute(block, predicted, ways_on) for block in blocks])

    def _ways_on(self, frames: Tensor, predicted: Tensor, labels: Tensor) -> Tensor:
        return self.joint(frames[:, None], predicted).gather(2, labels.expand(len(frames), -1, -1))

    def decode(self, frames: Frames, search: Search, fusion: Fusion | None = None) -> list[list[Hypothesis]]:
        return self._search(frames, 0, (), search, fusion)

    @property
    def step(self) -> int:
        return self.config.subsample

    def decode_onward(
        self, frames: Frames, lead: int, before: Sequence[int], search: Search, fusion: Fusion | None
    ) -> Hypothesis:
        return self._search(frames, lead // self.step, before, search, fusion)[0][0]

    def _search(
        self, frames: Frames, skipped: int, before: Sequence[int], search: Search, fusion: Fusion | None
    ) -> list[list[Hypothesis]]:
        memory, context = self.remember(frames), self.config.context
        heard, packing = self.heard(memory)[:, skipped:], memory.packing

        def predict(frame: int, last_labels: Tensor) -> Tensor:
            return self.joint(heard[:, frame, None], self.predicted(last_labels))

        lengths = packing.send(np.array(packing.lengths) - skipped)
        start = packing.send(np.array([*[self.blank] * context, *before][-context:]))
        scorers = language_scorers(fusion, len(lengths), self.blank, packing.device)
        found = transducer_search(predict, scorers, start, lengths, self.blank, self.config.labels_per_frame, search)
        return self.in_encoder_frames(found, [length - skipped * self.step for length in frames.packing.lengths])
