"""GELU and its dropout in one pass, which keeps only their joint slope for the backward pass."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ssl_asr.nn.cpu.compiling import Array, helper, kernel, prange
from ssl_asr.nn.cpu.scalars import LOG2_E, dropout_factor, exp2, f32, load, nearest, noise, polynomial, store
from ssl_asr.nn.random import host_key

# The normal distribution's tail over its density, to 8e-8 (Abramowitz and Stegun, 26.2.17).
_TAIL_RATE = f32(0.2316419)
_TAIL = tuple(np.array([0, 0.319381530, -0.356563782, 1.781477937, -1.821255978, 1.330274429], f32))
_SLOPE_STEPS = f32(2**14)  # slopes lie between -0.13 and 1.13, and are kept as int16


@helper
def _gelu_and_slope(x: Any) -> tuple[Any, Any]:
    density = exp2(x * x * (f32(-0.5) * LOG2_E)) * f32((2 * np.pi) ** -0.5)
    t = f32(1) / (f32(1) + _TAIL_RATE * abs(x))
    tail = density * polynomial(t, _TAIL)
    below = tail if x < 0 else f32(1) - tail
    return x * below, below + x * density


@helper
def _activate(values: Array, output: Array) -> None:
    for index in range(len(values)):
        store(output, index, _gelu_and_slope(load(values, index))[0])


@helper
def _activate_to_train(values: Array, output: Array, slopes: Array, rate: float, key: int) -> None:
    for index in range(len(values)):
        value, slope = _gelu_and_slope(load(values, index))
        factor = dropout_factor(rate, key, index) if rate else f32(1)
        store(output, index, value * factor)
        slopes[index] = nearest(slope * min(factor, f32(1)) * _SLOPE_STEPS)


@kernel
def _forward(values: Array, output: Array, slopes: Array | None, rate: float, key: int) -> None:
    for row in prange(len(values)):
        if slopes is None:
            _activate(values[row], output[row])
        else:
            _activate_to_train(values[row], output[row], slopes[row], rate, noise(key, row))


@kernel
def _backward(gradient: Array, slopes: Array, output: Array, scale: Any) -> None:
    for row in prange(len(gradient)):
        for index in range(gradient.shape[1]):
            store(output[row], index, load(gradient[row], index) * f32(slopes[row, index]) * scale)


def _array(tensor: Tensor) -> Array:
    return (tensor.view(torch.int16) if tensor.dtype == torch.bfloat16 else tensor).detach().contiguous().numpy()


class _Gelu(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, rate: float) -> Tensor:
        output, slopes = values.new_empty(values.shape), torch.empty(values.shape, dtype=torch.int16)
        _forward(_array(values), _array(output), slopes.numpy(), rate, host_key() if rate else 0)
        ctx.save_for_backward(slopes)
        ctx.scale = f32(1 / (1 - rate)) / _SLOPE_STEPS
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        output = gradient.new_empty(gradient.shape)
        _backward(_array(gradient), ctx.saved_tensors[0].numpy(), _array(output), ctx.scale)
        return output, None


def gelu(values: Tensor, dropout_rate: float) -> Tensor:
    """[rows, width], in float32 or bf16."""
    if values.requires_grad or dropout_rate:
        activated: Tensor = _Gelu.apply(values, float(dropout_rate))
        return activated
    output = values.new_empty(values.shape)
    _forward(_array(values), _array(output), None, 0.0, 0)
    return output
