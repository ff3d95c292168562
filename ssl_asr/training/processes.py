"""One process or several, through Accelerate."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from datetime import timedelta
from typing import TypeVar

import torch
from accelerate import Accelerator, DistributedDataParallelKwargs, InitProcessGroupKwargs
from accelerate.utils import broadcast_object_list, gather_object
from torch import Tensor

from ssl_asr.core.errors import TrainingError, UserError
from ssl_asr.core.task import Ratio
from ssl_asr.nn.device import default_device

Result = TypeVar("Result")


def start_accelerator() -> Accelerator:
    handlers = [
        # LayerDrop leaves parameters unused.
        DistributedDataParallelKwargs(find_unused_parameters=True),
        # The others wait while process 0 prepares.
        InitProcessGroupKwargs(backend=None, timeout=timedelta(hours=2)),
    ]
    # Accelerate fixes its precision once for the life of a process, and a Python session may hold many runs.
    return Accelerator(cpu=default_device().type == "cpu", mixed_precision="no", kwargs_handlers=handlers)


def on_main(accelerator: Accelerator, action: Callable[[], Result]) -> Result:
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


def from_every_process(value: Result) -> list[Result]:
    gathered: list[Result] = gather_object([value])
    return gathered


class Tally:
    """Named ratios, added up on the device and fetched in one transfer."""

    def __init__(self) -> None:
        self._sums: dict[str, list[Tensor | float]] = defaultdict(lambda: [0.0, 0.0])

    def add(self, ratios: Mapping[str, Ratio]) -> None:
        for name, ratio in ratios.items():
            for side, value in enumerate(ratio):
                self._sums[name][side] += value.detach().double() if isinstance(value, Tensor) else value

    def fetch(self) -> dict[str, tuple[float, float]]:
        values = [value for pair in self._sums.values() for value in pair]
        tensors = [value for value in values if isinstance(value, Tensor)]
        fetched = iter(torch.stack(tensors).tolist() if tensors else [])
        numbers = iter([next(fetched) if isinstance(value, Tensor) else value for value in values])
        return {name: (next(numbers), next(numbers)) for name in self._sums}


def add_up(tallies: Iterable[Mapping[str, tuple[float, float]]]) -> dict[str, tuple[float, float]]:
    sums: dict[str, tuple[float, float]] = {}
    for tally in tallies:
        for name, (total, size) in tally.items():
            before = sums.get(name, (0.0, 0.0))
            sums[name] = before[0] + total, before[1] + size
    return sums


def means(sums: Mapping[str, tuple[float, float]]) -> dict[str, float]:
    return {name: total / size for name, (total, size) in sums.items() if size}
