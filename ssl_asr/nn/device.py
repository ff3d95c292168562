"""What the machine is good at."""

import ctypes
import platform
from typing import Literal, get_args

import torch

from ssl_asr.core.errors import UserError

Precision = Literal["auto", "fp32", "bf16", "fp16"]
DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def default_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def choose_precision(wanted: str, device: torch.device) -> Precision:
    """Resolves `auto` to the fastest type that the device computes natively."""
    if wanted not in get_args(Precision):
        raise UserError(f"precision: expected one of {', '.join(get_args(Precision))}, not {wanted!r}")
    if wanted == "fp16" and device.type == "cpu":
        raise UserError("precision: fp16 needs a GPU; on a CPU use bf16 or fp32")
    if wanted != "auto":
        return wanted  # type: ignore[return-value]
    if device.type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    # Emulated bf16 is nine times slower than fp32.
    native = torch.backends.cpu.get_cpu_capability() == "AVX512" and torch.cpu.get_capabilities().get("avx512_bf16")
    return "bf16" if native else "fp32"


def autocast(precision: Precision, device: torch.device) -> torch.autocast:
    return torch.autocast(device.type, DTYPES[precision], enabled=precision != "fp32")


def keep_freed_memory() -> None:
    """Stops glibc from handing large blocks back to the system, only to fault them in again next step."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # from malloc.h
        libc = ctypes.CDLL(None)
        libc.mallopt(trim_threshold, -1)  # never
        libc.mallopt(mmap_threshold, 2**30)
