"""A pytest plugin under which the kernels take the form for AVX-512 with VNNI, its instructions spelled out."""

from unittest import mock

from llvmlite import ir
from numba.core.codegen import JITCPUCodegen

with mock.patch.object(JITCPUCodegen, "magic_tuple", return_value=("", "", "+avx512bw,+avx512vnni")):
    from ssl_asr.nn.cpu import tile

assert (tile.COLUMNS, tile.SHORT_SUMS) == (64, False)
real_call, INT = tile._call, ir.IntType(32)


def sums_of_products(builder, left, right, bits, extend_left):
    count = 512 // bits
    narrow, wide = ir.VectorType(ir.IntType(bits), count), ir.VectorType(INT, count)
    products = builder.mul(
        extend_left(builder.bitcast(left, narrow), wide), builder.sext(builder.bitcast(right, narrow), wide)
    )
    total = ir.VectorType(INT, 16)(None)
    for first in range(32 // bits):
        places = ir.VectorType(INT, 16)(list(range(first, count, 32 // bits)))
        total = builder.add(total, builder.shuffle_vector(products, products, places))
    return total


def spelled_out(builder, name, result, *operands):
    if name == "llvm.x86.avx512.vpdpbusd.512":
        return builder.add(operands[0], sums_of_products(builder, *operands[1:], 8, builder.zext))
    if name == "llvm.x86.avx512.pmaddw.d.512":
        return sums_of_products(builder, *operands, 16, builder.sext)
    return real_call(builder, name, result, *operands)


tile._call = spelled_out
