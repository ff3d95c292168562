"""Self-attention within each sequence of a packed batch."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ssl_asr.core.frames import Packing
from ssl_asr.nn.random import dropout

# On a CPU, padding costs more than a Python loop once sequences are this long on average.
_LOOP_FROM_FRAMES = 64


def self_attention(qkv: Tensor, packing: Packing, dropout_rate: float) -> Tensor:
    """[rows, 3, heads, head width] -> [rows, heads * head width]"""
    if can_use_flash(qkv, dropout_rate):
        # The operator behind `torch.nn.attention.varlen`, which itself offers no dropout.
        borders, longest = packing.borders_on_device, packing.longest
        flash = torch.ops.aten._flash_attention_forward
        attended: Tensor = flash(*qkv.unbind(1), borders, borders, longest, longest, dropout_rate, False, False)[0]
        return attended.flatten(1)
    # Padding changes the rounding, which a deep model amplifies; a CPU accepts that only to train on short clips.
    if qkv.is_cpu and (not qkv.requires_grad or len(qkv) >= _LOOP_FROM_FRAMES * len(packing.lengths)):
        sequences = qkv.split_with_sizes(packing.lengths)
        return torch.cat([_attend(one[None], None, dropout_rate).squeeze(0) for one in sequences])
    return packing.unpad(_attend(packing.pad(qkv), packing.is_real[:, None, None], dropout_rate))


def can_use_flash(qkv: Tensor, dropout_rate: float) -> bool:
    """torch knows which cards, types and head widths its kernel serves."""
    if not qkv.is_cuda or qkv.shape[-1] % 8:
        return False
    query, key, value = qkv[None].permute(2, 0, 3, 1, 4)
    options = torch.backends.cuda.SDPAParams(query, key, value, None, dropout_rate, False, False)
    return torch.backends.cuda.can_use_flash_attention(options)


def _attend(qkv: Tensor, visible: Tensor | None, dropout_rate: float) -> Tensor:
    query, key, value = (part.transpose(1, 2) for part in qkv.unbind(2))  # [batch, heads, time, width]
    # The CPU's fused kernel has no dropout, and in bf16 it is slower than two plain products.
    if qkv.is_cpu and (dropout_rate or qkv.dtype == torch.bfloat16):
        scores = (query * query.shape[-1] ** -0.5).contiguous() @ key.contiguous().mT
        if visible is not None:
            scores = scores.masked_fill(~visible, -torch.inf)
        attended = dropout(scores.softmax(-1), dropout_rate) @ value.contiguous()
    else:
        attended = F.scaled_dot_product_attention(query, key, value, visible, dropout_rate)
    return attended.transpose(1, 2).flatten(2)
