"""How the two sides of an integer product lie in memory."""

from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ssl_asr.nn.cpu.compiling import Array, task
from ssl_asr.nn.cpu.tile import COLUMNS, ROWS, RUN

Side = Literal["left", "right"]

#: Keeps a line of zeros from getting a scale of zero.
TINY = np.float32(1e-30)


class Rows(NamedTuple):
    """A matrix whose rows may overlap or lie apart, in a form that tells numba that each row is contiguous."""

    flat: Array
    stride: int
    height: int
    width: int

    @classmethod
    def of(cls, matrix: Tensor) -> "Rows":
        matrix = matrix.detach() if matrix.stride(1) == 1 else matrix.detach().contiguous()
        (height, width), stride = matrix.shape, matrix.stride(0)
        return cls(matrix.as_strided([(height - 1) * stride + width], [1]).numpy(), stride, height, width)


@task
def row_of(matrix: Rows, index: int, first: int, end: int) -> Array:
    return matrix.flat[index * matrix.stride + first : index * matrix.stride + end]


class Rounded(NamedTuple):
    """One side of a product, as the lines (rows or columns) that it sums along, in panels of a tile's worth."""

    cells: Array  # [panels, cells in a line, lines in a panel]
    scales: Array  # [lines]
    starts: Array  # [panels, runs, lines in a panel]; only bytes on the right have any

    @classmethod
    def empty(cls, lines: int, cells: int, side: Side, cell: torch.dtype) -> "Rounded":
        width = ROWS if side == "left" else COLUMNS
        panels, runs = -(-lines // width), -(-cells // RUN) if (side, cell) == ("right", torch.uint32) else 0
        aligned = torch.empty(panels, cells, width, dtype=cell).numpy()  # to cache lines, unlike NumPy's
        return cls(aligned, np.empty(lines, np.float32), np.zeros((panels, runs, width), np.int32))


@task
def place_line(panel: Array, place: int, line: Array) -> None:
    for cell in range(len(line)):
        panel[cell, place] = line[cell]
