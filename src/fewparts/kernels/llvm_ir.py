"""Helpers that emit LLVM IR for vectors, on any instruction set."""

from collections.abc import Iterable, Sequence

from llvmlite import ir

from fewparts.kernels._numba_compat import get_or_insert_function

INT8 = ir.IntType(8)
INT16 = ir.IntType(16)
INT32 = ir.IntType(32)
INT64 = ir.IntType(64)


def emit_intrinsic_call(
    builder: ir.IRBuilder, name: str, return_type: ir.Type, *arguments: ir.Value
) -> ir.Value:
    """Emit a call to the LLVM intrinsic `name`."""
    function_type = ir.FunctionType(return_type, [argument.type for argument in arguments])
    return builder.call(get_or_insert_function(builder.module, function_type, name), arguments)


def emit_shuffle(
    builder: ir.IRBuilder, first: ir.Value, second: ir.Value, lanes: Iterable[int]
) -> ir.Value:
    """Emit `concatenate(first, second)[lanes]`."""
    indices = list(lanes)
    mask = ir.Constant(ir.VectorType(INT32, len(indices)), indices)
    return builder.shuffle_vector(first, second, mask)


def emit_select_lanes(builder: ir.IRBuilder, vector: ir.Value, lanes: Iterable[int]) -> ir.Value:
    """Emit `vector[lanes]`."""
    return emit_shuffle(builder, vector, vector, lanes)


def emit_concatenate(builder: ir.IRBuilder, vectors: Sequence[ir.Value]) -> ir.Value:
    """Emit the concatenation of one, two or four vectors of one type."""
    while len(vectors) > 1:
        lanes = range(2 * vectors[0].type.count)
        vectors = [
            emit_shuffle(builder, first, second, lanes)
            for first, second in zip(vectors[::2], vectors[1::2], strict=True)
        ]
    return vectors[0]


def emit_pair_products(builder: ir.IRBuilder, first: ir.Value, second: ir.Value) -> ir.Value:
    """Emit the int32 sums of adjacent int16 products, in the form that LLVM maps to pmaddwd."""
    lane_count = first.type.count
    wide_type = ir.VectorType(INT32, lane_count)
    products = builder.mul(builder.sext(first, wide_type), builder.sext(second, wide_type))
    return builder.add(
        emit_select_lanes(builder, products, range(0, lane_count, 2)),
        emit_select_lanes(builder, products, range(1, lane_count, 2)),
    )
