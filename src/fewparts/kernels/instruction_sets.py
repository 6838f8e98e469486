"""The operations that differ between processors: `dot`, `shuffle_bytes` and `movemask`.

In a dot product, data bytes are in 0..127 and weights are in -128..127. A 7-bit value is the same
signed or unsigned, which suits both x86 (unsigned × signed) and ARM (signed × signed), and the sum
of two products cannot saturate 16 bits. Every instruction set therefore gives the same integers.
A vector has 64 bytes everywhere, and each instruction set splits it into its own registers.
"""

import functools
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from llvmlite import ir
from numba import types

from fewparts.kernels._numba_compat import get_target_cpu_features
from fewparts.kernels.llvm_ir import (
    INT8,
    INT16,
    INT32,
    INT64,
    emit_concatenate,
    emit_intrinsic_call,
    emit_pair_products,
    emit_select_lanes,
)
from fewparts.kernels.simd import Intrinsic, Vector, make_emitter, simd_intrinsic

LANE_COUNT = 16  # The int32 or float32 lanes in a vector.
VECTOR_BYTES = 4 * LANE_COUNT

type _Emit = Callable[..., ir.Value]  # Takes an `IRBuilder`, then the operands.


# x86


def _emit_vnni_dot(
    builder: ir.IRBuilder, sums: ir.Value, data: ir.Value, weights: ir.Value
) -> ir.Value:
    operands = builder.bitcast(data, sums.type), builder.bitcast(weights, sums.type)
    return emit_intrinsic_call(builder, "llvm.x86.avx512.vpdpbusd.512", sums.type, sums, *operands)


