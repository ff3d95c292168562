"""The sum over all the ways to cut an utterance into segments, and its gradient."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ssl_asr.core.jit import compiled

_NEGLIGIBLE = 1e-12


@compiled
def _forward_backward(free: NDArray[Any], labelled: NDArray[Any]) -> tuple[float, NDArray[Any], NDArray[Any]]:
    frames, longest, labels = labelled.shape
    reach = np.full((frames + 1, labels + 1), -np.inf)  # over the ways to cover so many frames with so many labels
    reach[0, 0] = 0.0
    for start in range(frames):
        for used in range(max(0, labels - (frames - start)), min(start, labels) + 1):
            for extra in range(min(longest, frames - start)):
                here, there = reach[start, used], reach[start + extra + 1]
                if free[start, extra] > -np.inf:
                    there[used] = np.logaddexp(there[used], here + free[start, extra])
                if used < labels:
                    there[used + 1] = np.logaddexp(there[used + 1], here + labelled[start, extra, used])

    # The gradient of a segment's score is the share of the sum that passes through it.
    share, of_free, of_labelled = np.zeros_like(reach), np.zeros_like(free), np.zeros_like(labelled)
    share[frames, labels] = reach[frames, labels] > -np.inf
    for end in range(frames, 0, -1):
        for used in range(labels + 1):
            for extra in range(min(longest, end) if share[end, used] > _NEGLIGIBLE else 0):
                start = end - extra - 1
                part = share[end, used] * np.exp(reach[start, used] + free[start, extra] - reach[end, used])
                of_free[start, extra] += part
                share[start, used] += part
                if used:
                    score = reach[start, used - 1] + labelled[start, extra, used - 1]
                    part = share[end, used] * np.exp(score - reach[end, used])
                    of_labelled[start, extra, used - 1] += part
                    share[start, used - 1] += part
    return float(reach[frames, labels]), of_free, of_labelled


class _LogSum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, free: Tensor, labelled: Tensor) -> Tensor:
        total, *gradients = _forward_backward(
            *(part.float().contiguous().numpy(force=True) for part in (free, labelled))
        )
        ctx.save_for_backward(*(torch.from_numpy(gradient).to(free) for gradient in gradients))
        return free.new_tensor(total)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, ...]:
        return tuple(gradient * part for part in ctx.saved_tensors)


def log_sum_over_segmentations(free: Tensor, labelled: Tensor) -> Tensor:
    """Each segmentation holds every labelled segment once, in order, and free ones anywhere. Its scores add up.

    They are `free[start, duration - 1]` and `labelled[start, duration - 1, number]`. Minus infinity if there is none.
    """
    total: Tensor = _LogSum.apply(free, labelled)
    return total
