"""Convolutions over [time, channels], in the forms that are fastest."""

from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

FOURIER_FROM_KERNEL = 64


def windows(values: Tensor, kernel: int, stride: int) -> Tensor:
    """[time, channels] -> [windows, kernel * channels], as a view whose rows may overlap."""
    return values.view(-1).unfold(0, kernel * values.shape[1], stride * values.shape[1])


def taps(values: Tensor, weight: Tensor, stride: int) -> Iterator[tuple[Tensor, Tensor]]:
    """Views of the input and of the weight for `stride` taps at a time.

    So few taps never overlap from one window to the next: they are rows of a matrix, with no copy.
    """
    rows, channels = windows(values, weight.shape[1], stride), values.shape[1]
    for first in range(0, weight.shape[1], stride):
        yield rows[:, first * channels : (first + stride) * channels], weight[:, first : first + stride].flatten(1)


def input_gradient_room(gradient: Tensor, shape: torch.Size, kernel: int, stride: int) -> Tensor:
    """For the first of the `taps` to overwrite and the others to add to. Only rows that the first miss are zeroed."""
    room = gradient.new_empty(shape)
    room[len(gradient) * stride if kernel >= stride else 0 :] = 0
    return room


class _StridedProduct(torch.autograd.Function):
    """Autograd would build a full-sized zero tensor for each view; this accumulates in place."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, weight: Tensor, bias: Tensor | None, stride: int) -> Tensor:
        ctx.save_for_backward(values, weight)
        ctx.stride = stride
        (rows, kernel), *rest = taps(values, weight, stride)
        output = F.linear(rows, kernel, bias)
        for rows, kernel in rest:
            output.addmm_(rows, kernel.T)
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        values, weight = ctx.saved_tensors
        to_weight = torch.cat([gradient.T @ rows for rows, _ in taps(values, weight, ctx.stride)], dim=1)
        to_values = None
        if ctx.needs_input_grad[0]:
            to_values = input_gradient_room(gradient, values.shape, weight.shape[1], ctx.stride)
            for number, (rows, kernel) in enumerate(taps(to_values, weight, ctx.stride)):
                rows.addmm_(gradient, kernel, beta=min(number, 1))
        return to_values, to_weight.view_as(weight), gradient.sum(0) if ctx.needs_input_grad[2] else None, None


def strided_convolution(values: Tensor, weight: Tensor, bias: Tensor | None, stride: int) -> Tensor:
    """[time, inputs] and [outputs, kernel, inputs] -> [windows, outputs], with no padding."""
    device = values.device.type
    dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else values.dtype
    bias = bias if bias is None else bias.to(dtype)
    output: Tensor = _StridedProduct.apply(values.to(dtype).contiguous(), weight.to(dtype), bias, stride)
    return output


def grouped_convolution(values: Tensor, weight: Tensor) -> Tensor:
    """[time, channels] -> the same, zero-padded as wav2vec2 pads: `kernel // 2` rows come before."""
    channels, group_width, kernel = weight.shape
    # Only to train: its rounding depends on where in the batch an utterance lies.
    if values.is_cpu and weight.requires_grad and kernel >= FOURIER_FROM_KERNEL and len(values) >= 4 * kernel:
        return fourier_convolution(values, fourier_filters(weight))
    # oneDNN finds a depthwise weight's gradient ten times faster if time is the image's height, and not its width.
    axis, padding = (3, (kernel // 2, 0)) if group_width == 1 and weight.requires_grad else (2, (0, kernel // 2))
    image = values[None].unsqueeze(axis - 1).permute(0, 3, 1, 2)  # channels last, as both oneDNN and cuDNN prefer
    output: Tensor = F.conv2d(image, weight.unsqueeze(axis), padding=padding, groups=channels // group_width)
    return output.permute(0, 2, 3, 1).flatten(0, 2)[: len(values)]


def fourier_filters(weight: Tensor) -> Tensor:
    """[channels, group width, kernel] -> [kernel + 1 bins, groups, in, out]"""
    _, width, kernel = weight.shape
    # As a matrix product: it lands in the order wanted, and its gradient is far cheaper than `rfft`'s.
    angles = torch.outer(torch.arange(kernel + 1), torch.arange(kernel)).double() * (torch.pi / kernel)
    filters = weight.unflatten(0, (-1, width)).transpose(1, 2).reshape(-1, kernel).T
    with torch.autocast("cpu", enabled=False):
        spectra = torch.complex(angles.cos().float() @ filters, angles.sin().float() @ filters)
    return spectra.view(kernel + 1, -1, width, width)


def fourier_convolution(values: Tensor, filters: Tensor) -> Tensor:
    """`grouped_convolution` by overlap-save. With wav2vec2's 128 taps it takes a twentieth of the arithmetic."""
    hop, groups = filters.shape[:2]
    kernel = hop - 1
    padded = F.pad(values.float(), (0, 0, kernel // 2, -len(values) % hop + (kernel - 1) // 2))
    blocks = torch.fft.rfft(padded.unfold(0, 2 * kernel, hop)).unflatten(1, (groups, -1))  # [blocks, groups, in, bins]
    products = blocks.permute(3, 1, 0, 2).contiguous() @ filters  # autocast leaves complex numbers alone
    output: Tensor = torch.fft.irfft(products.permute(2, 1, 3, 0), 2 * kernel)[..., :hop]  # [blocks, groups, out, hop]
    return output.permute(0, 3, 1, 2).flatten(2).flatten(0, 1)[: len(values)].to(values.dtype)
