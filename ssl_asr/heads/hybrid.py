"""CTC with a Transformer decoder."""

from typing import Literal, Self

import torch
import torch.nn.functional as F
from pydantic import Field, PositiveInt, model_validator
from torch import Tensor, nn

from ssl_asr.heads.attending import AttendingConfig, AttendingHead
from ssl_asr.heads.branched import zero_output
from ssl_asr.heads.decoder import Decoded, Decoder, Given, waves
from ssl_asr.nn.random import dropout
from ssl_asr.text.vocabulary import Vocabulary


class HybridConfig(AttendingConfig):
    kind: Literal["hybrid"] = "hybrid"
    layers: int = Field(2, gt=0, le=64)
    heads: PositiveInt = 4
    feed_forward: PositiveInt = 1024

    @model_validator(mode="after")
    def _width_divides(self) -> Self:
        if self.width % self.heads:
            raise ValueError("width must be a multiple of heads")
        return self

    def build(self, width: int, vocabulary: Vocabulary) -> AttendingHead:
        return AttendingHead(self, width, vocabulary, TransformerDecoder(self, len(vocabulary.tokens)))


class _Layer(nn.Module):
    def __init__(self, config: HybridConfig) -> None:
        super().__init__()
        self.config, width = config, config.width
        self.own_qkv = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.own_output = nn.Linear(width, width)
        self.query = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width))
        self.key_value = nn.Linear(width, 2 * width)
        self.output = nn.Linear(width, width)
        expand, contract = nn.Linear(width, config.feed_forward), nn.Linear(config.feed_forward, width)
        self.feed_forward = nn.Sequential(nn.LayerNorm(width), expand, nn.ReLU(), contract)

    def keys(self, frames: Tensor) -> Tensor:
        """[2, utterances, heads, frames, head width]"""
        both: Tensor = self.key_value(frames).unflatten(2, (2, self.config.heads, -1))
        return both.permute(2, 0, 3, 1, 4).contiguous()

    def forward(self, x: Tensor, keys: Tensor, bias: Tensor, past: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
        """`x` is [utterances, beam, labels, width]. Also returns the attention, and the `past` of the next call."""
        heads, rate = self.config.heads, self.config.dropout * self.training
        qkv = self.own_qkv(x).unflatten(3, (3, heads, -1)).permute(0, 1, 3, 4, 2, 5)
        present = qkv[:, :, 1:] if past is None else torch.cat([past, qkv[:, :, 1:]], dim=4)
        query, (key, value) = qkv[:, :, 0].flatten(0, 1), present.flatten(0, 1).unbind(1)
        attended = F.scaled_dot_product_attention(query, key, value, is_causal=past is None)
        x = x + dropout(self.own_output(attended.transpose(1, 2).reshape(x.shape)), rate)

        # A whole beam queries together, so an utterance's keys are never copied.
        query = self.query(x).flatten(1, 2).unflatten(2, (heads, -1)).transpose(1, 2)
        scores = (query * query.shape[-1] ** -0.5 @ keys[0].mT).unflatten(2, x.shape[1:3])
        attention = (scores + bias).softmax(-1)  # [utterances, heads, beam, labels, frames]
        x = x + dropout(self.output((attention.flatten(2, 3) @ keys[1]).transpose(1, 2).reshape(x.shape)), rate)
        return x + dropout(self.feed_forward(x), rate), attention, present


class TransformerDecoder(Decoder):
    def __init__(self, config: HybridConfig, labels: int) -> None:
        super().__init__()
        self.config = config
        self.embedding = nn.Embedding(labels, config.width)
        self.layers = nn.ModuleList(_Layer(config) for _ in range(config.layers))
        self.norm = nn.LayerNorm(config.width)
        self.output = zero_output(config.width, labels)

    def keys(self, frames: Tensor) -> list[Tensor]:
        return [layer.keys(frames) for layer in self.layers if isinstance(layer, _Layer)]

    def forward(self, given: Given, keys: list[Tensor]) -> Decoded:
        x, present = self.embedding(given.labels), []
        x = dropout(x + waves(given.first, x.shape[2], x), self.config.dropout * self.training)
        # The first head keeps to the bias, and the last looks about.
        bias = given.bias[:, None] * torch.logspace(0, -2, self.config.heads, base=2, device=x.device).view(-1, 1, 1, 1)
        for number, layer in enumerate(self.layers):
            x, attention, cache = layer(x, keys[number], bias, given.state[number] if given.state else None)
            present.append(cache)
        return Decoded(self.output(self.norm(x)), attention.detach().mean(1), tuple(present))
