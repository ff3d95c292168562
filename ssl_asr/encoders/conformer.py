"""The Conformer block (Gulati et al. 2020), and a light one that has only its convolution and one feed-forward."""

from typing import Literal

import torch.nn.functional as F
from pydantic import PositiveInt
from torch import Tensor, nn

from ssl_asr.config.settings import Settings
from ssl_asr.encoders.attention import AttentionConfig
from ssl_asr.encoders.context import Context, Shape
from ssl_asr.nn.kernels import GroupedConvolution, Linear, UsesKernels
from ssl_asr.nn.norm import LayerNorm
from ssl_asr.nn.random import dropout


class _BranchConfig(Settings):
    kernel: PositiveInt = 31
    causal: bool = False  # the convolution sees no later frame
    convolution_norm: Literal["layer", "batch", "none"] = "layer"
    activation: Literal["swish", "gelu"] = "swish"


class ConformerConfig(_BranchConfig):
    kind: Literal["conformer"] = "conformer"
    outer_norm: Literal["after", "none"] = "none"  # one more norm, after all blocks

    def build(self, shape: Shape, attention: AttentionConfig) -> "ConformerBlock":
        return ConformerBlock(self, shape, attention)


class LightConfig(_BranchConfig):
    """With minutes of compute, attention costs more than it learns."""

    kind: Literal["light"] = "light"

    @property
    def outer_norm(self) -> Literal["after"]:
        return "after"

    def build(self, shape: Shape, attention: AttentionConfig) -> "LightBlock":
        return LightBlock(self, shape)


class _Branch(UsesKernels):
    def __init__(self, config: _BranchConfig, shape: Shape) -> None:
        super().__init__()
        self.config = config
        self.norm = LayerNorm(shape.width, shape.norm_eps)

    def activate(self, values: Tensor, rate: float = 0.0) -> Tensor:
        return self.kernels.gelu(values, rate) if self.config.activation == "gelu" else dropout(F.silu(values), rate)


class _FeedForward(_Branch):
    def __init__(self, config: _BranchConfig, shape: Shape) -> None:
        super().__init__(config, shape)
        self.expand = Linear(shape.width, shape.feed_forward)
        self.contract = Linear(shape.feed_forward, shape.width)

    def forward(self, x: Tensor, context: Context) -> Tensor:
        return self.kernels.fused(_FeedForward._half_step)(self, x, context.rates.hidden, context.rates.activation)

    def _half_step(self, x: Tensor, hidden_rate: float, activation_rate: float) -> Tensor:
        branch = self.contract(self.activate(self.expand(self.norm(x)), activation_rate))
        return x.add(dropout(branch, hidden_rate), alpha=0.5)


class _StoredBatchNorm(nn.BatchNorm1d):
    """Keeps to the checkpoint's statistics in training too, so that no utterance depends on its batch."""

    def forward(self, input: Tensor) -> Tensor:
        return F.batch_norm(input, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps)


_NORMS: dict[str, type[nn.Module]] = {"layer": LayerNorm, "batch": _StoredBatchNorm, "none": nn.Identity}


class _Convolution(_Branch):
    def __init__(self, config: _BranchConfig, shape: Shape) -> None:
        super().__init__(config, shape)
        width = shape.width
        self.expand = Linear(width, 2 * width, bias=False)
        self.depthwise = GroupedConvolution(width, config.kernel, groups=width, bias=False, causal=config.causal)
        self.depthwise_norm = _NORMS[config.convolution_norm](width, eps=shape.norm_eps)
        self.contract = Linear(width, width, bias=False)

    def forward(self, x: Tensor, context: Context) -> Tensor:
        mixed = self.depthwise(F.glu(self.expand(self.norm(x))), context.packing, context.chunks)
        return x + dropout(self.contract(self.activate(self.depthwise_norm(mixed))), context.rates.hidden)


class ConformerBlock(nn.Module):
    def __init__(self, config: ConformerConfig, shape: Shape, attention: AttentionConfig) -> None:
        super().__init__()
        self.first_feed_forward = _FeedForward(config, shape)
        self.attention_norm = LayerNorm(shape.width, shape.norm_eps)
        self.attention = attention.build(shape)
        self.attention_output = Linear(shape.width, shape.width)
        self.convolution = _Convolution(config, shape)
        self.second_feed_forward = _FeedForward(config, shape)
        self.norm = LayerNorm(shape.width, shape.norm_eps)

    def forward(self, x: Tensor, context: Context) -> Tensor:
        x = self.first_feed_forward(x, context)
        x = x + dropout(self.attention_output(self.attention(self.attention_norm(x), context)), context.rates.hidden)
        output: Tensor = self.norm(self.second_feed_forward(self.convolution(x, context), context))
        return output


class LightBlock(nn.Module):
    def __init__(self, config: LightConfig, shape: Shape) -> None:
        super().__init__()
        self.convolution = _Convolution(config, shape)
        self.feed_forward = _FeedForward(config, shape)

    def forward(self, x: Tensor, context: Context) -> Tensor:
        output: Tensor = self.feed_forward(self.convolution(x, context), context)
        return output
