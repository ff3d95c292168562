"""Finding out before step one whether the heaviest batch fits."""

import resource
import sys
from collections.abc import Callable

import torch

from ssl_asr.core.errors import UserError
from ssl_asr.core.log import log
from ssl_asr.core.task import Batch, Task
from ssl_asr.nn.device import Precision, autocast


def peak_memory_bytes(device: torch.device) -> int:
    """The GPU's tensors, or the whole process on a CPU."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def fit_batch_seconds(task: Task, heaviest: Callable[[float], Batch], seconds: float, precision: Precision) -> float:
    """Halves `seconds` until the heaviest batch of that size trains. The update keeps its size by accumulation."""
    while not _fits(task, batch := heaviest(seconds), precision):
        if len(batch.examples) == 1:
            raise UserError(
                f"one utterance of {batch.seconds:.0f} s does not fit in the device's memory; "
                "set gradient_checkpointing=true, or use shorter utterances or a smaller encoder"
            )
        seconds = min(seconds, batch.seconds) / 2
        log.info("out of memory; trying batches of %.0f s", seconds)
    return seconds


def _fits(task: Task, batch: Batch, precision: Precision) -> bool:
    trained = [parameter for parameter in task.parameters() if parameter.requires_grad]
    try:
        # Stands in for Adam's two moments, the accumulated gradient and DDP's copy of it.
        ballast = [torch.empty_like(parameter) for parameter in 4 * trained]
        with autocast(precision, ballast[0].device):
            loss = task.train()(batch.to(ballast[0].device), 1.0)
        loss.total.backward()
    except torch.OutOfMemoryError:
        return False
    finally:
        task.zero_grad()
    return True
