"""The compiled kernels, as an encoder's modules call them."""

from typing import Any

import torch
from torch import Tensor

from ssl_asr.core.frames import Packing
from ssl_asr.nn.convolution import (
    FOURIER_FROM_KERNEL,
    fourier_convolution,
    fourier_filters,
    input_gradient_room,
    taps,
    windows,
)
from ssl_asr.nn.cpu import int8, int16
from ssl_asr.nn.cpu.activation import gelu
from ssl_asr.nn.cpu.attention import Attention, each_head
from ssl_asr.nn.cpu.compiling import Array, is_stored
from ssl_asr.nn.cpu.operands import Rounded
from ssl_asr.nn.cpu.products import multiply
from ssl_asr.nn.cpu.tile import SHORT_SUMS
from ssl_asr.nn.kernels import Kernels


class FusedKernels(Kernels):
    """For float32 or bf16. Matrix products stay with torch."""

    @property
    def need_compiling(self) -> bool:
        return not is_stored(each_head)

    def gelu(self, values: Tensor, dropout_rate: float = 0.0) -> Tensor:
        return gelu(values, dropout_rate)

    def self_attention(self, qkv: Tensor, packing: Packing, dropout_rate: float) -> Tensor:
        attended: Tensor = Attention.apply(qkv, packing.borders, dropout_rate)
        return attended.flatten(1)

    def grouped_convolution(self, values: Tensor, packing: Packing, weight: Tensor, causal: bool = False) -> Tensor:
        if causal or not self.weights_are_final or weight.shape[-1] < FOURIER_FROM_KERNEL:
            return super().grouped_convolution(values, packing, weight, causal)
        filters = self.derived(weight, fourier_filters)
        # One by one, since the rounding depends on where in the batch an utterance lies.
        return torch.cat([fourier_convolution(one, filters) for one in values.split_with_sizes(packing.lengths)])


class _IntegerKernels(FusedKernels):
    """Everything between the products is float32."""

    row_multiple = 1

    def linear(self, values: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        return self.strided_convolution(values, weight, bias, 1)


class Int16Kernels(_IntegerKernels):
    def strided_convolution(self, values: Tensor, weight: Tensor, bias: Tensor | None, stride: int) -> Tensor:
        rounded = self.derived(weight, lambda weight: int16.round_rows(weight.flatten(1), "right"))
        weight = weight.view(len(weight), -1, values.shape[1])
        if not torch.is_grad_enabled():
            weight = weight.detach()
        output: Tensor = _Product.apply(values.contiguous(), weight, rounded, bias, stride)
        return output


class _Product(torch.autograd.Function):
    """A strided convolution in int16, with its gradients in int8.

    An error in the forward pass grows from layer to layer; one in the backward pass only adds noise, far less than
    a batch's own. What the gradient meets, input or weight, is rounded with rows of equal length, and the gradient is
    scaled to make up for that. The input is kept only as those bytes.
    """

    @staticmethod
    def forward(ctx: Any, values: Tensor, weight: Tensor, rounded: Rounded, bias: Tensor | None, stride: int) -> Tensor:
        rows = windows(values, weight.shape[1], stride)
        left = int16.round_rows(rows, "left")
        kept = (left.scales, *int8.round_columns(rows, 1 / left.scales, "right")) if ctx.needs_input_grad[1] else ()
        ctx.save_for_backward(weight, *map(torch.from_numpy, kept))
        ctx.shape, ctx.stride, ctx.weight_lengths = values.shape, stride, rounded.scales
        return multiply(left, rounded, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        weight, *kept = ctx.saved_tensors
        to_values = to_weight = None
        if ctx.needs_input_grad[0]:
            factors = int8.with_random_signs(ctx.weight_lengths / ctx.weight_lengths.mean())
            left = int8.round_rows(gradient, factors, "left")
            to_values = input_gradient_room(gradient, ctx.shape, weight.shape[1], ctx.stride)
            for number, (rows, kernel) in enumerate(taps(to_values, weight, ctx.stride)):
                multiply(left, int8.round_rows(kernel.T, 1 / factors, "right"), out=rows, add=number > 0)
        if ctx.needs_input_grad[1]:
            lengths, *columns = (tensor.numpy() for tensor in kept)
            to_weight = multiply(int8.round_columns(gradient, lengths, "left"), Rounded(*columns)).view_as(weight)
        return to_values, to_weight, None, gradient.sum(0) if ctx.needs_input_grad[3] else None, None


class Int8Kernels(_IntegerKernels):
    """For recognition only. Each frame has its own scale, so none depends on another utterance."""

    @property
    def need_compiling(self) -> bool:
        return super().need_compiling or not is_stored(int8.round_panels)

    def more_exact(self) -> Kernels:
        """Short sums leave the weights seven bits. A tenth of the arithmetic in int16 makes up for part of that."""
        return Int16Kernels(self.weights_are_final) if SHORT_SUMS else self

    def strided_convolution(self, values: Tensor, weight: Tensor, bias: Tensor | None, stride: int) -> Tensor:
        factors, rounded = self.derived(weight, _balance_and_round)
        rows = windows(values.contiguous(), len(factors) // values.shape[1], stride)
        return multiply(int8.round_rows(rows, factors, "left"), rounded, bias)


def _balance_and_round(weight: Tensor) -> tuple[Array, Rounded]:
    """Inputs that run large have small weights, so the weights alone show how to even them out.

    With the rotation, that brings the error down to bf16's, and needs no calibration data.
    """
    matrix = weight.flatten(1)
    squares = matrix.square()
    spread = ((squares.sum(1) + 1e-30).reciprocal() @ squares).sqrt()
    factors = int8.with_random_signs(((spread / (spread.mean() + 1e-30) + 0.01) ** 0.75).numpy())
    return factors, int8.round_rows(matrix, 1 / factors, "right")


BY_PRECISION: dict[str, type[Kernels]] = {"bf16": FusedKernels, "int16": Int16Kernels, "int8": Int8Kernels}
