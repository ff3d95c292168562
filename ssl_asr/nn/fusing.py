"""`torch.compile` for a GPU, where the passes over memory between the matrix products take much of the time."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ssl_asr.nn.kernels import Kernels


class CompilingKernels(Kernels):
    """Compiles only what treats each row alike. One graph then serves every block and every batch."""

    def __init__(self, backend: str | Callable[..., Any] = "inductor") -> None:
        super().__init__()
        self._backend = backend
        self._compiled: dict[Callable[..., Any], Any] = {}

    def fused[Function: Callable[..., Tensor]](self, function: Function) -> Function:
        if not torch.is_grad_enabled():  # validation is too short to repay graphs of its own
            return function
        if function not in self._compiled:
            compiled = torch.compile(function, dynamic=True, backend=self._backend)
            # Where Triton or a C compiler is missing, torch then warns and runs the function as it is.
            self._compiled[function] = torch._dynamo.config.patch(suppress_errors=True)(compiled)
        return self._compiled[function]  # type: ignore[no-any-return]
