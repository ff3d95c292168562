"""Matrix products of rounded operands, with float32 results."""

import numpy as np
import torch
from torch import Tensor

from ssl_asr.nn.cpu.compiling import Array, helper, kernel, prange, take_next, task
from ssl_asr.nn.cpu.operands import Rounded, Rows, row_of
from ssl_asr.nn.cpu.scalars import f32
from ssl_asr.nn.cpu.tile import BLOCK, COLUMNS, ROWS, RUN, add_tile

# One thread's part of the result at a time. With a block of each operand, it fits the second-level
# cache, and it is small enough that the threads finish together.
_PART_ROWS, _PART_COLUMNS = 16 * ROWS, 128


@helper
def _add_tiles(sums: Array, left: Array, right: Array, starts: Array) -> None:
    for block in range(0, left.shape[1], BLOCK):
        cells = slice(block, block + BLOCK)
        for across in range(len(right)):
            for down in range(len(left)):
                tile = sums[down * ROWS :, across * COLUMNS :]
                add_tile(tile, left[down][cells], right[across][cells], starts[across][block // RUN :])


@task
def _multiply_part(left: Rounded, right: Rounded, bias: Array, output: Rows, add: bool, top: int, first: int) -> None:
    bottom, end = min(top + _PART_ROWS, output.height), min(first + _PART_COLUMNS, output.width)
    down, across = slice(top // ROWS, -(-bottom // ROWS)), slice(first // COLUMNS, -(-end // COLUMNS))
    sums = np.zeros((len(left.cells[down]) * ROWS, _PART_COLUMNS), np.int32)
    _add_tiles(sums, left.cells[down], right.cells[across], right.starts[across])
    scales, biases = right.scales[first:end], bias[first:end]
    for number in range(top, bottom):
        row, totals, scale = row_of(output, number, first, end), sums[number - top], left.scales[number]
        if add:
            for index in range(len(row)):
                row[index] += f32(totals[index]) * (scale * scales[index])
        else:
            for index in range(len(row)):
                row[index] = f32(totals[index]) * (scale * scales[index]) + biases[index]


@kernel
def _multiply(left: Rounded, right: Rounded, bias: Array, output: Rows, add: bool) -> None:
    down = -(-output.height // _PART_ROWS)
    parts, taken = down * -(-output.width // _PART_COLUMNS), np.zeros(1, np.int64)
    for _ in prange(parts):
        number = take_next(taken)
        while number < parts:
            _multiply_part(left, right, bias, output, add, number % down * _PART_ROWS, number // down * _PART_COLUMNS)
            number = take_next(taken)


def multiply(
    left: Rounded, right: Rounded, bias: Tensor | None = None, out: Tensor | None = None, add: bool = False
) -> Tensor:
    """[left's lines, right's lines]. `out` may be a view with contiguous rows; with `add`, it is added to."""
    out = torch.empty(len(left.scales), len(right.scales), dtype=torch.float32) if out is None else out
    _multiply(left, right, np.zeros_like(right.scales) if bias is None else bias.detach().numpy(), Rows.of(out), add)
    return out
