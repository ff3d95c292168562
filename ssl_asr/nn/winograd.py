"""A convolution with three taps and stride two in five matrix products for every two outputs, not six.

With inputs a, p, b, q, c in a row and taps U, V, W, the outputs are

    U a + V p + W b  =  (U + W) b + U (a - b) + V p
    U b + V q + W c  =  (U + W) b + W (c - b) + V q

and the first term is shared. Such layers are a third of wav2vec2's arithmetic. It pays only where the products
cost far more than the sums: in fp32 on a CPU.
"""

from typing import Any

import torch
from torch import Tensor


def _columns(rows: Tensor, pairs: int) -> list[Tensor]:
    """Views a, p, b, q, c, with a row for each pair of outputs."""
    return [rows[first::4][:pairs] for first in range(5)]


class PairedProduct(torch.autograd.Function):
    """[time, inputs] and [outputs, 3, inputs] -> [(time - 1) // 2, outputs]"""

    @staticmethod
    def forward(ctx: Any, values: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(values, weight)
        pairs, unpaired = divmod((len(values) - 1) // 2, 2)
        a, p, b, q, c = _columns(values, pairs)
        u, v, w = weight.unbind(1)
        output = values.new_empty(2 * pairs + unpaired, len(weight))
        first, second = output[0::2][:pairs], output[1::2]
        shared = b @ (u + w).T
        torch.addmm(shared, a - b, u.T, out=first).addmm_(p, v.T)
        torch.addmm(shared, c - b, w.T, out=second).addmm_(q, v.T)
        if unpaired:
            output[-1] = weight.flatten(1) @ values[4 * pairs :][:3].flatten()
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        values, weight = ctx.saved_tensors
        pairs, unpaired = divmod(len(gradient), 2)
        a, p, b, q, c = _columns(values, pairs)
        u, v, w = weight.unbind(1)
        first, second = gradient[0::2][:pairs], gradient[1::2]
        both = first + second

        shared = both.T @ b
        to_v = (first.T @ p).addmm_(second.T, q)
        to_weight = torch.stack([shared.addmm(first.T, a - b), to_v, shared.addmm(second.T, c - b)], dim=1)

        to_values = torch.empty_like(values)
        to_values[4 * pairs :] = 0
        to_a, to_p, to_b, to_q, to_c = _columns(to_values, pairs)
        torch.mm(first, u, out=to_a)
        torch.mm(first, v, out=to_p)
        torch.mm(second, v, out=to_q)
        through_c = second @ w
        torch.add(to_a, through_c, out=to_b).addmm_(both, u + w, beta=-1)
        to_c += through_c  # each c is the next pair's a
        if unpaired:
            to_weight += gradient[-1, :, None, None] * values[4 * pairs :][:3]
            to_values[4 * pairs :][:3] += (gradient[-1] @ weight.flatten(1)).view(3, -1)
        return to_values, to_weight