def _emit_x86_pair_sums(builder: ir.IRBuilder, data: ir.Value, weights: ir.Value) -> ir.Value:
    """Emit the int16 sums of adjacent byte products, for AVX2 or for AVX-512 without VNNI."""
    result_type = ir.VectorType(INT16, data.type.count // 2)
    name = "avx2.pmadd.ub.sw" if result_type.count == 16 else "avx512.pmaddubs.w.512"
    return emit_intrinsic_call(builder, f"llvm.x86.{name}", result_type, data, weights)


def _emit_x86_widening_add(builder: ir.IRBuilder, sums: ir.Value, pair_sums: ir.Value) -> ir.Value:
    name = "avx2.pmadd.wd" if sums.type.count == 8 else "avx512.pmaddw.d.512"
    ones = pair_sums.type([1] * pair_sums.type.count)
    widened = emit_intrinsic_call(builder, f"llvm.x86.{name}", sums.type, pair_sums, ones)
    return builder.add(sums, widened)


def _emit_x86_dot(
    builder: ir.IRBuilder, sums: ir.Value, data: ir.Value, weights: ir.Value
) -> ir.Value:
    return _emit_x86_widening_add(builder, sums, _emit_x86_pair_sums(builder, data, weights))


# ARM


def _emit_arm_sdot(
    builder: ir.IRBuilder, sums: ir.Value, data: ir.Value, weights: ir.Value
) -> ir.Value:
    name = "llvm.aarch64.neon.sdot.v4i32.v16i8"
    return emit_intrinsic_call(builder, name, sums.type, sums, data, weights)


def _emit_neon_dot(
    builder: ir.IRBuilder, sums: ir.Value, data: ir.Value, weights: ir.Value
) -> ir.Value:
    word_type = ir.VectorType(INT16, 8)
    products = [
        emit_intrinsic_call(
            builder,
            "llvm.aarch64.neon.smull.v8i16",
            word_type,
            emit_select_lanes(builder, data, lanes),
            emit_select_lanes(builder, weights, lanes),
        )
        for lanes in (range(8), range(8, 16))
    ]
    pair_sums = emit_intrinsic_call(builder, "llvm.aarch64.neon.addp.v8i16", word_type, *products)
    name = "llvm.aarch64.neon.saddlp.v4i32.v8i16"
    return builder.add(sums, emit_intrinsic_call(builder, name, sums.type, pair_sums))


# WebAssembly and portable code


def _emit_word_dot(
    emit_products: _Emit, builder: ir.IRBuilder, sums: ir.Value, data: ir.Value, weights: ir.Value
) -> ir.Value:
    """Emit a dot product that widens the even bytes and then the odd bytes to 16 bits."""
    word_type = ir.VectorType(INT16, 8)
    data = builder.bitcast(data, word_type)
    weights = builder.bitcast(weights, word_type)
    shift = word_type([8] * 8)
    even_data = builder.and_(data, word_type([255] * 8))
    even_weights = builder.ashr(builder.shl(weights, shift), shift)
    odd_data = builder.lshr(data, shift)
    odd_weights = builder.ashr(weights, shift)
    even_sums = emit_products(builder, even_data, even_weights)
    odd_sums = emit_products(builder, odd_data, odd_weights)
    return builder.add(sums, builder.add(even_sums, odd_sums))


def _emit_wasm_pair_products(builder: ir.IRBuilder, first: ir.Value, second: ir.Value) -> ir.Value:
    return emit_intrinsic_call(builder, "llvm.wasm.dot", ir.VectorType(INT32, 4), first, second)


def _emit_wasm_movemask(builder: ir.IRBuilder, mask: ir.Value) -> ir.Value:
    # LLVM's wasm back end fails on a plain bitcast of 64 lanes.
    sign_bytes = builder.sext(mask, ir.VectorType(INT8, VECTOR_BYTES))
    bits = INT64(0)
    for start in range(0, VECTOR_BYTES, 16):
        register = emit_select_lanes(builder, sign_bytes, range(start, start + 16))
        register_bits = emit_intrinsic_call(builder, "llvm.wasm.bitmask.v16i8", INT32, register)
        bits = builder.or_(bits, builder.shl(builder.zext(register_bits, INT64), INT64(start)))
    return bits


def _emit_bitcast_movemask(builder: ir.IRBuilder, mask: ir.Value) -> ir.Value:
    return builder.bitcast(mask, INT64)


def _emit_portable_byte_shuffle(
    builder: ir.IRBuilder, table: ir.Value, indices: ir.Value
) -> ir.Value:
    zeros = table.type(None)
    low_bits = builder.and_(indices, indices.type([15] * 16))
    result = zeros
    for lane in map(INT32, range(16)):
        byte = builder.extract_element(table, builder.extract_element(low_bits, lane))
        result = builder.insert_element(result, byte, lane)
    return builder.select(builder.icmp_signed("<", indices, zeros), zeros, result)


def _make_byte_shuffle(name: str) -> _Emit:
    """Create an emitter that calls the byte shuffle intrinsic `name`."""
    return lambda builder, table, indices: emit_intrinsic_call(
        builder, name, table.type, table, indices
    )


@dataclass(frozen=True, kw_only=True)
class InstructionSet:
    """How one family of processors implements this module's operations.

    Attributes:
        name: The name that users see.
        required_features: The LLVM features that the processor must have.
        registers_per_vector: The registers that hold 64 bytes.
        accumulator_count: The vectors of sums that a matrix product keeps in registers. More of
            them hide the latency of multiplication, until the registers run out.
        emit_dot: Emits `dot` for one register.
        emit_byte_shuffle: Emits `shuffle_bytes` for one register.
        emit_movemask: Emits `movemask` for a whole vector.
        has_int16_dot: Whether products pass through 16 bits. Accumulating them there, with
            `emit_int16_dot`, then halves the work.
    """

    name: str
    required_features: tuple[str, ...]
    registers_per_vector: int
    accumulator_count: int
    emit_dot: _Emit
    emit_byte_shuffle: _Emit
    emit_movemask: _Emit = _emit_bitcast_movemask
    has_int16_dot: bool = False


INSTRUCTION_SETS = (  # In order of preference.
    InstructionSet(
        name="AVX-512 VNNI",
        required_features=("+avx512vnni", "+avx512bw"),
        registers_per_vector=1,
        accumulator_count=8,
        emit_dot=_emit_vnni_dot,
        emit_byte_shuffle=_make_byte_shuffle("llvm.x86.avx512.pshuf.b.512"),
    ),
    InstructionSet(
        name="AVX-512",
        required_features=("+avx512bw",),
        registers_per_vector=1,
        accumulator_count=8,
        emit_dot=_emit_x86_dot,
        emit_byte_shuffle=_make_byte_shuffle("llvm.x86.avx512.pshuf.b.512"),
        has_int16_dot=True,
    ),
    InstructionSet(
        name="AVX2",
        required_features=("+avx2",),
        registers_per_vector=2,
        accumulator_count=4,
        emit_dot=_emit_x86_dot,
        emit_byte_shuffle=_make_byte_shuffle("llvm.x86.avx2.pshuf.b"),
        has_int16_dot=True,
    ),
    InstructionSet(
        name="ARM dot product",
        required_features=("+dotprod",),
        registers_per_vector=4,
        accumulator_count=4,
        emit_dot=_emit_arm_sdot,
        emit_byte_shuffle=_make_byte_shuffle("llvm.aarch64.neon.tbl1.v16i8"),
    ),
    InstructionSet(
        name="NEON",
        required_features=("+neon",),
        registers_per_vector=4,
        accumulator_count=4,
        emit_dot=_emit_neon_dot,
        emit_byte_shuffle=_make_byte_shuffle("llvm.aarch64.neon.tbl1.v16i8"),
    ),
    InstructionSet(
        name="wasm SIMD",
        required_features=("+simd128",),
        registers_per_vector=4,
        accumulator_count=2,
        emit_dot=functools.partial(_emit_word_dot, _emit_wasm_pair_products),
        emit_byte_shuffle=_make_byte_shuffle("llvm.wasm.swizzle"),
        emit_movemask=_emit_wasm_movemask,
    ),
    InstructionSet(
        name="portable",
        required_features=(),
        registers_per_vector=4,
        accumulator_count=2,
        emit_dot=functools.partial(_emit_word_dot, emit_pair_products),
        emit_byte_shuffle=_emit_portable_byte_shuffle,
    ),
)


def _detect_instruction_set() -> InstructionSet:
    features = get_target_cpu_features()
    return next(
        candidate
        for candidate in INSTRUCTION_SETS
        if features.issuperset(candidate.required_features)
    )


_selected = _detect_instruction_set()
INSTRUCTION_SET = _selected.name  # The name of the best one that this processor supports.


def get_instruction_set() -> InstructionSet:
    """Return the instruction set that kernels are compiled for."""
    return _selected


def select_instruction_set(name: str) -> None:
    """Compile kernels for the instruction set `name` from now on, as cross-compilation needs.

    Raises:
        RuntimeError: `int8_gemm` has been imported, and has taken its block sizes from the
            previous instruction set.
    """
    global _selected
    if "fewparts.kernels.int8_gemm" in sys.modules:
        raise RuntimeError("select_instruction_set must be called before int8_gemm is imported")
    (_selected,) = (candidate for candidate in INSTRUCTION_SETS if candidate.name == name)


def _emit_per_register(builder: ir.IRBuilder, emit: _Emit, *vectors: ir.Value) -> ir.Value:
    """Split `vectors` into registers, apply `emit` to each, and concatenate the results."""
    register_count = _selected.registers_per_vector

    def extract_register(vector: ir.Value, index: int) -> ir.Value:
        length = vector.type.count // register_count
        return emit_select_lanes(builder, vector, range(index * length, (index + 1) * length))

    results = [
        emit(builder, *(extract_register(vector, index) for vector in vectors))
        for index in range(register_count)
    ]
    return emit_concatenate(builder, results)


def _bitcast_to_bytes(builder: ir.IRBuilder, vectors: Iterable[ir.Value]) -> list[ir.Value]:
    return [builder.bitcast(vector, ir.VectorType(INT8, VECTOR_BYTES)) for vector in vectors]


def emit_dot(builder: ir.IRBuilder, sums: ir.Value, data: ir.Value, weights: ir.Value) -> ir.Value:
    """Emit `dot(sums, data, weights)`."""
    operands = _bitcast_to_bytes(builder, (data, weights))
    return _emit_per_register(builder, _selected.emit_dot, sums, *operands)


def emit_int16_dot(
    builder: ir.IRBuilder, sums: ir.Value, data: ir.Value, weights: ir.Value
) -> ir.Value:
    """Emit `sums[i] + Σ data[2i + j] × weights[2i + j]` over j < 2, in int16.

    The instruction set must have `has_int16_dot`.
    """
    operands = _bitcast_to_bytes(builder, (data, weights))
    return builder.add(sums, _emit_per_register(builder, _emit_x86_pair_sums, *operands))


def emit_widening_add(builder: ir.IRBuilder, sums: ir.Value, int16_sums: ir.Value) -> ir.Value:
    """Emit `sums[i] + int16_sums[2i] + int16_sums[2i + 1]`, in int32.

    The instruction set must have `has_int16_dot`.
    """
    return _emit_per_register(builder, _emit_x86_widening_add, sums, int16_sums)


@simd_intrinsic
def dot(_: Any, sums: Vector, data: Vector, weights: Vector) -> Intrinsic:
    """Return `sums[i] + Σ data[4i + j] × weights[4i + j]` over j < 4, for 16 int32 sums."""
    return sums(sums, data, weights), make_emitter(emit_dot)


@simd_intrinsic
def shuffle_bytes(_: Any, tables: Vector, indices: Vector) -> Intrinsic:
    """Look up each group of 16 bytes of `indices` in the same 16 bytes of `tables`.

    An index is in 0..15, or is 128, which gives zero.
    """

    def emit_operation(builder: ir.IRBuilder, *vectors: ir.Value) -> ir.Value:
        operands = _bitcast_to_bytes(builder, vectors)
        return _emit_per_register(builder, _selected.emit_byte_shuffle, *operands)

    return tables(tables, indices), make_emitter(emit_operation)


@simd_intrinsic
def movemask(_: Any, mask: Vector) -> Intrinsic:
    """Return a mask of 64 lanes as an int64, with lane 0 in the lowest bit."""
    return types.int64(mask), make_emitter(_selected.emit_movemask)
