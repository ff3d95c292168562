"""The innermost loop of a matrix product: a tile of sums that stays in the vector registers.

Matrices are made of 32-bit cells. A cell holds one float32, two int16 (the array is then int32), or four bytes
(uint32: unsigned on the left, signed on the right). The CPU multiplies whole cells, so narrower numbers go faster.
No library that torch exposes has an int16 product, or an int8 one that beats it without VNNI.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic

_FEATURES = cpu_target.target_context.codegen().magic_tuple()[2].split(",")  # what numba keys its cache by
_BITS = 512 if "+avx512bw" in _FEATURES else 256
_LANES = _BITS // 32
_VECTORS = 4 if _BITS == 512 else 2

ROWS, COLUMNS = 6, _VECTORS * _LANES
#: Without VNNI, bytes are fast only while their sums are kept in 16 bits, two to a cell.
SHORT_SUMS = ("+avx512vnni" if _BITS == 512 else "+avxvnni") not in _FEATURES
#: How many cells of a line a tile takes at a time, and the run of them that one sum of bytes holds.
BLOCK = 256
RUN = 16 if SHORT_SUMS else BLOCK

_FLOATS, _INTS = ir.VectorType(ir.FloatType(), _LANES), ir.VectorType(ir.IntType(32), _LANES)
_SHORTS, _BYTES = ir.VectorType(ir.IntType(16), 2 * _LANES), ir.VectorType(ir.IntType(8), 4 * _LANES)
_MULTIPLY_SHORTS = {256: "llvm.x86.avx2.pmadd.wd", 512: "llvm.x86.avx512.pmaddw.d.512"}[_BITS]
_MULTIPLY_BYTES = {256: "llvm.x86.avx2.pmadd.ub.sw", 512: "llvm.x86.avx512.pmaddubs.w.512"}[_BITS]


def _call(builder: Any, name: str, result: Any, *operands: Any) -> Any:
    signature = ir.FunctionType(result, [operand.type for operand in operands])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), operands)


def _multiply_add(builder: Any, cell: Any, total: Any, left: Any, right: Any) -> Any:
    if cell == types.float32:
        return _call(builder, f"llvm.fma.v{_LANES}f32", _FLOATS, left, right, total)
    if cell == types.int32:  # LLVM joins these two into one where there is VNNI
        shorts = builder.bitcast(left, _SHORTS), builder.bitcast(right, _SHORTS)
        return builder.add(total, _call(builder, _MULTIPLY_SHORTS, _INTS, *shorts))
    if SHORT_SUMS:
        octets = builder.bitcast(left, _BYTES), builder.bitcast(right, _BYTES)
        return builder.add(total, _call(builder, _MULTIPLY_BYTES, _SHORTS, *octets))
    # LLVM 22 changed the operands to bytes, and still reads this form.
    return _call(builder, f"llvm.x86.avx512.vpdpbusd.{_BITS}", _INTS, total, left, right)


def _spread(builder: Any, cell: Any) -> Any:
    first = builder.insert_element(ir.VectorType(cell.type, _LANES)(None), cell, cgutils.int32_t(0))
    return builder.shuffle_vector(first, first, _INTS(None))


def _forbid_unrolling(loop_end: Any) -> None:
    """Unrolled, the loop runs out of registers and takes half as long again."""
    module = loop_end.module
    note = ir.MDValue(module, [], name=str(len(module.metadata)))
    note.operands = (note, module.add_metadata(["llvm.loop.unroll.disable"]))
    loop_end.set_metadata("llvm.loop", note)


def _write_tile(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
    sums, left, right, starts = range(4)
    kinds, cell = signature.args, signature.args[left].dtype
    vector = _FLOATS if cell == types.float32 else _INTS
    is_bytes = cell == types.uint32
    running = _SHORTS if is_bytes and SHORT_SUMS else vector

    def array(which: int) -> Any:
        return context.make_array(kinds[which])(context, builder, arguments[which])

    def address(which: int, kind: Any, *indices: Any) -> Any:
        indices = tuple(cgutils.intp_t(index) if isinstance(index, int) else index for index in indices)
        pointer = cgutils.get_item_pointer(context, builder, kinds[which], array(which), indices)
        return builder.bitcast(pointer, kind.as_pointer())

    def add_run(first: Any, end: Any, run: Any) -> None:
        for (_, column), total in totals.items():
            start = builder.load(address(starts, running, run, column), align=4) if is_bytes else running(None)
            builder.store(start, total)
        with cgutils.for_range(builder, end, first) as step:
            rights = {column: builder.load(address(right, vector, step.index, column), align=4) for column in columns}
            for (row, column), total in totals.items():
                spread = _spread(builder, builder.load(address(left, vector.element, step.index, row)))
                builder.store(_multiply_add(builder, cell, builder.load(total), spread, rights[column]), total)
            body = builder.basic_block
        _forbid_unrolling(body.terminator)
        for (row, column), total in totals.items():
            value, target = builder.load(total), address(sums, vector, row, column)
            if running is _SHORTS:
                value = _call(builder, _MULTIPLY_SHORTS, _INTS, value, _SHORTS([1] * 2 * _LANES))
            add = builder.fadd if cell == types.float32 else builder.add
            builder.store(add(builder.load(target, align=4), value), target, align=4)

    columns = range(0, COLUMNS, _LANES)
    totals = {(row, column): cgutils.alloca_once(builder, running) for row in range(ROWS) for column in columns}
    steps = builder.extract_value(array(right).shape, 0)
    if running is not _SHORTS:
        add_run(steps.type(0), steps, 0)
        return
    with cgutils.for_range_slice(builder, steps.type(0), steps, steps.type(RUN)) as (first, run):
        add_run(first, builder.add(first, steps.type(RUN)), run)


def _add_tile(typing: Any, sums: Any, left: Any, right: Any, starts: Any) -> Any:
    """`sums[:ROWS, :COLUMNS] += left[:, :ROWS].T @ right[:, :COLUMNS]`, with no check of any bounds.

    The rows of `sums` and `right` must be contiguous. Bytes come in whole runs, whose sums begin at `starts[run]`.
    """
    return types.void(sums, left, right, starts), _write_tile


add_tile: Any = intrinsic(_add_tile)
