"""Convolutions that tell a frame where its neighbours are, before the first block."""

from typing import Annotated, Literal

import torch
import torch.nn.functional as F
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from ssl_asr.config.settings import Settings
from ssl_asr.encoders.context import Context
from ssl_asr.nn.kernels import GroupedConvolution, UsesKernels


class ConvolutionConfig(Settings):
    """wav2vec2's: one wide convolution, with each tap's weights normalised."""

    kind: Literal["convolution"] = "convolution"
    kernel: PositiveInt = 128
    groups: PositiveInt = 16

    def build(self, width: int) -> nn.Module:
        return PositionConvolution(width, self.kernel, self.groups)


class PositionConvolution(UsesKernels):
    def __init__(self, width: int, kernel: int, groups: int) -> None:
        super().__init__()
        direction = torch.randn(width, width // groups, kernel) * 2 / (kernel * width) ** 0.5
        self.direction = nn.Parameter(direction)
        self.gain = nn.Parameter(direction.square().sum((0, 1), keepdim=True).sqrt())
        self.bias = nn.Parameter(torch.zeros(width))

    def forward(self, values: Tensor, context: Context) -> Tensor:
        weight = self.kernels.derived(self.direction, self._normalised)
        convolved = self.kernels.convolve(values, context.packing, context.chunks, weight)
        return self.kernels.gelu(convolved + self.bias.to(convolved.dtype))

    def _normalised(self, direction: Tensor) -> Tensor:
        return direction * (self.gain * direction.square().sum((0, 1)).rsqrt())


class StackConfig(Settings):
    """data2vec's: several narrow convolutions."""

    kind: Literal["stack"] = "stack"
    kernel: PositiveInt = 19
    groups: PositiveInt = 16
    depth: int = Field(5, gt=0, le=256)

    def build(self, width: int) -> nn.Module:
        return PositionStack(width, self)


class PositionStack(UsesKernels):
    def __init__(self, width: int, config: StackConfig) -> None:
        super().__init__()
        shape = width, config.kernel, config.groups
        self.layers = nn.ModuleList(GroupedConvolution(*shape, bias=True) for _ in range(config.depth))

    def forward(self, values: Tensor, context: Context) -> Tensor:
        for layer in self.layers:
            values = self.kernels.gelu(F.layer_norm(layer(values, context.packing, context.chunks), values.shape[1:]))
        return values


class NoPositionConfig(Settings):
    kind: Literal["none"] = "none"

    def build(self, width: int) -> None:
        return None


PositionConfig = Annotated[ConvolutionConfig | StackConfig | NoPositionConfig, Field(discriminator="kind")]
