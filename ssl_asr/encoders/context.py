"""What the layers of the context network share."""

from typing import NamedTuple

from torch import Tensor

from ssl_asr.config.settings import Settings, Share
from ssl_asr.core.frames import Packing
from ssl_asr.nn.chunks import Chunks


class DropoutConfig(Settings):
    """Set by the recipe, never by a checkpoint."""

    input: Share = 0.0  # after the feature projection
    hidden: Share = 0.0  # on each residual branch
    attention: Share = 0.0
    activation: Share = 0.0  # inside the feed-forward network
    layer: Share = 0.0  # LayerDrop


class Shape(NamedTuple):
    width: int
    heads: int
    feed_forward: int
    norm_eps: float


class Context(NamedTuple):
    """What every block gets beside its input."""

    packing: Packing
    rates: DropoutConfig
    bucket_bias: Tensor | None  # [buckets, heads]: in WavLM, all blocks share this weight
    chunks: Chunks | None = None  # in a streaming encoder
