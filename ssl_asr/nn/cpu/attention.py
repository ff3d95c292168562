"""Attention over packed sequences, a few queries at a time, so that its weights never leave the cache.

The backward pass computes the weights and their dropout again (Dao et al. 2022). All of it is in float32.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ssl_asr.nn.cpu.compiling import Array, helper, kernel, prange, take_next, task
from ssl_asr.nn.cpu.scalars import LOG2_E, dropout_factor, exp2, f32, largest, noise
from ssl_asr.nn.cpu.tile import COLUMNS, ROWS, add_tile
from ssl_asr.nn.random import host_key

_QUERIES = 8 * ROWS


@task
def _zeros(rows: int, columns: int) -> Array:
    """With room for whole tiles either way, and rows an odd number of cache lines apart, so that they share no set."""
    return np.zeros((rows + COLUMNS, (columns + COLUMNS + 15) // 16 * 16 | 16), f32)


@helper
def _add_product(sums: Array, left: Array, right: Array, rows: int, steps: int, columns: int) -> None:
    """`sums += left.T @ right`, over that much of each."""
    for column in range(0, columns, COLUMNS):
        for row in range(0, rows, ROWS):
            add_tile(sums[row:, column:], left[:, row:], right[:steps, column:], None)


@helper
def _clear(sums: Array, rows: int) -> None:
    for row in range(rows):
        for column in range(sums.shape[1]):
            sums[row, column] = 0


@helper
def _dot_products(sums: Array, rows: Array, count: int, panels: Array) -> None:
    """Of `count` rows with every line of the panels."""
    _clear(sums, count)
    for panel in range(len(panels)):
        for row in range(0, count, ROWS):
            add_tile(sums[row:, panel * COLUMNS :], rows[row:].T, panels[panel], None)


@helper
def _copy(target: Array, to: int, source: Array, origin: int, rows: int, width: int, factor: Any) -> None:
    """`width` columns, from column `origin` of the source to column `to` of the target."""
    for row in range(rows):
        written, read = target[row][to:], source[row][origin:]
        for column in range(width):
            written[column] = read[column] * factor


@task
def _head(source: Array, origin: int, width: int) -> Array:
    head = _zeros(len(source), width)
    _copy(head, 0, source, origin, len(source), width, f32(1))
    return head


@task
def _in_panels(head: Array, rows: int, width: int, factor: Any) -> Array:
    panels = np.empty((-(-rows // COLUMNS), width, COLUMNS), f32)
    for panel in range(len(panels)):
        source = head[panel * COLUMNS :]
        for column in range(width):
            for place in range(COLUMNS):
                panels[panel, column, place] = source[place, column] * factor
    return panels


@helper
def _softmax(scores: Array, rate: float, key: int) -> tuple[Any, Any]:
    """Leaves the weights undivided. Returns what was subtracted from the scores, and the divisor."""
    top, total = largest(scores, False), f32(0)
    for index in range(len(scores)):
        weight = exp2(scores[index] - top)
        total += weight
        scores[index] = weight * dropout_factor(rate, key, index) if rate else weight
    return top, total


@helper
def _softmax_backward(scores: Array, slopes: Array, shift: Any, mean_slope: Any, rate: float, key: int) -> None:
    """Turns the scores into the weights, and the gradient of the weights into that of the scores."""
    for index in range(len(scores)):
        weight = exp2(scores[index] - shift)
        factor = dropout_factor(rate, key, index) if rate else f32(1)
        scores[index] = weight * factor
        slopes[index] = weight * (slopes[index] * factor - mean_slope)


@task
def _attend(qkv: Array, output: Array, shifts: Array, at: int, width: int, rate: float, key: int) -> None:
    """One sequence's head that begins at column `at`."""
    time, part = output.shape
    queries, keys, values = _head(qkv, at, width), _head(qkv, part + at, width), _head(qkv, 2 * part + at, width)
    key_panels = _in_panels(keys, time, width, f32(width**-0.5) * LOG2_E)
    scores, mixed, totals = _zeros(_QUERIES, time), _zeros(_QUERIES, width), np.empty(_QUERIES, f32)
    for first in range(0, time, _QUERIES):
        count = min(_QUERIES, time - first)
        _dot_products(scores, queries[first:], count, key_panels)
        for row in range(count):
            top, totals[row] = _softmax(scores[row][:time], rate, noise(key, first + row))
            shifts[first + row] = top + np.log2(totals[row])
        _clear(mixed, count)
        _add_product(mixed, scores.T, values, count, time, width)
        for row in range(count):
            _copy(output[first + row :], at, mixed[row:], 0, 1, width, f32(1) / totals[row])


