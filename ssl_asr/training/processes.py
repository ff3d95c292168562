"""One process or several, through Accelerate."""

import atexit
import os
from collections.abc import Callable
from datetime import timedelta

import torch
from accelerate import Accelerator, DistributedDataParallelKwargs, InitProcessGroupKwargs
from accelerate.utils import broadcast_object_list, gather_object

from ssl_asr.core.errors import TrainingError, UserError
from ssl_asr.core.machine import usable_cores
from ssl_asr.nn.device import default_device


def start_accelerator() -> Accelerator:
    handlers = [
        # LayerDrop leaves parameters unused.
        DistributedDataParallelKwargs(find_unused_parameters=True),
        # The others wait while process 0 prepares, which may be a download or a pass over a corpus.
        InitProcessGroupKwargs(backend=None, timeout=timedelta(hours=24)),
    ]
    # Accelerate fixes its precision once for the life of a process, and a Python session may hold many runs.
    accelerator = Accelerator(cpu=default_device().type == "cpu", mixed_precision="no", kwargs_handlers=handlers)
    if "OMP_NUM_THREADS" not in os.environ:  # Accelerate shares out the whole machine's cores, whatever the affinity
        torch.set_num_threads(min(torch.get_num_threads(), usable_cores()))
    atexit.unregister(_leave_processes)  # that of an earlier run
    atexit.register(_leave_processes)
    return accelerator


def _leave_processes() -> None:
    """A process may abort if the group's threads are still running when Python ends."""
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()


def on_main[Result](accelerator: Accelerator, action: Callable[[], Result]) -> Result:
    """Runs on process 0 alone. Every process gets its result, or its message to the user."""
    outcome: list[Result | Exception | None] = [None]
    if accelerator.is_main_process:
        try:
            outcome[0] = action()
        except (UserError, TrainingError) as error:
            outcome[0] = error
    result: Result | Exception = broadcast_object_list(outcome)[0]
    if isinstance(result, Exception):
        raise result
    return result


def on_every_process(action: Callable[[], None]) -> None:
    """Returns when all are done. A message to the user from any of them stops them all."""
    failure = None
    try:
        action()
    except UserError as error:
        failure = error
    if failure := next(filter(None, from_every_process(failure)), None):
        raise failure


def from_every_process[Result](value: Result) -> list[Result]:
    gathered: list[Result] = gather_object([value])
    return gathered
