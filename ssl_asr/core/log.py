"""Messages and progress, all on standard error."""

import logging
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from ssl_asr.core.errors import Problem
from ssl_asr.core.machine import is_main_process

_PROBLEMS_SHOWN = 20
_SECONDS_BETWEEN_LINES = 20


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looks sys.stderr up each time: a progress bar redirects it, to keep messages above itself.
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        print(prefix + record.getMessage(), file=sys.stderr, flush=True)


log = logging.getLogger("ssl_asr")
log.addHandler(_Handler())
log.setLevel(logging.INFO if is_main_process() else logging.ERROR)
log.propagate = False


def list_problems(problems: Sequence[Problem | str]) -> str:
    lines = [f"  {problem}" for problem in problems[:_PROBLEMS_SHOWN]]
    if len(problems) > _PROBLEMS_SHOWN:
        lines.append(f"  and {len(problems) - _PROBLEMS_SHOWN:,} more")
    return "\n".join(lines)


def spoken_duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


@contextmanager
def progress_bar(title: str, done: float = 0.0) -> Iterator[Callable[[float, str], None]]:
    """Yields `show(share done, note)`: a bar on a terminal, and otherwise a line now and then."""
    console = Console(stderr=True)
    live = console.is_terminal and log.isEnabledFor(logging.INFO)
    columns = (
        TextColumn(title, markup=False),
        BarColumn(20),
        TaskProgressColumn(),
        TextColumn("{task.description}", markup=False),
    )
    above = sys.stdout.isatty()  # results on the same terminal then scroll above the bar
    started = last_line = time.monotonic()
    with Progress(*columns, console=console, transient=True, redirect_stdout=above, disable=not live) as bar:
        task = bar.add_task("", total=1.0)

        def show(share: float, note: str) -> None:
            nonlocal last_line
            now = time.monotonic()
            if share > done:
                left = timedelta(seconds=round((now - started) * (1 - share) / (share - done)))
                note = f"{left} left  {note}".rstrip()
            bar.update(task, completed=share, description=note)
            if not live and now - last_line >= _SECONDS_BETWEEN_LINES:
                log.info("%s %3.0f%%  %s", title, 100 * share, note)
                last_line = now

        yield show
