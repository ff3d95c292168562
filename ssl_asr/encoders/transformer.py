"""The Transformer block of wav2vec2."""

from typing import Literal

from pydantic import PositiveInt
from torch import Tensor, nn

from ssl_asr.config.settings import Settings
from ssl_asr.encoders.attention import AttentionConfig
from ssl_asr.encoders.context import Context, Shape
from ssl_asr.nn.kernels import Linear, UsesKernels
from ssl_asr.nn.norm import LayerNorm
from ssl_asr.nn.random import dropout


class TransformerConfig(Settings):
    kind: Literal["transformer"] = "transformer"
    pre_norm: bool = False
    adapter_width: PositiveInt | None = None  # MMS's language adapter

    @property
    def outer_norm(self) -> Literal["before", "after"]:
        """Where the encoder has its own norm: before all blocks, or after them."""
        return "after" if self.pre_norm else "before"

    def build(self, shape: Shape, attention: AttentionConfig) -> "TransformerBlock":
        return TransformerBlock(self, shape, attention)


def new_adapter(width: int, narrow: int) -> nn.Sequential:
    return nn.Sequential(LayerNorm(width), Linear(width, narrow), nn.ReLU(), Linear(narrow, width))


class TransformerBlock(UsesKernels):
    def __init__(self, config: TransformerConfig, shape: Shape, attention: AttentionConfig) -> None:
        super().__init__()
        width, self.pre_norm = shape.width, config.pre_norm
        self.attention = attention.build(shape)
        self.attention_output = Linear(width, width)
        self.attention_norm = LayerNorm(width, shape.norm_eps)
        self.expand = Linear(width, shape.feed_forward)
        self.contract = Linear(shape.feed_forward, width)
        self.feed_forward_norm = LayerNorm(width, shape.norm_eps)
        self.adapter = new_adapter(width, config.adapter_width) if config.adapter_width else None

    def forward(self, x: Tensor, context: Context) -> Tensor:
        attended, rates = self.attention(self.attention_norm(x) if self.pre_norm else x, context), context.rates
        return self.kernels.fused(TransformerBlock._after_attention)(self, x, attended, rates.hidden, rates.activation)

    def _after_attention(self, x: Tensor, attended: Tensor, hidden_rate: float, activation_rate: float) -> Tensor:
        x = x + dropout(self.attention_output(attended), hidden_rate)
        x = x if self.pre_norm else self.attention_norm(x)
        expanded = self.expand(self.feed_forward_norm(x) if self.pre_norm else x)
        x = x + dropout(self.contract(self.kernels.gelu(expanded, activation_rate)), hidden_rate)
        x = x if self.pre_norm else self.feed_forward_norm(x)
        return x + self.adapter(x) if self.adapter else x
