"""How well frozen features spell: the CER of a linear CTC head on a few transcribed minutes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from rapidfuzz.distance import Levenshtein
from torch import Tensor

from ssl_asr.checkpoints.weights import assemble
from ssl_asr.core.frames import Frames
from ssl_asr.core.task import Batch
from ssl_asr.decoding.search import Search
from ssl_asr.models.features import Features
from ssl_asr.models.model import ModelConfig
from ssl_asr.nn.device import Precision, kernels_for
from ssl_asr.nn.kernels import use_kernels
from ssl_asr.text.vocabulary import Speller, Vocabulary
from ssl_asr.training.head_fit import Pair, fit_linear_head, frozen_features, useful_depths

_FOLDS = 2
_STEPS = 60


@dataclass(frozen=True)
class Probe:
    model: ModelConfig
    batches: Sequence[Batch]
    vocabulary: Vocabulary
    spell: Speller
    precision: Precision
    device: torch.device

    def __call__(self, weights: Mapping[str, Tensor]) -> dict[str, float]:
        """At the best of several depths, since pretraining moves the best one about."""
        encoder = assemble(self.model, weights, Path()).encoder.to(self.device)  # the one in training may be sharded
        use_kernels(encoder, kernels_for(self.precision, self.device, encoder.config.width, weights_are_final=True))
        depths = useful_depths(encoder.config.layers)
        pairs = frozen_features(Features(encoder), self.batches, depths, self.spell, self.precision)
        cer, depth = min((self._cer(pairs[depth]), depth) for depth in depths)
        return {"probe_cer": cer, "probe_layer": depth}

    def _cer(self, pairs: list[Pair]) -> float:
        """Each utterance is spelled by a head that was fitted to others."""
        errors = 0
        for fold in range(_FOLDS):
            others = [pair for number, pair in enumerate(pairs) if number % _FOLDS != fold]
            head, held_out = fit_linear_head(others, self.vocabulary, _STEPS), pairs[fold::_FOLDS]
            with torch.no_grad():
                heard = head.decode(Frames.join([pair.frames for pair in held_out], stride=0), Search())
            spelled = (best.labels for best, *_ in heard)
            errors += sum(map(Levenshtein.distance, (pair.labels for pair in held_out), spelled))
        return 100 * errors / sum(len(pair.labels) for pair in pairs)
