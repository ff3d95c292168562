"""The encoder of wav2vec2, HuBERT and their variants."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self

import torch
from pydantic import Field, PositiveFloat, PositiveInt, model_validator
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from ssl_asr.config.settings import Settings
from ssl_asr.core.frames import Frames
from ssl_asr.encoders.context import DropoutConfig, PositionConvolution, TransformerBlock
from ssl_asr.encoders.front_ends import FrontEndConfig, WaveformConfig
from ssl_asr.nn.kernels import Linear, StridedConvolution
from ssl_asr.nn.random import dropout

_NO_DROPOUT = DropoutConfig()


class EncoderConfig(Settings):
    """The architecture. The defaults are wav2vec2 BASE."""

    family: Literal["wav2vec2", "hubert"] = "wav2vec2"  # the class that it is exported as
    front_end: FrontEndConfig = WaveformConfig()
    feature_norm: bool = True
    width: PositiveInt = 768
    layers: int = Field(12, gt=0, le=256)
    heads: PositiveInt = 12
    feed_forward: PositiveInt = 3072
    pre_norm: bool = False
    position_kernel: PositiveInt = 128
    position_groups: PositiveInt = 16
    norm_eps: PositiveFloat = 1e-5

    @model_validator(mode="after")
    def _width_divides(self) -> Self:
        if self.width % self.heads or self.width % self.position_groups:
            raise ValueError("width must be a multiple of heads and of position_groups")
        return self

    def build(self) -> "Encoder":
        """An encoder with random weights."""
        encoder = Encoder(self)
        encoder.initialise()
        return encoder


@dataclass(frozen=True)
class Encoded:
    output: Frames
    features: Tensor  # the front end's, normalised and never masked
    hidden_states: list[Tensor]  # the input of the first block, then each block's output


class Encoder(nn.Module):
    """`encoder(encoder.front_end(waveforms))`: two calls, so that frozen features can be cached."""

    def __init__(self, config: EncoderConfig) -> None:
        super().__init__()
        self.config = config
        self.geometry = config.front_end.geometry
        self.dropout = _NO_DROPOUT
        self.recompute_blocks = False
        self.run_dropped_blocks = False  # where processes hold shards of a block, and all must call it together
        features, width, eps = config.front_end.width, config.width, config.norm_eps
        self.front_end = config.front_end.build()
        self.feature_norm = nn.LayerNorm(features, eps) if config.feature_norm else nn.Identity()
        self.projection = Linear(features, width)
        self.mask_embedding = nn.Parameter(torch.zeros(width))
        self.position = PositionConvolution(width, config.position_kernel, config.position_groups)
        self.norm = nn.LayerNorm(width, eps)  # after pre-norm blocks, or before post-norm ones
        shape = width, config.heads, config.feed_forward, config.pre_norm, eps
        self.blocks = nn.ModuleList(blocks := [TransformerBlock(*shape) for _ in range(config.layers)])
        blocks[-1].qkv.repays_precision = True  # its errors go into an exponent, and then straight to the output

    def forward(self, features: Frames, time_mask: Tensor | None = None, channel_mask: Tensor | None = None) -> Encoded:
        """`time_mask` is [rows] and `channel_mask` is [utterances, width]; true hides."""
        rates, packing = self.dropout if self.training else _NO_DROPOUT, features.packing
        normalised = self.feature_norm(features.values)
        x = dropout(self.projection(normalised), rates.input)
        if time_mask is not None:
            x = torch.where(time_mask[:, None], self.mask_embedding.to(x.dtype), x)
        if channel_mask is not None:
            x = x.masked_fill(channel_mask[packing.owner], 0.0)
        x = x + self.position(x, packing)
        states = [x := dropout(x if self.config.pre_norm else self.norm(x), rates.hidden)]
        for block in self.blocks:
            if rates.layer and torch.rand(()) < rates.layer:
                x = x + 0 * block(x, packing, rates) if self.run_dropped_blocks else x
            elif self.recompute_blocks and self.training:
                x = checkpoint(block, x, packing, rates, use_reentrant=False)
            else:
                x = block(x, packing, rates)
            states.append(x)
        return Encoded(features.with_values(self.read_out(x)), normalised, states)

    def encode(self, waveforms: Sequence[Tensor]) -> Encoded:
        encoded: Encoded = self(self.front_end(waveforms))
        return encoded

    def read_out(self, state: Tensor) -> Tensor:
        """The encoder's output, if the block that gave `state` were its last."""
        return self.norm(state) if self.config.pre_norm else state

    def keep_lower_layers(self, count: int) -> None:
        self.config = self.config.changed(layers=count)
        self.blocks = self.blocks[:count]

    def freeze_lower_layers(self, count: int) -> None:
        """Those blocks and everything below them, so that the backward pass ends there."""
        below = self.front_end, self.feature_norm, self.projection, self.position, self.mask_embedding
        for part in (*below, *self.blocks[:count], *([] if self.config.pre_norm else [self.norm])):
            part.requires_grad_(False)

    @torch.no_grad()
    def initialise(self) -> None:
        """The distributions of the original wav2vec 2.0."""
        for module in self.front_end.modules():
            if isinstance(module, StridedConvolution):
                nn.init.kaiming_normal_(module.weight)
        for module in self.blocks.modules():
            if isinstance(module, nn.Linear):
                module.weight.normal_(std=0.02)
                module.bias.zero_()
        self.mask_embedding.uniform_()
        self.position.direction.normal_(std=2 / (self.config.position_kernel * self.config.width) ** 0.5)
        self.position.gain.copy_(self.position.direction.square().sum((0, 1)).sqrt())
