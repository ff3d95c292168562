"""How the kernels are compiled, stored and given their threads."""

import hashlib
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from pathlib import Path
from typing import Any, cast

import numba
import numpy as np
import torch
from numba.extending import intrinsic
from numpy.typing import NDArray

Array = NDArray[Any]

prange: type[range] = numba.prange
#: `prange` counts in unsigned integers, which turn into floats when they meet signed ones.
signed = cast(Callable[[int], int], np.int64)

# Sums may be reordered, but NaN and infinity keep their meaning: training relies on them to skip a step.
_OPTIONS: dict[str, Any] = {"fastmath": {"reassoc", "contract", "nsz", "arcp"}, "error_model": "numpy"}
_LOOPS_ONLY = dict.fromkeys(["comprehension", "reduction", "inplace_binop", "setitem", "numpy", "fusion"], False)
# numba would notice a change to a kernel's own file, but not to the helpers that it has inlined.
_SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
_VERSION = hashlib.blake2b(_SOURCES, digest_size=4).hexdigest()
_ONE_AT_A_TIME = threading.Lock()  # without OpenMP, numba's own pool aborts on a second caller


def helper[Function: Callable[..., Any]](function: Function) -> Function:
    """For a function that kernels call. It cannot allocate, and so spends no time on counting references."""
    return cast(Function, numba.njit(function, _nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS))


def task[Function: Callable[..., Any]](function: Function) -> Function:
    """For one that allocates or returns an array."""
    return cast(Function, numba.njit(function, no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS))


def kernel[**Arguments](function: Callable[Arguments, None]) -> Callable[Arguments, None]:
    """For a function that Python calls. Its `prange` runs on as many threads as torch uses."""
    function.__qualname__ += _VERSION
    compiled: Any = numba.njit(function, parallel=dict(_LOOPS_ONLY), nogil=True, no_cfunc_wrapper=True, **_OPTIONS)
    with suppress(RuntimeError):  # no folder can be written to
        compiled.enable_caching()

    @wraps(function)
    def run(*arguments: Arguments.args, **options: Arguments.kwargs) -> None:
        threads = torch.get_num_threads()
        with _ONE_AT_A_TIME:
            numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
            if torch.get_num_threads() != threads:  # numba resets OpenMP when it starts
                torch.set_num_threads(threads)
            compiled(*arguments, **options)

    run.folder = compiled.stats.cache_path  # type: ignore[attr-defined]
    return run


def _take_next(typing: Any, counter: Any) -> Any:
    """`counter[0]`, which then goes up by one. Threads that draw their tasks so never wait for a slower core."""

    def write(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = context.make_array(counter)(context, builder, arguments[0]).data
        return builder.atomic_rmw("add", address, context.get_constant(counter.dtype, 1), "monotonic")

    return counter.dtype(counter), write


take_next: Any = intrinsic(_take_next)


def is_stored(compiled: Callable[..., None]) -> bool:
    """Whether some process has compiled this kernel before."""
    folder = compiled.folder  # type: ignore[attr-defined]
    return folder is not None and any(Path(folder).glob(f"*.{compiled.__qualname__}-*"))
