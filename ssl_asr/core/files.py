"""Reading users' text files, and writing so that nothing is ever half there or replaced by accident."""

import bz2
import filecmp
import gzip
import io
import lzma
import os
import shutil
import uuid
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ssl_asr.core.errors import UserError

PathLike = str | os.PathLike[str]
Paths = PathLike | Iterable[PathLike]
MAX_LINE_CHARACTERS = 10_000_000
PARTIAL_SUFFIX = ".partial"
_COMPRESSED: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


def each_path(paths: Paths) -> list[PathLike]:
    return [paths] if isinstance(paths, str | os.PathLike) else list(paths)


def plain_suffix(path: Path) -> str:
    """In lower case, and without that of a compression."""
    return (path.with_suffix("") if path.suffix.lower() in _COMPRESSED else path).suffix.lower()


def open_bytes(path: Path, mode: str = "rb", suffix: str | None = None) -> Any:
    """Compressed as the suffix says."""
    return _COMPRESSED.get((suffix or path.suffix).lower(), open)(path, mode)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        reason = getattr(error, "strerror", None) or f"truncated or damaged: {error}"
        raise UserError(f"{path}: {reason}") from None


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Numbered lines, without their line ends."""
    try:
        with reading(path), io.TextIOWrapper(open_bytes(path), "utf-8-sig", "surrogateescape") as file:
            for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_CHARACTERS + 1), ""), 1):
                if len(line) > MAX_LINE_CHARACTERS:
                    raise UserError(f"{path}:{number}: the line is longer than {MAX_LINE_CHARACTERS:,} characters")
                line.encode()  # decoding ahead in blocks would not tell which line is at fault
                yield number, line.removesuffix("\n")
    except UnicodeEncodeError:
        raise UserError(f"{path}:{number}: this is not UTF-8 text; save the file as UTF-8") from None


def read_text(path: Path) -> str:
    return "\n".join(line for _, line in read_lines(path))


def require_unused(path: Path) -> None:
    if path.exists() and not (path.is_dir() and not any(path.iterdir())):
        raise UserError(f"{path} already exists, and is never overwritten; choose another --out or remove it")


@contextmanager
def writing(path: PathLike) -> Iterator[None]:
    """Turns a full disk or a missing permission into a message that names the file."""
    try:
        yield
    except OSError as error:
        raise UserError(f"{path}: cannot write: {error.strerror or error}") from None


@contextmanager
def atomically(path: Path) -> Iterator[Path]:
    """Yields a place to build a file or a folder, which becomes `path` once it is whole and on disk."""
    path = path.resolve()
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}{PARTIAL_SUFFIX}")
    with writing(path):
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            yield partial
            for file in filter(Path.is_file, partial.rglob("*")) if partial.is_dir() else [partial]:
                with file.open("r+b") as handle:
                    os.fsync(handle.fileno())
            partial.replace(path)
        finally:
            remove(partial)


def write_text(path: Path, text: str) -> None:
    with atomically(path) as partial:
        partial.write_text(text, encoding="utf-8", errors="backslashreplace")


@contextmanager
def only_once(path: Path) -> Iterator[Path]:
    """`atomically`, for a file that the same command may make again, and that someone may have typed into since."""
    with atomically(path) as partial:
        yield partial
        if path.exists() and path.stat().st_size and not filecmp.cmp(path, partial, shallow=False):
            raise UserError(f"{path} holds other lines, and is never overwritten; move it away and run this again")


def share_like_folder(path: Path) -> None:
    """For a file that was written for its owner alone."""
    path.chmod(path.parent.stat().st_mode & 0o666)


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    elif path.exists():
        path.unlink()
