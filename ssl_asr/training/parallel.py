"""How the processes hold a task's weights: each a copy (DDP), or each a shard (FSDP)."""

import os
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from accelerate import Accelerator
from torch import Tensor, nn

from ssl_asr.core.task import Task
from ssl_asr.encoders.encoder import Encoder


class Copies:
    #: Whether every process must make the same number of forward passes.
    in_lockstep = False

    def __init__(self, task: Task, accelerator: Accelerator) -> None:
        self.task, self.accelerator = task, accelerator
        self.module = self._wrap()

    def _wrap(self) -> nn.Module:
        wrapped: nn.Module = self.accelerator.prepare_model(self.task)
        return wrapped

    def accumulating(self) -> AbstractContextManager[Any]:
        """For all of an update's batches but the last."""
        context: AbstractContextManager[Any] = self.accelerator.no_sync(self.module)
        return context

    def gather(self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Every process must call this. Process 0 gets the tensors whole."""
        return dict(tensors)

    def load_weights(self, weights: Mapping[str, Tensor]) -> None:
        own = self.task.model.state_dict()
        self.task.model.load_state_dict({name: placed_like(weights[name], own[name]) for name in own})


class Shards(Copies):
    """Applied here and not by Accelerate, which would do so on GPUs only, where no test reaches."""

    in_lockstep = True

    def _wrap(self) -> nn.Module:
        from torch.distributed.device_mesh import init_device_mesh
        from torch.distributed.fsdp import fully_shard, register_fsdp_forward_method  # slow to import

        mesh = init_device_mesh(self.accelerator.device.type, (self.accelerator.num_processes,))
        for encoder in [module for module in self.task.modules() if isinstance(module, Encoder)]:
            encoder.run_dropped_blocks = True
            for block in encoder.blocks:
                fully_shard(block, mesh=mesh)
        fully_shard(self.task, mesh=mesh, reshard_after_forward=True)
        register_fsdp_forward_method(self.task, "validate")
        return self.task

    def accumulating(self) -> AbstractContextManager[Any]:
        return nullcontext()  # gradients are sharded after each batch, or they would all be whole

    def gather(self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        gathered = ((name, whole(tensor)) for name, tensor in tensors.items())
        return {name: tensor.cpu() for name, tensor in gathered if self.accelerator.is_main_process}


def wants_shards(accelerator: Accelerator) -> bool:
    return accelerator.num_processes > 1 and os.environ.get("ACCELERATE_USE_FSDP", "").lower() == "true"


def distribute(task: Task, accelerator: Accelerator) -> Copies:
    return (Shards if wants_shards(accelerator) else Copies)(task, accelerator)


def whole(tensor: Any) -> Tensor:
    full: Tensor = tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor
    return full


def placed_like(tensor: Tensor, other: Any) -> Tensor:
    """This process's shard of a whole tensor, if the other is sharded."""
    if not hasattr(other, "placements") or tensor.shape != other.shape:
        return tensor
    from torch.distributed.tensor import distribute_tensor

    return distribute_tensor(tensor.to(other.device), other.device_mesh, other.placements, src_data_rank=None)
