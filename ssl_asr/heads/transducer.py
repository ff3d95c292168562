"""The RNN transducer (Graves 2012), with a predictor that sees only the last labels (Ghodsi et al. 2020)."""

from typing import Literal

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from ssl_asr.core.frames import Frames
from ssl_asr.decoding.hypotheses import Hypothesis
from ssl_asr.decoding.search import Search
from ssl_asr.decoding.transducer import transducer_search
from ssl_asr.heads.branched import BranchedConfig, BranchedHead, Memory, zero_output
from ssl_asr.heads.interface import Labels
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


class TransducerHead(BranchedHead):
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
        breadth = self.config.width + self.output.out_features
        recompute = np.dot(packing.lengths, sizes) * breadth > _VALUES_KEPT
        lattices = []
        for frames, length, own in zip(self.heard(memory), packing.lengths, labels, strict=True):
            padded = packing.send(np.array([self.blank] * self.config.context + [*own, self.blank]))
            predicted = self.predicted(padded[:-1].unfold(0, self.config.context, 1))
            ways_on = F.pad(padded[self.config.context :, None], (1, 0), value=self.blank)
            blocks = frames[:length].split(
                1 + _VALUES_IN_A_BLOCK.get(frames.device.type, 0) // (len(ways_on) * breadth)
            )
            parts = (
                checkpoint(self._ways_on, block, predicted, ways_on, use_reentrant=False)
                if recompute
                else self._ways_on(block, predicted, ways_on)
                for block in blocks
            )
            lattices.append(
                F.pad(torch.cat(list(parts)), (0, 0, 0, max(sizes) - len(own), 0, packing.longest - length))
            )
        # The lattice has two ways on from each node, whatever the vocabulary: the blank, and the next label.
        numbers = (
            packing.send(np.array(x, np.int32)) for x in (np.ones((len(sizes), max(sizes))), packing.lengths, sizes)
        )
        total: Tensor = rnnt_loss(torch.stack(lattices), *numbers, blank=0, reduction="sum", fused_log_softmax=False)
        return total

    def _ways_on(self, frames: Tensor, predicted: Tensor, labels: Tensor) -> Tensor:
        """[frames, labels so far, 2]"""
        return self.joint(frames[:, None], predicted).gather(2, labels.expand(len(frames), -1, -1))

    def decode(self, frames: Frames, search: Search) -> list[list[Hypothesis]]:
        memory = self.remember(frames)
        heard, packing = self.heard(memory), memory.packing

        def predict(frame: int, last_labels: Tensor) -> Tensor:
            return self.joint(heard[:, frame, None], self.predicted(last_labels))

        start, lengths = (
            packing.send(np.array(part)) for part in ([self.blank] * self.config.context, packing.lengths)
        )
        found = transducer_search(predict, start, lengths, self.blank, self.config.labels_per_frame, search)
        return self.in_encoder_frames(found, frames)
