"""A unit for each frame of a corpus, on disk in parts that are written one by one."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from ssl_asr.core.files import atomically
from ssl_asr.core.geometry import SAMPLE_RATE, FrameGeometry
from ssl_asr.core.task import UNLABELLED, Units
from ssl_asr.data.table import Table

_TYPE = np.dtype("<i2")
_PART_SECONDS, _MOST_PARTS = 300, 4096


class UnitStore:
    """Where each unit lies follows from the table's durations and the encoder's frame arithmetic."""

    def __init__(self, folder: Path, table: Table, geometry: FrameGeometry) -> None:
        self.folder, self.stride = folder, geometry.stride
        samples = np.round(table.durations * SAMPLE_RATE).astype(np.int64)
        self._borders = np.cumsum([0, *map(geometry.frames, samples.tolist())])
        stretch = (np.cumsum(table.durations) - table.durations) // max(_PART_SECONDS, table.seconds / _MOST_PARTS)
        self._part_rows = np.flatnonzero(np.diff(stretch, prepend=-1, append=-1))

    @property
    def parts(self) -> range:
        return range(len(self._part_rows) - 1)

    def rows(self, part: int) -> range:
        return range(self._part_rows[part], self._part_rows[part + 1])

    def has(self, part: int) -> bool:
        return self._path(part).exists()

    def write(self, part: int, labelled: Iterable[tuple[int, Units]]) -> None:
        """Rows with their units. The frames of any row that does not come stay unlabelled."""
        rows = self.rows(part)
        with atomically(self._path(part)) as partial:
            units = np.memmap(partial, _TYPE, "w+", shape=self._borders[rows.stop] - self._borders[rows.start])
            units[:] = UNLABELLED
            for row, found in labelled:
                start, end = self._borders[row : row + 2] - self._borders[rows.start]
                units[start:end][: len(found)] = found[: end - start]
            units.flush()

    def read(self, row: int, first_sample: int, frames: int) -> Units:
        """For a crop that starts on a frame boundary."""
        part = int(np.searchsorted(self._part_rows, row, side="right")) - 1
        start = self._borders[row] + first_sample // self.stride
        offset, stored = start - self._borders[self._part_rows[part]], max(0, self._borders[row + 1] - start)
        units = np.full(frames, UNLABELLED, _TYPE)
        found = np.fromfile(self._path(part), _TYPE, min(frames, stored), offset=offset * _TYPE.itemsize)
        units[: len(found)] = found
        return units

    def _path(self, part: int) -> Path:
        return self.folder / f"{part:04d}.int16"
