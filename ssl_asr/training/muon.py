"""Muon (Jordan et al. 2024): momentum, with each matrix's update made nearly orthogonal."""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor

from ssl_asr.training.parallel import placed_like, whole

_MOMENTUM = 0.95
_POLYNOMIAL, _ROUNDS = (3.4445, -4.775, 2.0315), 5  # takes every singular value to between 0.7 and 1.2
_ADAM_SIZE = 0.2  # of an element of AdamW's update, so that both take one rate (Liu et al. 2025)


def orthogonalised(matrices: Tensor, dtype: torch.dtype) -> Tensor:
    """[count, rows, columns], by Newton-Schulz iteration. It is cheapest with no more rows than columns."""
    linear, cubic, quintic = _POLYNOMIAL
    x: Tensor = (matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)).to(dtype)
    for _ in range(_ROUNDS):
        gram = x @ x.mT
        x = x.baddbmm(gram.baddbmm(gram, gram, beta=cubic, alpha=quintic), x, beta=linear)
    return x


def muon(
    matrices: Iterable[tuple[Tensor, Tensor, Tensor]],
    rate: float,
    weight_decay: float,
    divisor: Tensor,
    skip: Tensor,
    dtype: torch.dtype,
) -> None:
    """Updates each (weight, gradient, momentum). Where `skip` is 1, nothing changes."""
    by_shape, taken = defaultdict(list), 1 - skip
    factor = (taken / divisor).nan_to_num(0, 0, 0)
    momentum_kept, weight_kept = 1 - taken * (1 - _MOMENTUM), 1 - taken * rate * weight_decay
    for weight, gradient, momentum in matrices:
        gradient.nan_to_num_(0, 0, 0).mul_(factor)
        momentum.mul_(momentum_kept).add_(gradient)
        ahead = whole(gradient.add_(momentum, alpha=_MOMENTUM))
        lying = (weight.T, ahead.T) if len(weight) > weight.shape[1] else (weight, ahead)
        by_shape[lying[1].shape].append(lying)
    for (_, columns), members in by_shape.items():
        updates = orthogonalised(torch.stack([ahead for _, ahead in members]), dtype) * taken
        for (weight, _), update in zip(members, updates, strict=True):
            weight.mul_(weight_kept)
            weight.sub_(placed_like(update, weight), alpha=rate * _ADAM_SIZE * columns**0.5)
