"""Fast random masks that follow torch's seed."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor


def host_key() -> int:
    """A seed drawn from torch's generator, so that one seed governs all and recomputation replays it."""
    return int(torch.randint(2**62, ()))


def host_generator() -> np.random.Generator:
    return np.random.Generator(np.random.SFC64(host_key()))


class _ByteDropout(torch.autograd.Function):
    """One random byte decides each element, which costs a thirtieth of `bernoulli_` on a CPU."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, threshold: int) -> Tensor:
        noise = host_generator().bit_generator.random_raw(values.numel() // 8 + 1).view(np.uint8)
        keep = (noise[: values.numel()] >= threshold).view(np.uint8)
        ctx.save_for_backward(mask := torch.from_numpy(keep).view(values.shape))
        ctx.scale = 256 / (256 - threshold)
        return _scale_kept(values, mask, ctx.scale)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _scale_kept(gradient, ctx.saved_tensors[0], ctx.scale), None


def _scale_kept(values: Tensor, keep: Tensor, scale: float) -> Tensor:
    mask = keep.to(values.dtype)
    return torch.addcmul(values.new_zeros(()), mask, values, value=scale, out=mask)


def dropout(values: Tensor, rate: float) -> Tensor:
    """Inverted dropout. On a CPU the rate is rounded to a multiple of 1/256."""
    if rate == 0:
        return values
    if values.is_cpu:
        dropped: Tensor = _ByteDropout.apply(values, min(255, round(256 * rate)))
        return dropped
    return F.dropout(values, rate)


def span_mask(lengths: Sequence[int], prob: float, span: int, min_spans: int = 0) -> NDArray[np.bool_]:
    """Spans over packed sequences, as wav2vec 2.0 draws them.

    A sequence gets `prob * length / span` distinct starts. Spans overlap, so 0.65 masks 49% of the frames.
    A sequence no longer than one span is left whole.
    """
    generator = host_generator()
    mask = np.zeros(sum(lengths), dtype=bool)
    offset = 0
    for length in lengths:
        if length > span:
            count = max(min_spans, int(prob * length / span + generator.random()))
            places = length - span + 1
            starts = generator.choice(places, min(count, places), replace=False)
            mask[offset + starts[:, None] + np.arange(span)] = True
        offset += length
    return mask
