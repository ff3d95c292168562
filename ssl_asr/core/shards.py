"""Audio that lies inside a Parquet, Arrow or tar file, on disk or on the hub. It is read in place, never unpacked.

A member has a path like any file: `train.parquet::audio,3,17/name.flac` is row 17 of row group 3, and
`train.tar::512,9000/name.flac` is 9,000 bytes from byte 512.
"""

import io
import os
import re
import threading
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import IO, Any, NamedTuple
from urllib.parse import quote, unquote

from ssl_asr.core.files import PathLike
from ssl_asr.core.hub import hub_path, open_on_hub

SHARD_SUFFIXES = ".parquet", ".arrow", ".tar"

_MEMBER = re.compile(r"(.+\.(?:parquet|arrow|tar))::([^/]+)/[^/]*", re.IGNORECASE)
_CACHE_BYTES = 2**30


class Member(NamedTuple):
    shard: str
    place: list[str]

    @property
    def kind(self) -> str:
        return self.shard.rpartition(".")[2].lower()


def member_path(shard: str, name: str, *place: object) -> str:
    plain = re.split(r"[/\\]", name)[-1].replace("::", "_")
    return f"{shard}::{','.join(quote(str(part), safe='') for part in place)}/{plain}"


def member_of(path: PathLike) -> Member | None:
    found = _MEMBER.fullmatch(os.fspath(path)) if "::" in os.fspath(path) else None
    return Member(hub_path(found[1]) or found[1], list(map(unquote, found[2].split(",")))) if found else None


def block_of(path: str) -> int:
    """Equal, and not 0, for members that can only be read together."""
    member = member_of(path)
    return (
        1 | zlib.crc32(ascii((member.shard, member.place[:2])).encode()) if member and member.kind == "parquet" else 0
    )


def real_path(audio: str) -> str:
    return hub_path(audio) or os.path.realpath(audio)


@contextmanager
def open_shard(shard: str) -> Iterator[IO[bytes]]:
    with open_on_hub(shard) if hub_path(shard) else open(shard, "rb") as file:
        yield file


def open_audio(path: PathLike) -> IO[bytes]:
    """A file or a member. Raises `OSError`."""
    if not (member := member_of(path)):
        return open(path, "rb")
    try:
        return io.BytesIO(_content(member))
    except OSError:
        raise
    except Exception as error:  # Arrow's own, the hub client's, or a place that the shard does not have
        raise OSError(0, f"{type(error).__name__}: {error}".splitlines()[0]) from None


def _content(member: Member) -> bytes:
    if member.kind == "tar":
        start, size = map(int, member.place)
        with open_shard(member.shard) as file:
            size = min(size, file.seek(0, os.SEEK_END))
            file.seek(start)
            return file.read(size)
    column, group, row = member.place
    values = (
        arrow_table(member.shard)[column] if member.kind == "arrow" else _ROW_GROUPS(member.shard, column, int(group))
    )
    content = values[int(row)].as_py()
    return bytes(content["bytes"] if isinstance(content, dict) else content)


def arrow_table(shard: str) -> Any:
    return _mapped(shard, os.stat(shard).st_mtime_ns)


@lru_cache(256)
def _mapped(shard: str, version: int) -> Any:
    import pyarrow

    return pyarrow.ipc.open_stream(pyarrow.memory_map(shard)).read_all()


class _RowGroups:
    """Keeps the last that were used."""

    def __init__(self) -> None:
        self._kept: dict[tuple[object, ...], Any] = {}
        self._lock = threading.Lock()

    def __call__(self, shard: str, column: str, group: int) -> Any:
        from pyarrow import parquet

        key = shard, column, group, hub_path(shard) or os.stat(shard).st_mtime_ns
        with self._lock:
            if (values := self._kept.pop(key, None)) is None:
                with open_shard(shard) as file:
                    values = parquet.ParquetFile(file).read_row_group(group, [column], use_threads=False)[column]
                while self._kept and sum(one.nbytes for one in self._kept.values()) > _CACHE_BYTES:
                    del self._kept[next(iter(self._kept))]
            return self._kept.setdefault(key, values)


_ROW_GROUPS = _RowGroups()
