"""Self-attention within each sequence of a packed batch."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ssl_asr.core.frames import Packing
from ssl_asr.nn.chunks import Chunks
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
    added = torch.where(packing.is_real[:, None, None], 0.0, -torch.inf)
    return packing.unpad(_attend(packing.pad(qkv), added, dropout_rate))


class DistanceBias(NamedTuple):
    """Adds `queries[i] . keys[entries[i, j]]` to the score that frame `i` gives to frame `j`, in each head."""

    queries: Tensor  # [rows, heads, width]
    keys: Tensor  # [entries, heads, width]
    entries: Tensor  # [queries, keys], for the longest sequence

    def of(self, queries: Tensor, before: int = 0) -> Tensor:
        """[batch, time, heads, width] -> [batch, heads, time, before + time]"""
        scores, time = torch.einsum("bthw,ehw->bhte", queries, self.keys), queries.shape[1]
        return scores.gather(3, self.entries[:time, : before + time].expand(*scores.shape[:2], -1, -1))


def biased_attention(qkv: Tensor, bias: DistanceBias, packing: Packing, dropout_rate: float) -> Tensor:
    """`self_attention` with a bias, which FlashAttention does not take."""
    if qkv.is_cpu:
        pairs = zip(*(part.split_with_sizes(packing.lengths) for part in (qkv, bias.queries)), strict=True)
        return torch.cat([_attend(one[None], bias.of(queries[None]), dropout_rate)[0] for one, queries in pairs])
    added = bias.of(packing.pad(bias.queries)).masked_fill(~packing.is_real[:, None, None], -torch.inf)
    return packing.unpad(_attend(packing.pad(qkv), added, dropout_rate))


def chunked_attention(qkv: Tensor, bias: DistanceBias | None, chunks: Chunks, dropout_rate: float) -> Tensor:
    """Each chunk attends to itself and to the frames on its left, so the cost grows only with the length."""
    added = torch.where(chunks.is_real(chunks.left)[:, None, None], 0.0, -torch.inf)
    if bias:
        added = added + bias.of(chunks.windows(bias.queries, 0), chunks.left)
    queries, (keys, values) = chunks.windows(qkv[:, 0], 0), chunks.windows(qkv[:, 1:], chunks.left).unbind(2)
    return chunks.packed(_attend_to((queries, keys, values), added, dropout_rate))


def can_use_flash(qkv: Tensor, dropout_rate: float) -> bool:
    """torch knows which cards, types and head widths its kernel serves."""
    if not qkv.is_cuda or qkv.shape[-1] % 8:
        return False
    query, key, value = qkv[None].permute(2, 0, 3, 1, 4)
    options = torch.backends.cuda.SDPAParams(query, key, value, None, dropout_rate, False, False)
    return torch.backends.cuda.can_use_flash_attention(options)


def _attend(qkv: Tensor, added: Tensor | None, dropout_rate: float) -> Tensor:
    return _attend_to(qkv.unbind(2), added, dropout_rate)


def _attend_to(qkv: Sequence[Tensor], added: Tensor | None, dropout_rate: float) -> Tensor:
    """`added` goes onto the scores."""
    query, key, value = (part.transpose(1, 2) for part in qkv)  # [batch, heads, time, width]
    added = added if added is None else added.to(query.dtype)
    # The CPU's fused kernel has no dropout, and in bf16 it is slower than two plain products.
    if query.is_cpu and (dropout_rate or query.dtype == torch.bfloat16):
        scores = (query * query.shape[-1] ** -0.5).contiguous() @ key.contiguous().mT
        attended = dropout((scores if added is None else scores + added).softmax(-1), dropout_rate) @ value.contiguous()
    else:
        attended = F.scaled_dot_product_attention(query, key, value, added, dropout_rate)
    return attended.transpose(1, 2).flatten(2)
