"""The layers of the context network."""

import torch
from torch import Tensor, nn

from ssl_asr.config.settings import Settings, Share
from ssl_asr.core.frames import Packing
from ssl_asr.nn.kernels import Linear, UsesKernels
from ssl_asr.nn.random import dropout


class DropoutConfig(Settings):
    """Set by the recipe, never by a checkpoint."""

    input: Share = 0.0  # after the feature projection
    hidden: Share = 0.0  # on each residual branch
    attention: Share = 0.0
    activation: Share = 0.0  # inside the feed-forward network
    layer: Share = 0.0  # LayerDrop


class PositionConvolution(UsesKernels):
    """Relative position from a wide grouped convolution, with each tap's weights normalised."""

    def __init__(self, width: int, kernel: int, groups: int) -> None:
        super().__init__()
        self.direction = nn.Parameter(torch.empty(width, width // groups, kernel))
        self.gain = nn.Parameter(torch.empty(1, 1, kernel))
        self.bias = nn.Parameter(torch.zeros(width))

    def forward(self, values: Tensor, packing: Packing) -> Tensor:
        weight = self.kernels.derived(self.direction, self._normalised)
        convolved = self.kernels.grouped_convolution(values, packing, weight)
        return self.kernels.gelu(convolved + self.bias.to(convolved.dtype))

    def _normalised(self, direction: Tensor) -> Tensor:
        return direction * (self.gain * direction.square().sum((0, 1)).rsqrt())


class TransformerBlock(UsesKernels):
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
        qkv = self.qkv(self.attention_norm(x) if self.pre_norm else x).unflatten(1, (3, self.heads, -1))
        attended = self.kernels.self_attention(qkv, packing, rates.attention)
        return self.kernels.fused(TransformerBlock._after_attention)(self, x, attended, rates.hidden, rates.activation)

    def _after_attention(self, x: Tensor, attended: Tensor, hidden_rate: float, activation_rate: float) -> Tensor:
        x = x + dropout(self.attention_output(attended), hidden_rate)
        x = x if self.pre_norm else self.attention_norm(x)
        expanded = self.expand(self.feed_forward_norm(x) if self.pre_norm else x)
        x = x + dropout(self.contract(self.kernels.gelu(expanded, activation_rate)), hidden_rate)
        return x if self.pre_norm else self.feed_forward_norm(x)
