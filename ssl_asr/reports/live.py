"""A stream's words as text."""

import shutil
from typing import TextIO

from rich.cells import cell_len, set_cell_size

from ssl_asr.inference.stream import Update

_ERASE_TO_THE_END, _DIM, _PLAIN = "\x1b[K", "\x1b[2m", "\x1b[0m"


class LiveText:
    """Final words, once each. A terminal also shows the partial ones, dimmed."""

    def __init__(self, out: TextIO) -> None:
        self.out, self._line = out, ""

    def show(self, update: Update) -> None:
        if not self.out.isatty():
            for word in update.final:
                self._write(self._line + word.word)
                self._line = " "
            return
        room = shutil.get_terminal_size().columns - 1
        for word in update.final:
            if cell_len(f"{self._line}{word.word} ") > room:
                self.end()
            self._line += f"{word.word} "
        guess = " ".join(word.word for word in update.partial)
        guess = set_cell_size(guess, max(0, room - cell_len(self._line))).rstrip()
        self._write(f"\r{self._line}{_DIM}{guess}{_PLAIN}{_ERASE_TO_THE_END}")

    def end(self) -> None:
        self._write(f"\r{self._line}{_ERASE_TO_THE_END}\n" if self.out.isatty() else "\n")
        self._line = ""

    def _write(self, text: str) -> None:
        print(text, end="", file=self.out, flush=True)
