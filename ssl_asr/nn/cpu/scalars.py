"""Functions of one number, written so that LLVM can vectorise the loops that call them."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import overload

from ssl_asr.nn.cpu.compiling import Array, helper

f32 = np.float32
LOG2_E = f32(np.log2(np.e))
_POWERS_OF_TWO = tuple(
    np.polynomial.Chebyshev.interpolate(np.exp2, 5, [-0.5, 0.5]).convert(kind=np.polynomial.Polynomial).coef.astype(f32)
)


@helper
def polynomial(x: Any, coefficients: tuple[Any, ...]) -> Any:
    """Of degree five, in a form whose steps need not wait for one another."""
    a, b, c, d, e, f = coefficients
    return (a + b * x) + (x * x) * ((c + d * x) + (x * x) * (e + f * x))


@helper
def nearest(x: Any) -> Any:
    return np.int32(np.rint(x))


@helper
def exp2(x: Any) -> Any:
    """For x <= 0, to 2e-7. It stops at 2 ** -50, since a CPU crawls through the denormal numbers further down."""
    x = f32(-50) if x < f32(-50) else x
    whole = np.rint(x)
    return polynomial(x - whole, _POWERS_OF_TWO) * np.int32((np.int32(whole) + 127) << 23).view(f32)


@helper
def largest(values: Array, magnitude: bool) -> Any:
    """Compares the floats' bits as integers: LLVM will not vectorise a maximum that may meet NaN."""
    top = np.int32(-(2**31))
    for index in range(len(values)):
        bits = f32(abs(values[index]) if magnitude else values[index]).view(np.int32)
        top = max(top, np.int32(bits ^ 0x7FFFFFFF) if bits < 0 else bits)
    return np.int32(top ^ 0x7FFFFFFF if top < 0 else top).view(f32)


@helper
def noise(key: Any, index: Any) -> Any:
    """32 random bits for each place, which the backward pass can draw again. The constants are MurmurHash3's."""
    bits = np.uint32(np.uint32(key) + np.uint32(index) * np.uint32(0x9E3779B9))
    bits = np.uint32(np.uint32(bits ^ (bits >> np.uint32(16))) * np.uint32(0x85EBCA6B))
    return np.uint32(np.uint32(bits ^ (bits >> np.uint32(13))) * np.uint32(0xC2B2AE35))


@helper
def dropout_factor(rate: Any, key: Any, index: Any) -> Any:
    return f32(1 / (1 - rate)) if noise(key, index) >= np.uint32(rate * 2.0**32) else f32(0)


def load(values: Array, index: int) -> Any:
    """As float32. NumPy has no bf16, so those arrays come as int16."""


def store(values: Array, index: int, value: Any) -> None:
    """The reverse of `load`."""


def _load(values: Any, index: Any) -> Any:
    if values.dtype == types.float32:
        return lambda values, index: values[index]
    return lambda values, index: np.int32(values[index] << 16).view(f32)


def _store(values: Any, index: Any, value: Any) -> Any:
    def as_float(values: Any, index: Any, value: Any) -> None:
        values[index] = value

    def as_bf16(values: Any, index: Any, value: Any) -> None:
        values[index] = np.int32(f32(value).view(np.int32) + 0x8000) >> 16

    return as_float if values.dtype == types.float32 else as_bf16


overload(load, strict=False)(_load)
overload(store, strict=False)(_store)
