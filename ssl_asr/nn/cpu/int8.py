"""Rounding a float32 matrix to bytes, for a product.

Each line has its own scale, from its peak. Where sums are short, the scale also bounds the length of any 32 bytes
that share one, so that it cannot overflow (Cauchy-Schwarz).

Both functions first multiply the line by `factors`. The other side of the product takes their inverses, so they
cancel; they move range to where a byte's few steps are needed.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ssl_asr.nn.cpu.compiling import Array, helper, kernel, prange, signed, task
from ssl_asr.nn.cpu.operands import TINY, Rounded, Rows, Side, place_line, row_of
from ssl_asr.nn.cpu.scalars import f32, largest, nearest
from ssl_asr.nn.cpu.tile import COLUMNS, ROWS, RUN, SHORT_SUMS

_OFFSET = 128  # the left side's bytes are unsigned
_BYTES_IN_A_RUN = 4 * RUN
_TERMS, _SUM = (2, np.int16) if SHORT_SUMS else (4, np.int32)  # how many of a cell's bytes go to one sum
_HALVES = np.tile(np.array([1, 1, -1, -1], f32), RUN)  # which of the two short sums each byte goes to


class _Limits(NamedTuple):
    peak: Any
    length: Any  # rounding adds at most 2.83 to it
    offset: int


_LIMITS = {
    "left": _Limits(f32(127), f32(226), _OFFSET),
    "right": _Limits(f32(64 if SHORT_SUMS else 127), f32(140), 0),  # 2 * 255 * 64 fits a short sum
}


@helper
def _scale(peak: Any, squares: Any, limits: _Limits) -> Any:
    """The larger of two scales, in a form that lets a peak of NaN through."""
    return peak / limits.peak + TINY + max(f32(0), np.sqrt(squares) / limits.length - peak / limits.peak)


@task
def _cancel_offset(rounded: Rounded, panel: int) -> None:
    """Starts each sum at minus what the left side's offset will add. A short one may wrap around, and back."""
    octets, starts = rounded.cells[panel].view(np.int8), rounded.starts[panel].view(_SUM)
    for cell in range(len(octets) if len(starts) else 0):
        sums, terms = starts[cell // RUN], octets[cell]
        for index in range(4 * COLUMNS // _TERMS):
            for term in range(_TERMS):
                sums[index] -= _OFFSET * terms[_TERMS * index + term]


@helper
def _mix_quarters(values: Array, mixed: Array) -> None:
    """A Hadamard transform of size four. It doubles the length."""
    n = len(values) // 4
    a, b, c, d = values[:n], values[n:], values[2 * n :], values[3 * n :]
    w, x, y, z = mixed[:n], mixed[n:], mixed[2 * n :], mixed[3 * n :]
    for i in range(n):
        w[i], x[i] = (a[i] + b[i]) + (c[i] + d[i]), (a[i] - b[i]) + (c[i] - d[i])
    for i in range(n):
        y[i], z[i] = (a[i] + b[i]) - (c[i] + d[i]), (a[i] - b[i]) - (c[i] - d[i])


@helper
def _rotate(row: Array, factors: Array, rotated: Array, spare: Array) -> None:
    """Spreads each element over sixteen, so that a few large ones do not set the scale. Products stay the same."""
    for index in range(len(row)):
        rotated[index] = row[index] * factors[index] * f32(0.25)
    for index in range(len(row), len(rotated)):
        rotated[index] = 0
    _mix_quarters(rotated, spare)
    quarter = len(spare) // 4
    for first in range(0, len(spare), quarter):
        _mix_quarters(spare[first : first + quarter], rotated[first:])


@helper
def _row_scale(row: Array, limits: _Limits) -> Any:
    squares = f32(0)
    for first in range(0, len(row) if SHORT_SUMS else 0, _BYTES_IN_A_RUN):
        run, both, difference = row[first:], f32(0), f32(0)
        for index in range(_BYTES_IN_A_RUN):
            both += run[index] * run[index]
            difference += run[index] * run[index] * _HALVES[index]
        squares = max(squares, (both + abs(difference)) * f32(0.5))
    return _scale(largest(row, True), squares, limits)


@task
def _gather_columns(matrix: Rows, first: int, end: int) -> Rows:
    """In two steps, so that the first has many reads from memory under way at once."""
    near, columns = np.empty((matrix.height, COLUMNS), f32), np.empty((end - first, matrix.height), f32)
    for number in range(matrix.height):
        row = row_of(matrix, number, first, end)
        if len(row) == COLUMNS:
            _place_across(near[None], number, row, COLUMNS)
        else:
            _place_across(near[None], number, row, len(row))
    for top in range(0, matrix.height, 128):
        for index in range(len(columns)):
            source, target = near[top : top + 128], columns[index][top:]
            for number in range(len(source)):
                target[number] = source[number, index]
    return Rows(columns.ravel(), matrix.height, len(columns), matrix.height)


@task
def _round_panel(matrix: Rows, transposed: bool, factors: Array, rounded: Rounded, limits: _Limits, panel: int) -> None:
    _, cells, width = rounded.cells.shape
    first, end = panel * width, min((panel + 1) * width, len(rounded.scales))
    lines, top = (_gather_columns(matrix, first, end), 0) if transposed else (matrix, first)
    line, row, spare = np.empty(4 * cells, np.int8), np.empty(4 * cells, f32), np.empty(4 * cells, f32)
    for place in range(end - first):
        _rotate(row_of(lines, top + place, 0, lines.width), factors, row, spare)
        scale = rounded.scales[first + place] = _row_scale(row, limits)
        for index in range(len(row)):
            line[index] = nearest(row[index] / scale) + limits.offset
        place_line(rounded.cells[panel], place, line.view(np.uint32))
    _cancel_offset(rounded, panel)


@kernel
def round_panels(matrix: Rows, transposed: bool, factors: Array, rounded: Rounded, limits: _Limits) -> None:
    for panel in prange(len(rounded.cells)):
        _round_panel(matrix, transposed, factors, rounded, limits, signed(panel))


@task
def _column_scales(matrix: Rows, factors: Array, limits: _Limits, first: int, scales: Array) -> None:
    size = len(scales)
    peaks, squares, longest = np.zeros(size, np.int32), np.zeros((2, size), f32), np.zeros(size, f32)
    for number in range(matrix.height):
        row, factor, half = row_of(matrix, number, first, first + size), factors[number], squares[number // 2 % 2]
        for index in range(size):
            value = row[index] * factor
            peaks[index] = max(peaks[index], f32(abs(value)).view(np.int32))
            half[index] += value * value
        if SHORT_SUMS and ((number + 1) % _BYTES_IN_A_RUN == 0 or number + 1 == matrix.height):
            for index in range(size):
                longest[index] = max(longest[index], squares[0, index], squares[1, index])
                squares[0, index] = squares[1, index] = 0
    for index in range(size):
        scales[index] = _scale(np.int32(peaks[index]).view(f32), longest[index], limits)


@helper
def _place_across(panels: Array, cell: int, strip: Array, width: int) -> None:
    for panel in range(len(panels)):
        target, source = panels[panel, cell], strip[panel * width :]
        for place in range(width):
            target[place] = source[place]


@task
def _round_strip(matrix: Rows, factors: Array, rounded: Rounded, limits: _Limits, panel: int, count: int) -> None:
    """The columns of `count` panels."""
    panels, width = rounded.cells[panel : panel + count], rounded.cells.shape[2]
    first, end = panel * width, min((panel + count) * width, matrix.width)
    scales, inverses, strip = rounded.scales[first:end], np.empty(end - first, f32), np.empty(count * width, np.uint32)
    _column_scales(matrix, factors, limits, first, scales)
    for index in range(len(scales)):
        inverses[index] = f32(1) / scales[index]
    for cell in range(panels.shape[1]):
        for index in range(len(strip)):
            strip[index] = 0
        for number in range(4 * cell, min(4 * cell + 4, matrix.height)):
            row, factor, shift = row_of(matrix, number, first, end), factors[number], number % 4 * 8
            for index in range(len(row)):
                octet = np.uint8(nearest(row[index] * factor * inverses[index]) + limits.offset)
                strip[index] |= np.uint32(np.uint32(octet) * np.uint32(1 << shift))
        if width == ROWS:  # as constants, so that the copies are unrolled
            _place_across(panels, cell, strip, ROWS)
        else:
            _place_across(panels, cell, strip, COLUMNS)
    for number in range(panel, panel + len(panels)):
        _cancel_offset(rounded, number)


@kernel
def _round_columns(matrix: Rows, factors: Array, rounded: Rounded, limits: _Limits, count: int) -> None:
    for strip in prange(-(-len(rounded.cells) // count)):
        _round_strip(matrix, factors, rounded, limits, signed(strip) * count, count)


def _empty(lines: int, length: int, side: Side) -> Rounded:
    return Rounded.empty(lines, 16 * -(-length // 64), side, torch.uint32)  # whole short runs


def round_rows(matrix: Tensor, factors: Array, side: Side) -> Rounded:
    """The rows are rotated too, so the other side must come from here as well."""
    rounded, transposed = _empty(len(matrix), matrix.shape[1], side), matrix.stride(0) == 1 != matrix.stride(1)
    round_panels(Rows.of(matrix.T if transposed else matrix), transposed, factors, rounded, _LIMITS[side])
    return rounded


def round_columns(matrix: Tensor, factors: Array, side: Side) -> Rounded:
    rounded = _empty(matrix.shape[1], len(matrix), side)
    panels_for_a_thread = -(-len(rounded.cells) // torch.get_num_threads())
    _round_columns(Rows.of(matrix), factors, rounded, _LIMITS[side], panels_for_a_thread)
    return rounded


def with_random_signs(factors: Array) -> Array:
    """They keep the rotation from gathering a row's mean in one place."""
    signed: Array = factors * _signs(len(factors))
    return signed


@cache
def _signs(count: int) -> Array:
    return np.random.default_rng(0).choice(np.array([-1, 1], f32), count)
