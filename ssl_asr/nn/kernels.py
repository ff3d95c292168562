"""The operations that take an encoder's time. A faster path replaces some of them, never the modules."""

from collections.abc import Callable
from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ssl_asr.core.frames import Packing
from ssl_asr.nn.attention import self_attention
from ssl_asr.nn.chunks import Chunks
from ssl_asr.nn.convolution import grouped_convolution, strided_convolution
from ssl_asr.nn.random import dropout

#: With fewer rows, BLAS switches to kernels that round differently. Twelve layers turn that into 1e-3 in the logits.
MIN_ROWS = 16


class Kernels:
    """torch's own, for any device and precision. No row's result depends on how many rows come with it."""

    #: What the front end pads its frames to a multiple of, to keep that promise.
    row_multiple = MIN_ROWS

    def __init__(self, weights_are_final: bool = False) -> None:
        self.weights_are_final = weights_are_final
        self._derived: dict[Tensor, Any] = {}

    def derived[Derived](self, weight: Tensor, derive: Callable[[Tensor], Derived]) -> Derived:
        """`derive(weight)`, worked out only once if the weights are final. It is never saved."""
        if not self.weights_are_final:
            return derive(weight)
        if weight not in self._derived:
            self._derived[weight] = derive(weight)
        return cast(Derived, self._derived[weight])

    @property
    def need_compiling(self) -> bool:
        """Whether their first use will wait for a compiler."""
        return False

    def more_exact(self) -> "Kernels":
        """For the modules where precision buys the most for its cost."""
        return self

    def fused[Function: Callable[..., Tensor]](self, function: Function) -> Function:
        """`function`, or a compiled form of it. It must treat all rows alike."""
        return function

    def linear(self, values: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if not values.is_cpu or len(values) >= MIN_ROWS:
            return F.linear(values, weight, bias)
        return F.linear(F.pad(values, (0, 0, 0, MIN_ROWS - len(values))), weight, bias)[: len(values)]

    def strided_convolution(self, values: Tensor, weight: Tensor, bias: Tensor | None, stride: int) -> Tensor:
        return strided_convolution(values, weight, bias, stride)

    def grouped_convolution(self, values: Tensor, packing: Packing, weight: Tensor, causal: bool = False) -> Tensor:
        if values.is_cpu and not torch.is_grad_enabled() and weight.shape[1] > 1 and len(packing.lengths) > 1:
            # On some CPUs, oneDNN's rounding depends on where in the batch an utterance lies.
            each = ((one, Packing([len(one)], packing.device)) for one in values.split_with_sizes(packing.lengths))
            return torch.cat([self.grouped_convolution(*one, weight, causal) for one in each])
        # The zeros between utterances are the padding that each would get alone. A causal window is a centred one
        # over delayed frames.
        kernel = weight.shape[-1]
        delay = (kernel - 1) // 2 if causal else 0
        slots = [length + kernel // 2 + delay for length in packing.lengths]
        rows = packing.rows_in(slots)
        length = sum(slots) - kernel // 2
        if not values.is_cpu:  # cuDNN plans each new length, which takes longer than the convolution
            length += -length % 2 ** max(8, length.bit_length() - 3)
        spaced = values.new_zeros(length, values.shape[1]).index_copy_(0, rows + delay, values)
        return grouped_convolution(spaced, weight).index_select(0, rows)

    def convolve(
        self, values: Tensor, packing: Packing, chunks: Chunks | None, weight: Tensor, causal: bool = False
    ) -> Tensor:
        """`grouped_convolution`. In chunks, each is a sequence of its own, after the frames that it reaches back to."""
        if chunks is None:
            return self.grouped_convolution(values, packing, weight, causal)
        windows = chunks.windows(values, before := weight.shape[-1] - 1 if causal else weight.shape[-1] // 2)
        each = Packing([windows.shape[1]] * len(windows), packing.device)
        convolved = self.grouped_convolution(windows.flatten(0, 1), each, weight, causal)
        return chunks.packed(convolved.view(windows.shape)[:, before:])

    def gelu(self, values: Tensor, dropout_rate: float = 0.0) -> Tensor:
        return dropout(F.gelu(values), dropout_rate)

    def self_attention(self, qkv: Tensor, packing: Packing, dropout_rate: float) -> Tensor:
        return self_attention(qkv, packing, dropout_rate)


class UsesKernels(nn.Module):
    kernels = Kernels()
    repays_precision = False


def use_kernels(model: nn.Module, kernels: Kernels) -> None:
    more_exact = kernels.more_exact()
    for module in model.modules():
        if isinstance(module, UsesKernels):
            module.kernels = more_exact if module.repays_precision else kernels


class Linear(nn.Linear, UsesKernels):
    def forward(self, input: Tensor) -> Tensor:
        return self.kernels.linear(input, self.weight, self.bias)


class StridedConvolution(UsesKernels):
    """An unpadded convolution, with its weight stored as [outputs, kernel, inputs]."""

    def __init__(self, inputs: int, outputs: int, kernel: int, stride: int, bias: bool) -> None:
        super().__init__()
        self.stride = stride
        self.weight = nn.Parameter(nn.init.kaiming_normal_(torch.empty(outputs, kernel, inputs)))
        self.bias = nn.Parameter(torch.zeros(outputs)) if bias else None

    def forward(self, values: Tensor) -> Tensor:
        return self.kernels.strided_convolution(values, self.weight, self.bias, self.stride)


class GroupedConvolution(UsesKernels):
    """Keeps the width and the length of each sequence."""

    def __init__(self, width: int, kernel: int, groups: int, bias: bool, causal: bool = False) -> None:
        super().__init__()
        self.causal = causal
        self.weight = nn.Parameter(nn.init.kaiming_normal_(torch.empty(width, width // groups, kernel), a=1))
        self.bias = nn.Parameter(torch.zeros(width)) if bias else None

    def forward(self, values: Tensor, packing: Packing, chunks: Chunks | None = None) -> Tensor:
        convolved = self.kernels.convolve(values, packing, chunks, self.weight, self.causal)
        return convolved if self.bias is None else convolved + self.bias.to(convolved.dtype)
