"""The layers of the context network."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ssl_asr.config.settings import Settings, Share
from ssl_asr.core.frames import Packing
from ssl_asr.nn.attention import self_attention
from ssl_asr.nn.convolution import grouped_convolution
from ssl_asr.nn.linear import Linear
from ssl_asr.nn.random import dropout


class DropoutConfig(Settings):
    """Set by the recipe, never by a checkpoint."""

    input: Share = 0.0  # after the feature projection
    hidden: Share = 0.0  # on each residual branch
    attention: Share = 0.0
    activation: Share = 0.0  # inside the feed-forward network
    layer: Share = 0.0  # LayerDrop


class PositionConvolution(nn.Module):
    """Relative position from a wide grouped convolution, with each tap's weights normalised."""

    def __init__(self, width: int, kernel: int, groups: int) -> None:
        super().__init__()
        self.direction = nn.Parameter(torch.empty(width, width // groups, kernel))
        self.gain = nn.Parameter(torch.empty(1, 1, kernel))
        self.bias = nn.Parameter(torch.zeros(width))

    def forward(self, values: Tensor, packing: Packing) -> Tensor:
        # Half a kernel of zeros between utterances is the padding that each would get alone.
        gap = self.direction.shape[-1] // 2
        slots = [length + gap for length in packing.lengths]
        rows = packing.rows_in(slots)
        spaced = values.new_zeros(sum(slots) - gap, values.shape[1]).index_copy_(0, rows, values)
        weight = self.direction * (self.gain * self.direction.square().sum((0, 1)).rsqrt())
        convolved = grouped_convolution(spaced, weight).index_select(0, rows)
        return F.gelu(convolved + self.bias.to(convolved.dtype))


class TransformerBlock(nn.Module):
    def __init__(self, width: int, heads: int, feed_forward: int, pre_norm: bool, eps: float) -> None:
        super().__init__()
        self.heads = heads
        self.pre_norm = pre_norm
        self.qkv = Linear(width, 3 * width)
        self.attention_output = Linear(width, width)
        self.attention_norm = nn.LayerNorm(width, eps)
        self.expand = Linear(width, feed_forward)
        self.contract = Linear(feed_forward, width)
        self.feed_forward_norm = nn.LayerNorm(width, eps)

    def forward(self, x: Tensor, packing: Packing, rates: DropoutConfig) -> Tensor:
        if self.pre_norm:
            x = x + self._attend(self.attention_norm(x), packing, rates)
            return x + self._feed_forward(self.feed_forward_norm(x), rates)
        x = self.attention_norm(x + self._attend(x, packing, rates))
        output: Tensor = self.feed_forward_norm(x + self._feed_forward(x, rates))
        return output

    def _attend(self, x: Tensor, packing: Packing, rates: DropoutConfig) -> Tensor:
        attended = self_attention(self.qkv(x).unflatten(1, (3, self.heads, -1)), packing, rates.attention)
        return dropout(self.attention_output(attended), rates.hidden)

    def _feed_forward(self, x: Tensor, rates: DropoutConfig) -> Tensor:
        return dropout(self.contract(dropout(F.gelu(self.expand(x)), rates.activation)), rates.hidden)
