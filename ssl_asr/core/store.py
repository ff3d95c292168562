"""Results that are kept on disk as they come, so that the same command again goes on where it stopped."""

import hashlib
import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Self

from ssl_asr.core.errors import UserError
from ssl_asr.core.files import PathLike, writing
from ssl_asr.core.shards import member_of, real_path

_SECONDS_BETWEEN_COMMITS = 1.0


def key_of(*facts: object) -> bytes:
    return hashlib.blake2b(ascii(facts).encode(), digest_size=16).digest()


def file_version(path: PathLike) -> tuple[object, ...]:
    name = real_path(os.fspath(path))
    try:
        status = os.stat(member.shard if (member := member_of(path)) else path)
    except OSError:
        return (name,)  # it is on the hub, or reading it will name the cause
    return name, status.st_size, status.st_mtime_ns


class Store:
    """Its file is made when it is first used. It never holds a lock between calls, so commands can share it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._new: dict[bytes, bytes] = {}
        self._committed = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        try:
            self._commit()
        finally:
            if "_database" in vars(self):
                self._database.close()

    def get(self, key: bytes) -> bytes | None:
        with self._explained():
            row = self._database.execute("SELECT value FROM results WHERE key = ?", [key]).fetchone()
        return row[0] if row else self._new.get(key)

    def put(self, key: bytes, value: bytes) -> None:
        self._new[key] = value
        if time.monotonic() > self._committed + _SECONDS_BETWEEN_COMMITS:
            self._commit()

    def _commit(self) -> None:
        if self._new:
            with self._explained(), self._database as database:
                database.executemany("INSERT OR IGNORE INTO results VALUES (?, ?)", self._new.items())
            self._new, self._committed = {}, time.monotonic()

    @cached_property
    def _database(self) -> sqlite3.Connection:
        with writing(self.path.parent):
            self.path.parent.mkdir(parents=True, exist_ok=True)
        database = sqlite3.connect(self.path, timeout=60)
        database.execute("CREATE TABLE IF NOT EXISTS results (key BLOB PRIMARY KEY, value BLOB)")
        return database

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise UserError(f"{self.path}: {error}") from None