@task
def _attend_backward(
    qkv: Array, output: Array, shifts: Array, at: int, width: int, rate: float, key: int, gradient: Array, to_qkv: Array
) -> None:
    time, part = output.shape
    queries, keys, values = _head(qkv, at, width), _head(qkv, part + at, width), _head(qkv, 2 * part + at, width)
    mixed, to_mixed, scale = _head(output, at, width), _head(gradient, at, width), f32(width**-0.5)
    key_panels, value_panels = (
        _in_panels(keys, time, width, scale * LOG2_E),
        _in_panels(values, time, width, f32(1)),
    )
    scores, slopes = _zeros(_QUERIES, time), _zeros(_QUERIES, time)
    to_queries, to_keys, to_values = _zeros(time, width), _zeros(time, width), _zeros(time, width)
    for first in range(0, time, _QUERIES):
        count = min(_QUERIES, time - first)
        _dot_products(scores, queries[first:], count, key_panels)
        _dot_products(slopes, to_mixed[first:], count, value_panels)
        for row in range(count):
            mean_slope, row_key = f32(0), noise(key, first + row)
            for column in range(width):
                mean_slope += to_mixed[first + row, column] * mixed[first + row, column]
            _softmax_backward(scores[row][:time], slopes[row][:time], shifts[first + row], mean_slope, rate, row_key)
        _add_product(to_values, scores, to_mixed[first:], time, count, width)
        _add_product(to_keys, slopes, queries[first:], time, count, width)
        _add_product(to_queries[first:], slopes.T, keys, count, time, width)
    _copy(to_qkv, at, to_queries, 0, time, width, scale)
    _copy(to_qkv, part + at, to_keys, 0, time, width, scale)
    _copy(to_qkv, 2 * part + at, to_values, 0, time, width, f32(1))


@kernel
def each_head(
    qkv: Array, output: Array, shifts: Array, borders: Array, rate: float, key: int, gradient: Any, to_qkv: Any
) -> None:
    """The forward pass, or with a `gradient`, the backward one."""
    heads, taken = len(shifts), np.zeros(1, np.int64)
    count, width = heads * (len(borders) - 1), output.shape[1] // heads
    for _ in prange(count):
        number = take_next(taken)
        while number < count:
            rows, head = slice(borders[number // heads], borders[number // heads + 1]), number % heads
            given = qkv[rows], output[rows], shifts[head][rows], head * width, width, rate, noise(key, number)
            if gradient is None:
                _attend(*given)
            else:
                _attend_backward(*given, gradient[rows], to_qkv[rows])
            number = take_next(taken)


def _floats(tensor: Tensor) -> Array:
    return tensor.detach().float().contiguous().flatten(1).numpy()


class Attention(torch.autograd.Function):
    """[rows, 3, heads, width], the sequences' first rows and the end, and a dropout rate -> [rows, heads, width]"""

    @staticmethod
    def forward(ctx: Any, qkv: Tensor, borders: Array, rate: float) -> Tensor:
        rows, _, heads, width = qkv.shape
        output, shifts = (torch.empty(size, dtype=torch.float32) for size in [(rows, heads, width), (heads, rows)])
        ctx.settings = settings = borders, float(rate), host_key() if rate else 0
        each_head(_floats(qkv), _floats(output), _floats(shifts), *settings, None, None)
        ctx.save_for_backward(qkv, output := output.to(qkv.dtype), shifts)
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        qkv, output, shifts = map(_floats, ctx.saved_tensors)
        borders, rate, key = ctx.settings
        to_qkv = torch.empty(len(gradient), 3, *gradient.shape[1:], dtype=torch.float32)
        each_head(qkv, output, shifts, borders, rate, key, _floats(gradient), _floats(to_qkv))
        return to_qkv.to(gradient.dtype), None, None
