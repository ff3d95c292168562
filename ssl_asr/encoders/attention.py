"""Self-attention, and the ways in which it can know the distance between two frames."""

import math
from typing import Annotated, Literal

import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeInt, PositiveInt
from torch import Tensor, nn

from ssl_asr.config.settings import Settings
from ssl_asr.encoders.context import Context, Shape
from ssl_asr.nn.attention import DistanceBias, biased_attention, chunked_attention
from ssl_asr.nn.kernels import Linear, UsesKernels


class PlainConfig(Settings):
    kind: Literal["plain"] = "plain"

    def build(self, shape: Shape) -> "Attention":
        return Attention(shape)


class Attention(UsesKernels):
    """Up to the heads' outputs, side by side. The block projects those."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.heads, self.head_width = shape.heads, shape.width // shape.heads
        self.qkv = Linear(shape.width, 3 * shape.width)

    def forward(self, x: Tensor, context: Context) -> Tensor:
        return self._attend(self._project(x, context), None, context)

    def weights(self, x: Tensor, context: Context) -> Tensor:
        """[queries, keys] of one utterance: the mean over the heads, without any bias for distance."""
        query, key, _ = self._project(x, context).float().permute(1, 2, 0, 3)
        return F.softmax(query @ key.mT / self.head_width**0.5, dim=-1).mean(0)

    def _attend(self, qkv: Tensor, bias: DistanceBias | None, context: Context) -> Tensor:
        if context.chunks:
            return chunked_attention(qkv, bias, context.chunks, context.rates.attention)
        if bias:
            return biased_attention(qkv, bias, context.packing, context.rates.attention)
        return self.kernels.self_attention(qkv, context.packing, context.rates.attention)

    def _project(self, x: Tensor, context: Context) -> Tensor:
        """[rows, 3, heads, head width]"""
        qkv: Tensor = self.qkv(x).unflatten(1, (3, self.heads, -1))
        return qkv


def angles_at(places: Tensor, width: int, base: float) -> Tensor:
    """[places, width / 2]"""
    return places[:, None] * base ** -(torch.arange(0, width, 2, device=places.device) / width)


class RotaryConfig(Settings):
    """Su et al. 2021. It is the one kind that keeps the fused attention kernels."""

    kind: Literal["rotary"] = "rotary"
    base: PositiveInt = 10_000
    of_inputs: bool = False  # wav2vec2-Conformer turns what queries and keys are projected from

    def build(self, shape: Shape) -> Attention:
        return RotaryAttention(shape, self)


class RotaryAttention(Attention):
    def __init__(self, shape: Shape, config: RotaryConfig) -> None:
        super().__init__(shape)
        self.config = config

    def _project(self, x: Tensor, context: Context) -> Tensor:
        if self.config.of_inputs:
            turned = self._turn(x.unflatten(1, (1, self.heads, -1)), context).flatten(1)
            both = super()._project(torch.cat([turned, x]), context)
            return torch.cat([both[: x.shape[0], :2], both[x.shape[0] :, 2:]], dim=1)
        queries_and_keys, values = super()._project(x, context).split_with_sizes([2, 1], dim=1)
        return torch.cat([self._turn(queries_and_keys, context), values], dim=1)

    def _turn(self, values: Tensor, context: Context) -> Tensor:
        places = context.chunks.places if context.chunks else context.packing.place
        angles = angles_at(places, self.head_width, self.config.base)[:, None, None]
        cos, sin, (first, second) = angles.cos().float(), angles.sin().float(), values.chunk(2, dim=-1)
        return torch.cat([first * cos - second * sin, second * cos + first * sin], dim=-1).to(values.dtype)


def _distances(context: Context) -> Tensor:
    """[queries, keys]: how far each key lies after each query."""
    size, left = (context.chunks.size, context.chunks.left) if context.chunks else (context.packing.longest, 0)
    places = torch.arange(-left, size, device=context.packing.device)
    return places - places[left:, None]


class SinusoidConfig(Settings):
    """Transformer-XL's relative positions (Dai et al. 2019), as in the original Conformer."""

    kind: Literal["sinusoid"] = "sinusoid"

    def build(self, shape: Shape) -> Attention:
        return SinusoidAttention(shape)


