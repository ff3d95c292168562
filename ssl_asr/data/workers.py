"""Decoding ahead of the device."""

import os
import pickle
import signal
import tempfile
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from multiprocessing.reduction import DupFd
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset

from ssl_asr.core.machine import usable_cores

_MOST_WORKERS = 12


def default_workers(device: torch.device) -> int:
    """None on a CPU, whose cores are all busy. For a GPU, this process's other cores."""
    return 0 if device.type == "cpu" else min(_MOST_WORKERS, max(1, usable_cores() - 1))


def prefetch[Item, Loaded](
    load: Callable[[Item], Loaded], items: Iterable[Item], workers: int, each: int = 1
) -> Iterator[Loaded]:
    """`map`, with threads working `each` items ahead. The decoders and the resampler release the interpreter's lock."""
    if not workers:
        yield from map(load, items)
        return
    pool = ThreadPoolExecutor(workers)
    pending: deque[Future[Loaded]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(load, item))
            if len(pending) > each * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


class _Parcel:
    """Unpickles as its content, which travels in a file that has no name.

    A pipe takes 64 KB at a time, each under the reader's interpreter lock, and a GPU eats hundreds of MB a second.
    """

    def __init__(self, content: object) -> None:
        with tempfile.TemporaryFile() as file:
            pickle.dump(content, file, protocol=5)  # which writes arrays with no copy
            self.handle = DupFd(file.fileno())

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpacked, (self.handle,)


def _unpacked(handle: Any) -> Any:
    with open(handle.detach(), "rb") as file:
        file.seek(0)
        return pickle.load(file)


class _Calls[Item](Dataset[_Parcel]):
    def __init__(self, load: Callable[[Item], object]) -> None:
        self.load = load

    def __getitem__(self, index: Item) -> _Parcel:
        return _Parcel(self.load(index))


def _leave_signals_to_the_parent(worker: int) -> None:
    """A terminal or a scheduler signals the whole group, and the parent needs its workers to finish the step."""
    numbers = {signal.SIGINT, signal.SIGTERM, signal.SIGUSR1}
    signal.pthread_sigmask(signal.SIG_BLOCK, numbers)

    def exit_when_the_parent_says() -> None:
        while signal.sigwaitinfo(numbers).si_pid != os.getppid():
            pass
        os._exit(0)

    threading.Thread(target=exit_when_the_parent_says, daemon=True).start()


def in_processes[Item, Loaded](
    load: Callable[[Item], Loaded], items: Iterable[Item], workers: int, pin: bool
) -> Iterator[Loaded]:
    """`map`, with forked processes working ahead. Unlike threads, they take no time from the one that feeds a GPU."""
    if not workers:
        yield from map(load, items)
        return
    yield from DataLoader(
        _Calls(load),
        batch_size=None,
        sampler=items,
        num_workers=workers,
        collate_fn=lambda loaded: loaded,
        pin_memory=pin,
        worker_init_fn=_leave_signals_to_the_parent,
        multiprocessing_context="fork",
        prefetch_factor=1,
    )
