"""Failures that the user can mend, as opposed to bugs."""

from dataclasses import dataclass


class UserError(Exception):
    """Bad input or settings. The message names the file, line or key."""


class TrainingError(Exception):
    """A run that collapsed or diverged. The message gives the cause and a remedy."""


class Interrupted(BaseException):
    """A signal stopped a run, after its checkpoint was saved. Like Ctrl-C, it passes `except Exception`."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.signal_number = signal_number


@dataclass(frozen=True, slots=True)
class Problem:
    """Something wrong with one entry of a corpus."""

    file: str
    line: int | None
    message: str

    def __str__(self) -> str:
        place = self.file if self.line is None else f"{self.file}:{self.line}"
        return f"{place}: {self.message}"