class SinusoidAttention(Attention):
    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.project_distance = Linear(shape.width, shape.width, bias=False)
        self.content_bias = nn.Parameter(torch.zeros(self.heads, self.head_width))
        self.distance_bias = nn.Parameter(torch.zeros(self.heads, self.head_width))

    def forward(self, x: Tensor, context: Context) -> Tensor:
        distances, (query, key, value) = _distances(context), self._project(x, context).unbind(1)
        farthest = distances.shape[1] - 1
        angles = angles_at(torch.arange(farthest, -farthest - 1, -1, device=x.device), x.shape[1], 10_000)
        waves = torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(1).to(x.dtype)
        encoded = self.project_distance(waves).unflatten(1, (self.heads, -1)) / self.head_width**0.5
        bias = DistanceBias(query + self.distance_bias, encoded, distances + farthest)
        qkv = torch.stack([(query + self.content_bias).to(key.dtype), key, value], dim=1)
        return self._attend(qkv, bias, context)


class ClippedConfig(Settings):
    """A learned key for each distance up to a limit (Shaw et al. 2018), as in w2v-BERT 2.0."""

    kind: Literal["clipped"] = "clipped"
    before: NonNegativeInt = 64
    after: NonNegativeInt = 8

    def build(self, shape: Shape) -> Attention:
        return ClippedAttention(shape, self)


class ClippedAttention(Attention):
    def __init__(self, shape: Shape, config: ClippedConfig) -> None:
        super().__init__(shape)
        self.config = config
        self.distance_keys = nn.Parameter(0.02 * torch.randn(config.before + 1 + config.after, self.head_width))

    def forward(self, x: Tensor, context: Context) -> Tensor:
        qkv, before = self._project(x, context), self.config.before
        keys = self.distance_keys[:, None].expand(-1, self.heads, -1) / self.head_width**0.5
        bias = DistanceBias(qkv[:, 0], keys, _distances(context).clamp(-before, self.config.after) + before)
        return self._attend(qkv, bias, context)


class GatedConfig(Settings):
    """WavLM's: a learned bias for each bucket of distances, times a gate from the querying frame."""

    kind: Literal["gated"] = "gated"
    buckets: int = Field(320, ge=4)
    farthest: int = Field(800, ge=2)

    def build(self, shape: Shape) -> Attention:
        return GatedAttention(shape, self)


class GatedAttention(Attention):
    def __init__(self, shape: Shape, config: GatedConfig) -> None:
        super().__init__(shape)
        self.config = config
        self.gates = nn.Linear(self.head_width, 8)
        self.gate_scale = nn.Parameter(torch.ones(1, self.heads, 1, 1))

    def forward(self, x: Tensor, context: Context) -> Tensor:
        assert context.bucket_bias is not None
        gates = F.sigmoid(self.gates(x.unflatten(1, (self.heads, -1))).unflatten(2, (2, 4)).sum(-1))
        gate = gates[..., :1] * (gates[..., 1:] * self.gate_scale.view(-1, 1) - 1) + 2
        bias = DistanceBias(gate, context.bucket_bias[..., None], self._buckets(_distances(context)))
        return self._attend(self._project(x, context), bias, context)

    def _buckets(self, distances: Tensor) -> Tensor:
        """Each direction has half: first one for each distance, then ever wider ones."""
        half, lengths = self.config.buckets // 2, distances.abs()
        exact = half // 2
        beyond = (lengths.clamp(min=exact) / exact).log() / math.log(self.config.farthest / exact) * (half - exact)
        wide = (exact + beyond).long().clamp(max=half - 1)
        return torch.where(lengths < exact, lengths, wide) + half * (distances > 0)


AttentionConfig = Annotated[
    PlainConfig | RotaryConfig | SinusoidConfig | ClippedConfig | GatedConfig, Field(discriminator="kind")
]
