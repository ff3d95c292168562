"""CTC with a GRU decoder under location-aware attention (Chorowski et al. 2015)."""

from typing import Literal

import torch
import torch.nn.functional as F
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor, nn

from ssl_asr.heads.attending import AttendingConfig, AttendingHead
from ssl_asr.heads.branched import zero_output
from ssl_asr.heads.decoder import Decoded, Decoder, Given
from ssl_asr.nn.random import dropout
from ssl_asr.text.vocabulary import Vocabulary


class GruConfig(AttendingConfig):
    kind: Literal["gru"] = "gru"
    attention_width: PositiveInt = 64
    reach: NonNegativeInt = 10  # frames to either side over which attention sees where it was last
    long_memory: bool = False  # the labels so far get a recurrent layer of their own (Lu et al. 2016)

    def build(self, width: int, vocabulary: Vocabulary) -> AttendingHead:
        return AttendingHead(self, width, vocabulary, GruDecoder(self, len(vocabulary.tokens)))


class GruDecoder(Decoder):
    def __init__(self, config: GruConfig, labels: int) -> None:
        super().__init__()
        self.config, width = config, config.width
        self.embedding = nn.Embedding(labels, width)
        self.history = nn.GRU(width, width, batch_first=True) if config.long_memory else None
        self.cell = nn.GRUCell(2 * width, width)
        self.key = nn.Linear(width, config.attention_width)
        self.query = nn.Linear(width, config.attention_width, bias=False)
        # The convolution over the last attention and its projection are both linear, so they are one matrix.
        self.location = nn.Linear(2 * config.reach + 1, config.attention_width, bias=False)
        self.energy = nn.Linear(config.attention_width, 1, bias=False)
        self.mix = nn.Linear(3 * width, width)
        self.output = zero_output(width, labels)

    def keys(self, frames: Tensor) -> list[Tensor]:
        return [self.key(frames)[:, None], frames]

    def forward(self, given: Given, keys: list[Tensor]) -> Decoded:
        beams, reach, rate = given.labels.shape[:2], self.config.reach, self.config.dropout * self.training
        (projected, frames), labels, steps = keys, dropout(self.embedding(given.labels), rate), []
        hidden, context, history, attention = given.state or _start(labels, frames.shape[1])
        if self.history:
            labels = self.history(labels.flatten(0, 1), history.flatten(0, 1)[None].contiguous())[0].unflatten(0, beams)
            history = labels[:, :, -1]
        for label, bias in zip(labels.unbind(2), given.bias.unbind(2), strict=True):
            hidden = self.cell(torch.cat([label, context], 2).flatten(0, 1), hidden.flatten(0, 1)).unflatten(0, beams)
            nearby = F.pad(attention, (reach, reach)).unfold(2, 2 * reach + 1, 1)
            energies = self.energy((self.location(nearby) + projected + self.query(hidden)[:, :, None]).tanh())
            attention = (energies[..., 0] + bias).softmax(2)
            context = attention @ frames
            steps.append((hidden, context, attention))
        hiddens, contexts, attentions = (torch.stack(part, 2) for part in zip(*steps, strict=True))
        mixed = dropout(F.gelu(self.mix(torch.cat([hiddens, contexts, labels], 3))), rate)
        return Decoded(self.output(mixed), attentions.detach(), (hidden, context, history, attention))


def _start(labels: Tensor, frames: int) -> tuple[Tensor, ...]:
    zeros = torch.zeros_like(labels[:, :, 0])
    return zeros, zeros, zeros, F.pad(torch.ones_like(zeros[..., :1]), (0, frames - 1))
