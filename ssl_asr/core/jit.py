"""numba for code that runs on one thread, and needs no torch."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

import numba
import numpy as np

#: A constant or a narrow integer would have a helper compiled once more, for its type.
wide = cast(Callable[[int], int], np.int64)
_OPTIONS: dict[str, Any] = {"no_cfunc_wrapper": True, "error_model": "numpy"}


def helper[Function: Callable[..., Any]](function: Function) -> Function:
    """For a function that compiled code calls. It cannot allocate, and so spends no time on counting references."""
    return cast(Function, numba.njit(function, _nrt=False, no_cpython_wrapper=True, **_OPTIONS))


def checked_helper[Function: Callable[..., Any]](function: Function) -> Function:
    """For one that follows indices out of a user's file."""
    return cast(Function, numba.njit(function, _nrt=False, no_cpython_wrapper=True, boundscheck=True, **_OPTIONS))


def compiled[Function: Callable[..., Any]](function: Function) -> Function:
    """For a function that Python calls, after the helpers that it calls. It is compiled once, and kept on disk."""
    # numba would notice a change to the function's own file, but not to those of its helpers.
    sources = b"".join(Path(file).read_bytes() for file in sorted(_files_of(function)))
    function.__qualname__ += hashlib.blake2b(sources, digest_size=4).hexdigest()
    dispatcher = numba.njit(function, nogil=True, **_OPTIONS)
    with suppress(RuntimeError):  # no folder can be written to
        dispatcher.enable_caching()
    return cast(Function, dispatcher)


def _files_of(function: Callable[..., Any]) -> set[str]:
    called = (getattr(function.__globals__.get(name), "py_func", None) for name in function.__code__.co_names)
    return {function.__code__.co_filename}.union(*map(_files_of, filter(None, called)))
