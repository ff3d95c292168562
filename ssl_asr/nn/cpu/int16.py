"""Rounding a float32 matrix to int16, for a product.

Each line is scaled to the length 32767. No sum can then overflow, since it is at most the product of two lengths
(Cauchy-Schwarz), and each element is off by about 1e-5 of its line's length: less than bf16 loses.
"""

import numpy as np
import torch
from torch import Tensor

from ssl_asr.nn.cpu.compiling import kernel, prange, signed, task
from ssl_asr.nn.cpu.operands import TINY, Rounded, Rows, Side, place_line, row_of
from ssl_asr.nn.cpu.scalars import f32, nearest

_LENGTH = f32(2**15 - 1)


@task
def _round_panel(matrix: Rows, rounded: Rounded, panel: int) -> None:
    _, cells, width = rounded.cells.shape
    line = np.zeros(2 * cells, np.int16)
    for number in range(panel * width, min((panel + 1) * width, matrix.height)):
        row, squares = row_of(matrix, number, 0, matrix.width), TINY
        for index in range(len(row)):
            squares += row[index] * row[index]
        scale = rounded.scales[number] = np.sqrt(squares) / _LENGTH
        for index in range(len(row)):
            line[index] = nearest(row[index] / scale)
        place_line(rounded.cells[panel], number % width, line.view(np.int32))


@kernel
def _round_rows(matrix: Rows, rounded: Rounded) -> None:
    for panel in prange(len(rounded.cells)):
        _round_panel(matrix, rounded, signed(panel))


def round_rows(matrix: Tensor, side: Side) -> Rounded:
    rounded = Rounded.empty(len(matrix), -(-matrix.shape[1] // 2), side, torch.int32)
    _round_rows(Rows.of(matrix), rounded)
    return rounded
