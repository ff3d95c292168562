"""Millions of utterances in little memory: their numbers in arrays, and their text in a temporary file."""

import marshal
import math
import os
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ssl_asr.core.files import writing
from ssl_asr.core.shards import block_of
from ssl_asr.data.corpus import Utterance

_COLUMNS = {
    "at": "i8",
    "size": "i4",
    "start": "f8",
    "duration": "f8",
    "recording": "i8",
    "speaker": "i8",
    "group": "i4",
    "block": "u4",
}
_ROW = np.dtype(list(_COLUMNS.items()))
NO_SPEAKER = 0


class _Store:
    """Records that threads and forked workers can read at once."""

    def __init__(self) -> None:
        self.file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self.file.close)

    def write(self, utterances: Iterable[Utterance]) -> Iterator[tuple[int, int, float, float, int, int, int, int]]:
        at = 0
        for one in utterances:
            size = self.file.write(marshal.dumps(tuple(one)))
            speaker = NO_SPEAKER if one.speaker is None else hash(one.speaker)
            start = math.nan if one.start is None else one.start
            yield at, size, start, one.duration, hash(os.path.normpath(one.audio)), speaker, 0, block_of(one.audio)
            at += size
        self.file.flush()

    def read(self, at: int, size: int) -> Utterance:
        return Utterance(*marshal.loads(os.pread(self.file.fileno(), size, at)))


@dataclass(frozen=True)
class Table:
    """`recording` and `speaker` in `rows` are equal where those are; their values differ from process to process.

    `group` numbers the corpora and languages that a run mixes. `block` is equal for the rows of a Parquet row group.
    """

    rows: NDArray[np.void]
    _store: _Store

    @classmethod
    def of(cls, utterances: Iterable[Utterance]) -> Self:
        with writing(tempfile.gettempdir()):
            store = _Store()
            return cls(np.fromiter(store.write(utterances), _ROW), store)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """For parts that were taken from one table."""
        return cls(np.concatenate([part.rows for part in parts]), parts[0]._store)

    @property
    def durations(self) -> NDArray[np.float64]:
        return self.rows["duration"]

    @property
    def offsets(self) -> NDArray[np.float64]:
        return np.where(np.isnan(self.rows["start"]), 0.0, self.rows["start"])

    @property
    def seconds(self) -> float:
        return float(self.durations.sum())

    def seconds_by_group(self, groups: int) -> NDArray[np.float64]:
        return np.bincount(self.rows["group"], self.durations, groups).astype(float)

    def take(self, which: NDArray[Any]) -> Self:
        """A copy of some rows, by their indices or a mask."""
        return replace(self, rows=self.rows[which])

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> Utterance:
        at, size, start, duration, *_ = self.rows[index].item()
        return self._store.read(at, size)._replace(start=None if math.isnan(start) else start, duration=duration)

    def __iter__(self) -> Iterator[Utterance]:
        return map(self.__getitem__, range(len(self)))
