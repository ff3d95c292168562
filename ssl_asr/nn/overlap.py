"""Keeping a GPU busy while the host reads its last result."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache

import torch


def one_ahead[Item, Result](
    compute: Callable[[Item], Result], items: Iterable[Item], device: torch.device
) -> Iterator[tuple[Item, Result]]:
    """Each item with its result. On a GPU the next is then queued already, on a stream that readers do not wait for."""
    if device.type != "cuda":
        yield from ((item, compute(item)) for item in items)
        return
    main, side = torch.cuda.current_stream(), _side_stream(torch.cuda.current_device())
    ready: list[tuple[Item, Result]] = []
    for item in items:
        main.wait_stream(side)  # for the result that is handed over next
        side.wait_stream(main)  # which may still be reading memory that has been freed
        with torch.cuda.stream(side):
            result = compute(item)
        yield from ready
        ready = [(item, result)]
    main.wait_stream(side)
    yield from ready


@cache
def _side_stream(device: int) -> torch.cuda.Stream:
    """Always the same, since each stream has memory of its own."""
    return torch.cuda.Stream(device)
