"""The audio file that a corpus means. Each tool has its own idea of where paths start."""

import os
from pathlib import Path

from ssl_asr.audio.files import SUFFIXES

_SUBFOLDERS = "clips", "wavs", "wav", "audio"
_LEFT_OFF = "", ".wav", ".flac", ".mp3"


class Finder:
    def __init__(self, folder: Path) -> None:
        self._folder = str(folder)
        self._nearby = [self._folder, *(str(folder / name) for name in _SUBFOLDERS if (folder / name).is_dir())]
        self._homes = [*self._nearby, *map(str, folder.absolute().parents), os.getcwd()]

    def __call__(self, name: str) -> str:
        """Where it is; or else where it would be, beside the table. A bare name is only looked for nearby."""
        name = name.replace("\\", "/")
        for ending in [""] if os.path.splitext(name)[1].lower() in SUFFIXES else _LEFT_OFF:
            for home in self._homes if "/" in name else self._nearby:
                if os.path.isfile(path := os.path.join(home, name + ending)):
                    return path
        return os.path.join(self._folder, name)
