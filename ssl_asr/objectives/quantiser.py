"""wav2vec 2.0's product quantiser."""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import PositiveInt
from torch import Tensor, nn

from ssl_asr.config.settings import Settings
from ssl_asr.nn.random import host_generator
from ssl_asr.objectives.interface import perplexity


class QuantiserConfig(Settings):
    groups: PositiveInt = 2
    codes: PositiveInt = 320  # in each group
    code_width: PositiveInt = 128


class Quantised(NamedTuple):
    vectors: Tensor  # [rows, groups * code width]
    codes: Tensor  # [rows, groups]
    perplexity: Tensor  # the effective number of codes in use, summed over the groups


def gumbel_noise(like: Tensor) -> Tensor:
    if like.is_cpu:  # several times faster than torch's generator
        uniform = torch.from_numpy(host_generator().random(like.shape, np.float32))
    else:
        uniform = torch.rand_like(like)
    return uniform.clamp_(min=1e-10).log_().neg_().log_().neg_()


class GumbelQuantiser(nn.Module):
    def __init__(self, config: QuantiserConfig, inputs: int) -> None:
        super().__init__()
        self.config = config
        self.scores = nn.Linear(inputs, config.groups * config.codes)
        self.codebook = nn.Parameter(torch.empty(1, config.groups * config.codes, config.code_width).uniform_())
        # Large, so that the features and not the noise pick the first codes: 1 for wav2vec2's 512 inputs.
        nn.init.normal_(self.scores.weight, std=(512 / inputs) ** 0.5)
        nn.init.zeros_(self.scores.bias)

    def forward(self, features: Tensor, temperature: float) -> Quantised:
        groups, size = self.config.groups, self.config.codes
        logits = self.scores(features).float().unflatten(1, (groups, size))
        if self.training:
            soft = _softmax((logits + gumbel_noise(logits)) / temperature)
            codes = soft.max(-1).indices
            choice = (soft - soft.detach()).scatter_add(-1, codes[..., None], soft.new_ones(*codes.shape, 1))
            usage = _softmax(logits).mean(0)
        else:
            codes = logits.argmax(-1)
            choice = F.one_hot(codes, size).float()
            usage = choice.mean(0)
        vectors = torch.einsum("rgc,gcw->rgw", choice, self.codebook.view(groups, size, -1)).flatten(1)
        return Quantised(vectors, codes, perplexity(usage).sum())


def _softmax(logits: Tensor) -> Tensor:
    # Probabilities below e^-30 change nothing, but a CPU crawls through the denormal numbers that they lead to.
    return logits.clamp(min=logits.detach().amax(-1, keepdim=True) - 30).softmax(-1)
