"""Acting on a signal at the end of a step, not in the middle of one."""

import signal
import threading
from types import FrameType
from typing import Any, Self

STOP = signal.SIGINT, signal.SIGTERM
SAVE = signal.SIGUSR1


class Signals:
    """While entered, notes these signals. A second Ctrl-C interrupts at once."""

    def __init__(self, *numbers: int) -> None:
        self.numbers = numbers
        self.noted: set[int] = set()
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():  # no other thread may set handlers
            self._previous = {number: signal.signal(number, self._note) for number in self.numbers}
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def _note(self, number: int, frame: FrameType | None) -> None:
        if number == signal.SIGINT and number in self.noted:
            raise KeyboardInterrupt
        self.noted.add(number)
