"""LoRA (Hu et al. 2021): a product of two thin matrices learns beside each frozen one."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ssl_asr.nn.kernels import Linear


class LowRankLinear(Linear):
    def __init__(self, frozen: Linear, rank: int) -> None:
        super().__init__(frozen.in_features, frozen.out_features, device="meta")
        self.weight, self.bias = frozen.weight, frozen.bias
        self.kernels, self.repays_precision = frozen.kernels, frozen.repays_precision
        self.down = nn.Parameter(frozen.weight.new_empty(rank, self.in_features).normal_(std=self.in_features**-0.5))
        self.up = nn.Parameter(frozen.weight.new_zeros(self.out_features, rank))

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input) + F.linear(F.linear(input, self.down), self.up)

    @torch.no_grad()
    def merged(self) -> Linear:
        plain = Linear(self.in_features, self.out_features, device="meta")
        plain.weight, plain.bias = nn.Parameter(self.weight + self.up @ self.down), self.bias
        plain.repays_precision = self.repays_precision
        return plain


def add_low_rank(root: nn.Module, rank: int) -> None:
    for name, module in list(root.named_modules()):
        if isinstance(module, Linear):
            root.set_submodule(name, LowRankLinear(module, rank))


def merge_low_rank(root: nn.Module) -> None:
    for name, module in list(root.named_modules()):
        if isinstance(module, LowRankLinear):
            root.set_submodule(name, module.merged())
