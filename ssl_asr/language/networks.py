"""Neural language models over a model's labels. The blank stands for the start and the end of a sentence."""

from abc import ABC, abstractmethod
from typing import Annotated, Literal, Self

import torch
import torch.nn.functional as F
from pydantic import Field, model_validator
from torch import Tensor, nn

from ssl_asr.config.settings import Settings, Share
from ssl_asr.encoders.attention import angles_at
from ssl_asr.nn.random import dropout

Memory = tuple[Tensor, ...]  # each [rows, ...]
_HEAD_WIDTH = 32


class Network(nn.Module, ABC):
    @abstractmethod
    def forward(self, labels: Tensor) -> Tensor:
        """[rows, length] -> [rows, length, labels]: the logits of what follows each."""

    @abstractmethod
    def empty_memory(self, rows: int) -> Memory: ...

    @abstractmethod
    def step(self, labels: Tensor, memory: Memory, moving: Tensor) -> tuple[Tensor, Memory]:
        """`forward` for one more label in each row. Rows that are not `moving` forget it. `memory` is used up."""


class _Sizes(Settings):
    width: int = Field(256, gt=0, le=8192)
    layers: int = Field(2, gt=0, le=64)
    context: int = Field(64, ge=2, le=4096)  # labels that a Transformer sees. Both kinds train on twice as many
    dropout: Share = 0.0


class RnnConfig(_Sizes):
    kind: Literal["rnn"] = "rnn"

    def build(self, labels: int) -> Network:
        return _Rnn(self, labels)


class TransformerConfig(_Sizes):
    kind: Literal["transformer"] = "transformer"

    @model_validator(mode="after")
    def _width_divides(self) -> Self:
        if self.width % _HEAD_WIDTH:
            raise ValueError(f"width must be a multiple of {_HEAD_WIDTH}")
        return self

    def build(self, labels: int) -> Network:
        return _Transformer(self, labels)


NetworkConfig = Annotated[TransformerConfig | RnnConfig, Field(discriminator="kind")]


class _Rnn(Network):
    def __init__(self, config: RnnConfig, labels: int) -> None:
        super().__init__()
        self.config = config
        self.embedding = nn.Embedding(labels, config.width)
        self.layers = nn.ModuleList(nn.LSTM(config.width, config.width, batch_first=True) for _ in range(config.layers))
        self.norm = nn.LayerNorm(config.width)
        self.output = nn.Linear(config.width, labels)

    def _run(self, labels: Tensor, memory: Memory) -> tuple[Tensor, Memory]:
        x, after = self.embedding(labels), []
        for layer, hidden, cell in zip(self.layers, memory[::2], memory[1::2], strict=True):
            read, state = layer(x, (hidden[None], cell[None]))
            x = x + dropout(read, self.config.dropout * self.training)
            after += [part[0] for part in state]
        return self.output(self.norm(x)), tuple(after)

    def forward(self, labels: Tensor) -> Tensor:
        return self._run(labels, self.empty_memory(len(labels)))[0]

    def empty_memory(self, rows: int) -> Memory:
        return (self.norm.weight.new_zeros(rows, self.config.width),) * (2 * self.config.layers)

    def step(self, labels: Tensor, memory: Memory, moving: Tensor) -> tuple[Tensor, Memory]:
        logits, after = self._run(labels[:, None], memory)
        return logits[:, 0], tuple(new.where(moving[:, None], old) for new, old in zip(after, memory, strict=True))


class _Layer(nn.Module):
    def __init__(self, config: TransformerConfig) -> None:
        super().__init__()
        self.config, width = config, config.width
        self.qkv = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.output = nn.Linear(width, width)
        expand, contract = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.feed_forward = nn.Sequential(nn.LayerNorm(width), expand, nn.ReLU(), contract)

    def forward(self, x: Tensor, places: Tensor, visible: Tensor, cache: Tensor | None = None) -> Tensor:
        """`x` is [rows, length, width]. A cache, for a length of one, is a ring: [rows, 2, heads, context, 32]."""
        rate, qkv = self.config.dropout * self.training, self.qkv(x).unflatten(2, (3, -1, _HEAD_WIDTH))
        (query, key), value = _rotated(qkv[:, :, :2], places).unbind(2), qkv[:, :, 2]
        if cache is not None:
            rows = torch.arange(len(x), device=x.device)
            cache[rows, :, :, places[:, 0] % self.config.context] = torch.cat([key, value], dim=1)
        key, value = (key.transpose(1, 2), value.transpose(1, 2)) if cache is None else cache.unbind(1)
        attended = F.scaled_dot_product_attention(query.transpose(1, 2), key, value, visible)
        x = x + dropout(self.output(attended.transpose(1, 2).flatten(2)), rate)
        return x + dropout(self.feed_forward(x), rate)


def _rotated(x: Tensor, places: Tensor) -> Tensor:
    """Rotary positions (Su et al. 2021), for [rows, length, 2, heads, head width]."""
    angles = angles_at(places.flatten(), _HEAD_WIDTH, 1000).view(*places.shape, 1, 1, -1)
    (first, second), cos, sin = x.chunk(2, -1), angles.cos().to(x.dtype), angles.sin().to(x.dtype)
    return torch.cat([first * cos - second * sin, first * sin + second * cos], dim=-1)


class _Transformer(Network):
    """Its attention has a sliding window, in training too, so that a sentence may have any length."""

    def __init__(self, config: TransformerConfig, labels: int) -> None:
        super().__init__()
        self.config = config
        self.embedding = nn.Embedding(labels, config.width)
        self.layers = nn.ModuleList(_Layer(config) for _ in range(config.layers))
        self.norm = nn.LayerNorm(config.width)
        self.output = nn.Linear(config.width, labels)

    def forward(self, labels: Tensor) -> Tensor:
        x, places = self.embedding(labels), torch.arange(labels.shape[1], device=labels.device)[None]
        visible = (places <= places.T) & (places > places.T - self.config.context)
        for layer in self.layers:
            x = layer(x, places, visible)
        logits: Tensor = self.output(self.norm(x))
        return logits

    def empty_memory(self, rows: int) -> Memory:
        shape = rows, 2, self.config.width // _HEAD_WIDTH, self.config.context, _HEAD_WIDTH
        zeros = self.norm.weight.new_zeros
        return zeros(rows, 1, dtype=torch.long), *(zeros(shape) for _ in self.layers)

    def step(self, labels: Tensor, memory: Memory, moving: Tensor) -> tuple[Tensor, Memory]:
        (places, *caches), x = memory, self.embedding(labels[:, None])
        visible = (torch.arange(self.config.context, device=x.device) <= places)[:, None, None]
        for layer, cache in zip(self.layers, caches, strict=True):
            x = layer(x, places, visible, cache)
        return self.output(self.norm(x))[:, 0], (places + moving[:, None], *caches)
