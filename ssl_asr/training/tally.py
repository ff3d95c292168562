"""Figures that are added up on the device, and reach the host without making it wait."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

import torch
import torch.distributed
from torch import Tensor

from ssl_asr.core.frames import send
from ssl_asr.core.task import Ratio

Sums = dict[str, tuple[float, float]]


class Tally:
    """Named ratios."""

    def __init__(self) -> None:
        self._sums: dict[str, list[Tensor | float]] = defaultdict(lambda: [0.0, 0.0])

    def add(self, ratios: Mapping[str, Ratio], counts: bool = True) -> None:
        """Figures that do not count still give their names, so that all processes have the same."""
        for name, ratio in ratios.items():
            sums = self._sums[name]
            for side, value in enumerate(ratio if counts else ()):
                sums[side] += value.detach().double() if isinstance(value, Tensor) else value

    def over_processes(self, device: torch.device) -> "Totals":
        values = [value for pair in self._sums.values() for value in pair]
        on_host = send(torch.tensor([0 if isinstance(v, Tensor) else v for v in values], dtype=torch.float64), device)
        totals = torch.stack([v if isinstance(v, Tensor) else sent for v, sent in zip(values, on_host, strict=True)])
        if torch.distributed.is_initialized():
            torch.distributed.all_reduce(totals)
        return Totals(dict(zip(self._sums, totals.view(-1, 2), strict=True)))


class Totals(dict[str, Tensor]):
    """Each ratio's total and size, still on the device."""

    def start_fetching(self) -> "Fetching":
        return Fetching(self)


class Fetching:
    def __init__(self, totals: Totals) -> None:
        on_device = torch.stack(list(totals.values()))
        self._names, self._values = list(totals), on_device.to("cpu", non_blocking=True)
        self._arrived = torch.cuda.current_stream().record_event() if on_device.is_cuda else None

    def result(self) -> Sums:
        """Waits only for the work that was queued before the fetch."""
        if self._arrived:
            self._arrived.synchronize()
        return {name: (total, size) for name, (total, size) in zip(self._names, self._values.tolist(), strict=True)}


def add_up(tallies: Iterable[Sums]) -> Sums:
    sums: Sums = {}
    for tally in tallies:
        for name, (total, size) in tally.items():
            before = sums.get(name, (0.0, 0.0))
            sums[name] = before[0] + total, before[1] + size
    return sums


def means(sums: Sums) -> dict[str, float]:
    return {name: total / size for name, (total, size) in sums.items() if size}
