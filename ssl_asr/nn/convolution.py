"""Convolutions over [time, channels], in the forms that are fastest."""

from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ssl_asr.nn.winograd import PairedProduct

_PAIRED_FROM_CHANNELS = 256
_FOURIER_FROM_KERNEL = 64


def _taps(values: Tensor, weight: Tensor, stride: int) -> Iterator[tuple[Tensor, Tensor]]:
    """Views of the input and of the weight for `stride` taps at a time.

    So few taps never overlap from one window to the next: they are rows of a matrix, with no copy.
    """
    windows = values.unfold(0, weight.shape[1], stride).mT  # [windows, kernel, channels]
    for first in range(0, weight.shape[1], stride):
        taps = slice(first, first + stride)
        yield windows[:, taps].flatten(1), weight[:, taps].flatten(1)


class _StridedProduct(torch.autograd.Function):
    """Autograd would build a full-sized zero tensor for each view; this accumulates in place."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, weight: Tensor, stride: int) -> Tensor:
        ctx.save_for_backward(values, weight)
        ctx.stride = stride
        (rows, kernel), *rest = _taps(values, weight, stride)
        output = rows @ kernel.T
        for rows, kernel in rest:
            output.addmm_(rows, kernel.T)
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor, None]:
        values, weight = ctx.saved_tensors
        to_weight = torch.cat([gradient.T @ rows for rows, _ in _taps(values, weight, ctx.stride)], dim=1)
        to_values = None
        if ctx.needs_input_grad[0]:
            to_values = torch.zeros_like(values)
            for rows, kernel in _taps(to_values, weight, ctx.stride):
                rows.addmm_(gradient, kernel)
        return to_values, to_weight.view_as(weight), None


class StridedConvolution(nn.Module):
    """An unpadded convolution, with its weight stored as [outputs, kernel, inputs]."""

    def __init__(self, inputs: int, outputs: int, kernel: int, stride: int, bias: bool) -> None:
        super().__init__()
        self.stride = stride
        self.weight = nn.Parameter(torch.empty(outputs, kernel, inputs))
        self.bias = nn.Parameter(torch.zeros(outputs)) if bias else None

    def forward(self, values: Tensor) -> Tensor:
        device = values.device.type
        dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else values.dtype
        values, weight = values.to(dtype).contiguous(), self.weight.to(dtype)
        paired = values.is_cpu and dtype == torch.float32 and (weight.shape[1], self.stride) == (3, 2)
        paired &= weight.shape[2] >= _PAIRED_FROM_CHANNELS
        output: Tensor = (
            PairedProduct.apply(values, weight) if paired else _StridedProduct.apply(values, weight, self.stride)
        )
        return output if self.bias is None else output + self.bias.to(dtype)


def grouped_convolution(values: Tensor, weight: Tensor) -> Tensor:
    """[time, channels] -> the same, zero-padded as wav2vec2 pads: `kernel // 2` rows come before."""
    channels, group_width, kernel = weight.shape
    # Not for recognition: its rounding depends on where in the batch an utterance lies.
    if values.is_cpu and weight.requires_grad and kernel >= _FOURIER_FROM_KERNEL and len(values) >= 4 * kernel:
        with torch.autocast("cpu", enabled=False):
            return _fourier_convolution(values.float(), weight).to(values.dtype)
    image = values[None, None].permute(0, 3, 1, 2)  # channels last, as both oneDNN and cuDNN prefer
    output = F.conv2d(image, weight[:, :, None], padding=(0, kernel // 2), groups=channels // group_width)
    return output.permute(0, 2, 3, 1).flatten(0, 2)[: len(values)]


def _fourier_convolution(values: Tensor, weight: Tensor) -> Tensor:
    """Overlap-save. With wav2vec2's 128 taps it takes a twentieth of the arithmetic."""
    channels, group_width, kernel = weight.shape
    size = 2 * kernel
    hop = size - kernel + 1
    padded = F.pad(values, (0, 0, kernel // 2, -len(values) % hop + (kernel - 1) // 2))
    blocks = torch.fft.rfft(padded.unfold(0, size, hop)).unflatten(1, (-1, group_width))  # [blocks, groups, in, bins]
    filters = torch.fft.rfft(weight, size).unflatten(0, (-1, group_width))  # [groups, out, in, bins]
    products = blocks.permute(3, 1, 0, 2).contiguous() @ filters.permute(3, 0, 2, 1).conj().contiguous()
    output: Tensor = torch.fft.irfft(products.permute(2, 1, 3, 0), size)[..., :hop]  # [blocks, groups, out, hop]
    return output.permute(0, 3, 1, 2).reshape(-1, channels)[: len(values)]
