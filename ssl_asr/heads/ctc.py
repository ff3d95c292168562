"""Connectionist temporal classification (Graves et al. 2006)."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain
from typing import Literal

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ssl_asr.config.settings import Settings, Share
from ssl_asr.core.frames import Frames
from ssl_asr.core.task import Loss
from ssl_asr.decoding.beam import beam_search
from ssl_asr.decoding.ctc import aligned, best_paths
from ssl_asr.decoding.ctc_prefix import CtcPrefixScorer
from ssl_asr.decoding.fusion import Fusion
from ssl_asr.decoding.hypotheses import Candidate, Hypothesis
from ssl_asr.decoding.language_scorers import language_scorers
from ssl_asr.decoding.lattice import best_prefixes
from ssl_asr.decoding.search import Search
from ssl_asr.heads.interface import FrameSynchronous, Labels
from ssl_asr.nn.kernels import Linear
from ssl_asr.nn.random import dropout
from ssl_asr.text.alphabet import Alphabet
from ssl_asr.text.vocabulary import Vocabulary

_NGRAM_BEAM = 32


class CtcConfig(Settings):
    kind: Literal["ctc"] = "ctc"
    dropout: Share = 0.0

    def build(self, width: int, vocabulary: Vocabulary) -> "CtcHead":
        return CtcHead(self, width, vocabulary)


class CtcHead(FrameSynchronous):
    labels_last = True

    def __init__(self, config: CtcConfig, width: int, vocabulary: Vocabulary) -> None:
        super().__init__()
        self.config = config
        self.vocabulary, self.blank = vocabulary, vocabulary.blank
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

    def decode(self, frames: Frames, search: Search, fusion: Fusion | None = None) -> list[list[Hypothesis]]:
        log_probs, blank = self.log_probs(frames), self.blank
        if search.width == 1 and fusion is None:
            return [[best] for best in best_paths(log_probs.values, frames.packing.lengths, blank)]
        if fusion is None or fusion.neural is None:
            return self.prefixes(log_probs, search.width, search.nbest, fusion)
        # A network is worth running only on whole batches, and so label by label.
        lengths = frames.packing.send(np.array(frames.packing.lengths))
        scorers = language_scorers(fusion, len(lengths), blank, lengths.device)
        found = beam_search([(1.0, CtcPrefixScorer(log_probs, blank)), *scorers], lengths, blank, search)
        return self.timed(log_probs, found)

    def decode_onward(
        self, frames: Frames, lead: int, before: Sequence[int], search: Search, fusion: Fusion | None
    ) -> Hypothesis:
        return self.decode(Frames.join([frames.values[lead:]], frames.stride), search, fusion)[0][0]

    def beam_for(self, fusion: Fusion | None) -> int:
        return super().beam_for(fusion) if fusion and fusion.neural else _NGRAM_BEAM

    def prefixes(self, log_probs: Frames, beam: int, nbest: int, fusion: Fusion | None) -> list[list[Hypothesis]]:
        """Under the fusion's automaton alone."""
        automaton = (fusion or Fusion.of(Alphabet(vocabulary=self.vocabulary))).automaton
        search = partial(best_prefixes, blank=self.blank, beam=beam, nbest=nbest, automaton=automaton)
        with ThreadPoolExecutor(torch.get_num_threads()) as threads:
            return list(threads.map(search, log_probs.values.cpu().split(log_probs.packing.lengths)))

    def timed(self, log_probs: Frames, found: Sequence[Sequence[Candidate]]) -> list[list[Hypothesis]]:
        each = zip(log_probs.values.cpu().split(log_probs.packing.lengths), found, strict=True)
        return [[aligned(scores, one, self.blank) for one in best] for scores, best in each]
