"""What the machine is good at."""

import ctypes
import os
import platform
from typing import Literal, cast, get_args

import torch

from ssl_asr.core.errors import UserError
from ssl_asr.nn.kernels import Kernels

Precision = Literal["auto", "fp32", "bf16", "fp16", "int16", "int8"]
HALF_TYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}

# A narrower encoder's products are too small to repay rounding their operands, or waiting for numba.
_COMPILED_FROM_WIDTH = 384


def default_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def _has(feature: str) -> bool:
    """Whether torch would use it: ATEN_CPU_CAPABILITY=avx2 hides what came later."""
    allowed = {"AVX512": ("avx2", "avx512", "amx"), "AVX2": ("avx2",)}.get(torch.backends.cpu.get_cpu_capability(), ())
    return feature.startswith(allowed) and bool(torch.cpu.get_capabilities().get(feature))


def precision_fault(precision: str, device: torch.device, training: bool) -> str | None:
    if precision not in get_args(Precision):
        return f"expected one of {', '.join(get_args(Precision))}, not {precision!r}"
    if precision == "fp16" and device.type == "cpu":
        return "fp16 needs a GPU; on a CPU use bf16 or fp32"
    if precision.startswith("int") and not (device.type == "cpu" and _has("avx2")):
        return f"{precision} is for x86 CPUs with AVX2; use auto"
    return "int8 is for recognition only; to train, use int16" if training and precision == "int8" else None


def choose_precision(wanted: str, device: torch.device, width: int, training: bool) -> Precision:
    """Resolves `auto` to the fastest that keeps the accuracy of an encoder this wide."""
    if fault := precision_fault(wanted, device, training):
        raise UserError(f"precision: {fault}")
    if wanted != "auto":
        return cast(Precision, wanted)
    if device.type == "cpu" and width >= _COMPILED_FROM_WIDTH and _has("avx2"):
        if not training and not _has("amx_bf16"):
            return "int8"
        # Without VNNI, AVX-512 multiplies floats as fast as int16.
        if not _has("avx512_bf16") and (_has("avx512_vnni") or not _has("avx512_f")):
            return "int16"
    return fastest_float(device)


def fastest_float(device: torch.device) -> Precision:
    if device.type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    return "bf16" if _has("avx512_bf16") else "fp32"  # emulated, it is nine times slower


def needs_numba(precision: Precision, device: torch.device, width: int) -> bool:
    """fp32 never does: it is the reference for all the others."""
    fused = precision == "bf16" and device.type == "cpu" and width >= _COMPILED_FROM_WIDTH and _has("avx2")
    return fused or precision.startswith("int")


def kernels_for(precision: Precision, device: torch.device, width: int, weights_are_final: bool = False) -> Kernels:
    if not needs_numba(precision, device, width):
        return Kernels(weights_are_final)
    from ssl_asr.nn.cpu.kernels import BY_PRECISION  # slow to import

    return BY_PRECISION[precision](weights_are_final)


def autocast(precision: Precision, device: torch.device) -> torch.autocast:
    return torch.autocast(device.type, HALF_TYPES.get(precision, torch.bfloat16), enabled=precision in HALF_TYPES)


def steady_memory() -> None:
    """Keeps memory from being given back and faulted in again each step, and from creeping up over many."""
    # oneDNN would keep a kernel for each of the last 1,024 shapes, and packed batches never repeat theirs.
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "64")
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # from malloc.h
        libc = ctypes.CDLL(None)
        libc.mallopt(trim_threshold, -1)  # never
        libc.mallopt(mmap_threshold, 2**30)


def release_memory() -> None:
    """Gives back what `steady_memory` has kept."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
