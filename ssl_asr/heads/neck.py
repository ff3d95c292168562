"""Between a frozen encoder and the head: a learned weighted sum of all its layers, and a small network over that."""

from typing import Literal, Self

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field, PositiveInt, model_validator
from torch import Tensor, nn

from ssl_asr.config.settings import Settings, Share
from ssl_asr.core.frames import Frames
from ssl_asr.encoders.attention import RotaryConfig
from ssl_asr.encoders.conformer import ConformerConfig
from ssl_asr.encoders.context import Context, DropoutConfig, Shape
from ssl_asr.encoders.encoder import Encoded, EncoderConfig
from ssl_asr.encoders.transformer import TransformerConfig
from ssl_asr.heads.branched import zero_output
from ssl_asr.nn.random import dropout

_BLOCKS: dict[str, TransformerConfig | ConformerConfig] = {
    "transformer": TransformerConfig(pre_norm=True),
    "conformer": ConformerConfig(kernel=15),
}


class NeckConfig(Settings):
    kind: Literal["none", "transformer", "conformer", "lstm"] = "none"
    width: PositiveInt = 256
    layers: int = Field(2, ge=0, le=64)
    heads: PositiveInt = 4
    dropout: Share = 0.1

    @model_validator(mode="after")
    def _width_divides(self) -> Self:
        if self.width % (2 * self.heads):
            raise ValueError("width must be a multiple of twice the heads")
        return self

    def build(self, encoder: EncoderConfig) -> "Neck | None":
        return None if self.kind == "none" else Neck(self, encoder)


def all_layers(encoded: Encoded) -> Frames:
    """[rows, layers + 1, width], each normalised, since some layers are far louder than others."""
    states = torch.stack(encoded.hidden_states, dim=1)
    return encoded.output.with_values(F.layer_norm(states, states.shape[2:]))


def scores_favouring(depth: int, layers: int) -> Tensor:
    """Where a neck's `layer_scores` start: with most of the weight on one layer."""
    return 0.4 * (torch.arange(layers + 1) == depth)


def weighted_sum(layers: Frames, scores: Tensor) -> Tensor:
    # At the rate of the matrices, scores would take thousands of updates to tell the layers apart.
    return (layers.values * (10 * scores).softmax(0).to(layers.values)[:, None]).sum(1).float()


class _LstmBlock(nn.Module):
    """Two one-way LSTMs over padded batches. On a CPU, torch's packed sequences take a far slower path."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.forwards, self.backwards = (nn.LSTM(width, width // 2, batch_first=True) for _ in range(2))

    def forward(self, x: Tensor, context: Context) -> Tensor:
        packing = context.packing
        mirrored = packing.send(np.repeat(packing.borders[1:] - 1, packing.lengths)) - packing.place
        with torch.autocast(x.device.type, enabled=False):
            ahead = packing.unpad(self.forwards(packing.pad(x.float()))[0])
            back = packing.unpad(self.backwards(packing.pad(x.float()[mirrored]))[0])[mirrored]
        return x + dropout(torch.cat([ahead, back], dim=1), context.rates.hidden)


class Neck(nn.Module):
    """It adds to the weighted sum, and at first adds nothing. So a head can be fitted before it has learned."""

    def __init__(self, config: NeckConfig, encoder: EncoderConfig) -> None:
        super().__init__()
        self.config, width = config, config.width
        self.layer_scores = nn.Parameter(torch.zeros(encoder.layers + 1))
        self.projection = nn.Linear(encoder.width, width)
        shape = Shape(width, config.heads, 2 * width, encoder.norm_eps)
        self.blocks = nn.ModuleList(
            _LstmBlock(width) if config.kind == "lstm" else _BLOCKS[config.kind].build(shape, RotaryConfig())
            for _ in range(config.layers)
        )
        self.norm = nn.LayerNorm(width)
        self.output = zero_output(width, encoder.width)

    def forward(self, layers: Frames) -> Frames:
        rate, summed = self.config.dropout * self.training, weighted_sum(layers, self.layer_scores)
        x = self.projection(dropout(summed, rate))
        for block in self.blocks:
            x = block(x, Context(layers.packing, DropoutConfig(hidden=rate), None))
        # Scaled down, since a fitted head has large weights.
        return layers.with_values(summed + self.output(self.norm(x)) / self.config.width**0.5)
