"""SIMD vectors for numba kernels.

A `Vector` is an LLVM vector, which LLVM maps to the processor's registers, so one kernel serves
AVX-512, AVX2, NEON and scalar code. Arithmetic keeps the lanes' type and wraps around. A scalar on
the right of an operator is broadcast to all lanes. An index counts elements from the start of a
contiguous array of any shape, and is not checked.

Only compiled code can call the intrinsics. Each is defined as numba requires: it receives the
typing context, which callers omit, and the argument types, and it returns a signature and a
function that emits the code. Lane counts, starts and steps must be compile-time constants.
"""

import enum
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from fewparts.kernels._numba_compat import CPUContext, Signature, unpack_tuple
from fewparts.kernels.llvm_ir import (
    INT8,
    INT16,
    INT32,
    INT64,
    emit_concatenate,
    emit_intrinsic_call,
    emit_pair_products,
    emit_select_lanes,
    emit_shuffle,
)

type Arguments = Sequence[ir.Value]
type Emitter = Callable[[CPUContext, ir.IRBuilder, Signature, Arguments], ir.Value]
type Intrinsic = tuple[Signature, Emitter]
type VectorValue = Any  # Annotates a value of a `Vector` type in compiled code.


class Vector(types.Type):
    """The numba type of `lane_count` elements of `dtype`."""

    def __init__(self, dtype: types.Type, lane_count: int) -> None:
        self.dtype = dtype
        self.lane_count = lane_count
        super().__init__(f"Vector({dtype}, {lane_count})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, model_manager: Any, vector: Vector) -> None:
        lane_type = model_manager.lookup(vector.dtype).get_value_type()
        super().__init__(model_manager, vector, ir.VectorType(lane_type, vector.lane_count))


def simd_intrinsic(definition: Callable[..., Intrinsic | None]) -> Any:
    """Declare a numba intrinsic whose constant arguments arrive as literal types."""
    return intrinsic(prefer_literal=True)(definition)


def make_emitter(emit_operation: Callable[..., ir.Value]) -> Emitter:
    """Adapt `emit_operation(builder, *arguments)` to the form that an intrinsic returns."""
    return lambda context, builder, signature, arguments: emit_operation(builder, *arguments)


class _NumericClass(enum.Enum):
    FLOAT = enum.auto()
    SIGNED = enum.auto()
    UNSIGNED = enum.auto()


def _get_numeric_class(dtype: types.Type) -> _NumericClass:
    if isinstance(dtype, types.Float):
        return _NumericClass.FLOAT
    if isinstance(dtype, types.Integer) and dtype.signed:
        return _NumericClass.SIGNED
    return _NumericClass.UNSIGNED


def _emit_broadcast(
    context: CPUContext,
    builder: ir.IRBuilder,
    value: ir.Value,
    value_type: types.Type,
    vector: Vector,
) -> ir.Value:
    """Emit the scalar `value` in every lane of a `vector`. A vector passes through unchanged."""
    if isinstance(value_type, Vector):
        return value
    scalar = context.cast(builder, value, value_type, vector.dtype)
    undefined = context.get_value_type(vector)(ir.Undefined)
    first_lane_set = builder.insert_element(undefined, scalar, INT32(0))
    return emit_select_lanes(builder, first_lane_set, [0] * vector.lane_count)


# Memory access


def _emit_element_pointer(
    context: CPUContext,
    builder: ir.IRBuilder,
    signature: Signature,
    arguments: Arguments,
    pointee_type: ir.Type,
) -> ir.Value:
    """Emit a pointer to `array.flat[index]`, where these are the first two arguments."""
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    index = context.cast(builder, arguments[1], signature.args[1], types.intp)
    return builder.bitcast(builder.gep(data, [index]), pointee_type.as_pointer())


def _emit_load(
    context: CPUContext, builder: ir.IRBuilder, signature: Signature, arguments: Arguments
) -> ir.Value:
    result_type = context.get_value_type(signature.return_type)
    pointer = _emit_element_pointer(context, builder, signature, arguments, result_type)
    return builder.load(pointer, align=1)


@simd_intrinsic
def load(_: Any, array: types.Array, index: types.Integer, lane_count: types.Literal) -> Intrinsic:
    """Return `array.flat[index : index + lane_count]`."""
    return Vector(array.dtype, lane_count.literal_value)(array, index, lane_count), _emit_load


@simd_intrinsic
def store(_: Any, array: types.Array, index: types.Integer, vector: Vector) -> Intrinsic | None:
    """Write `vector` to `array.flat` from `index` on. The dtypes must be equal."""
    if array.dtype != vector.dtype:
        return None

    def emit_code(
        context: CPUContext, builder: ir.IRBuilder, signature: Signature, arguments: Arguments
    ) -> None:
        value = arguments[2]
        pointer = _emit_element_pointer(context, builder, signature, arguments, value.type)
        builder.store(value, pointer, align=1)

    return types.void(array, index, vector), emit_code


@simd_intrinsic
def gather_pairs(_: Any, array: types.Array, start: types.Integer, offsets: Vector) -> Intrinsic:
    """Return the two bytes at `array.flat[start + offset]` as one uint16, for each offset."""

    def emit_code(
        context: CPUContext, builder: ir.IRBuilder, signature: Signature, arguments: Arguments
    ) -> ir.Value:
        base = _emit_element_pointer(context, builder, signature, arguments, INT8)
        pairs = context.get_value_type(signature.return_type)(ir.Undefined)
        for lane in map(INT32, range(offsets.lane_count)):
            offset = builder.zext(builder.extract_element(arguments[2], lane), INT64)
            pointer = builder.bitcast(builder.gep(base, [offset]), INT16.as_pointer())
            pairs = builder.insert_element(pairs, builder.load(pointer, align=1), lane)
        return pairs

    return Vector(types.uint16, offsets.lane_count)(array, start, offsets), emit_code


# Construction and conversion


@simd_intrinsic
def full(
    _: Any, value: types.Number, dtype: types.NumberClass, lane_count: types.Literal
) -> Intrinsic:
    """Return a vector with `value` in every lane."""
    vector = Vector(dtype.instance_type, lane_count.literal_value)

    def emit_code(
        context: CPUContext, builder: ir.IRBuilder, signature: Signature, arguments: Arguments
    ) -> ir.Value:
        return _emit_broadcast(context, builder, arguments[0], value, vector)

    return vector(value, dtype, lane_count), emit_code


@simd_intrinsic
def cast(_: Any, vector: Vector, dtype: types.NumberClass) -> Intrinsic:
    """Convert each lane to `dtype`. Floats are truncated and must fit; integers wrap around."""
    target_dtype = dtype.instance_type
    source_class = _get_numeric_class(vector.dtype)

    def emit_code(
        context: CPUContext, builder: ir.IRBuilder, signature: Signature, arguments: Arguments
    ) -> ir.Value:
        value = arguments[0]
        result_type = context.get_value_type(signature.return_type)
        if source_class is _NumericClass.FLOAT:
            integers = builder.fptosi(value, ir.VectorType(INT32, vector.lane_count))
            return builder.trunc(integers, result_type) if target_dtype.bitwidth < 32 else integers
        is_signed = source_class is _NumericClass.SIGNED
        if isinstance(target_dtype, types.Float):
            return (builder.sitofp if is_signed else builder.uitofp)(value, result_type)
        if result_type.element.width > value.type.element.width:
            return (builder.sext if is_signed else builder.zext)(value, result_type)
        return value if result_type == value.type else builder.trunc(value, result_type)

    return Vector(target_dtype, vector.lane_count)(vector, dtype), emit_code


@simd_intrinsic
def view(_: Any, vector: Vector, dtype: types.NumberClass) -> Intrinsic:
    """Reinterpret the bits of `vector` as lanes of `dtype`."""
    target_dtype = dtype.instance_type
    bit_count = vector.lane_count * vector.dtype.bitwidth
    result = Vector(target_dtype, bit_count // target_dtype.bitwidth)

    def emit_code(
        context: CPUContext, builder: ir.IRBuilder, signature: Signature, arguments: Arguments
    ) -> ir.Value:
        return builder.bitcast(arguments[0], context.get_value_type(result))

    return result(vector, dtype), emit_code


# Permutation


@simd_intrinsic
def deinterleave(_: Any, vector: Vector, start: types.Literal, step: types.Literal) -> Intrinsic:
    """Return `vector[start::step]`."""
    lanes = range(start.literal_value, vector.lane_count, step.literal_value)
    emitter = make_emitter(lambda builder, value, *_: emit_select_lanes(builder, value, lanes))
    return Vector(vector.dtype, len(lanes))(vector, start, step), emitter


def make_shuffle(lanes: Iterable[int]) -> Any:
    """Create an intrinsic that takes a vector and returns `vector[lanes]`."""
    indices = list(lanes)

    @simd_intrinsic
    def shuffle_lanes(_: Any, vector: Vector) -> Intrinsic:
        emitter = make_emitter(lambda builder, value: emit_select_lanes(builder, value, indices))
        return Vector(vector.dtype, len(indices))(vector), emitter

    return shuffle_lanes


@simd_intrinsic
def concatenate(_: Any, vectors: types.UniTuple) -> Intrinsic:
    """Concatenate a tuple of two or four vectors of one type."""

    def emit_operation(builder: ir.IRBuilder, values: ir.Value) -> ir.Value:
        return emit_concatenate(builder, unpack_tuple(builder, values))

    item_type = vectors.dtype
    result = Vector(item_type.dtype, item_type.lane_count * len(vectors))
    return result(vectors), make_emitter(emit_operation)


# Arithmetic


@simd_intrinsic
def multiply_add_pairs(_: Any, first: Vector, second: Vector) -> Intrinsic:
    """Return `first[2i] * second[2i] + first[2i + 1] * second[2i + 1]`, from int16 to int32."""
    result = Vector(types.int32, first.lane_count // 2)
    return result(first, second), make_emitter(emit_pair_products)


@simd_intrinsic
def prefix_sum(_: Any, vector: Vector, previous: Vector) -> Intrinsic:
    """Return `cumsum(vector) + previous[-1]`, for integers."""
    lane_count = vector.lane_count

    def emit_operation(builder: ir.IRBuilder, sums: ir.Value, carry: ir.Value) -> ir.Value:
        for power in range(lane_count.bit_length() - 1):
            shift = 1 << power
            lanes = range(lane_count - shift, 2 * lane_count - shift)
            sums = builder.add(sums, emit_shuffle(builder, sums.type(None), sums, lanes))
        return builder.add(sums, emit_select_lanes(builder, carry, [lane_count - 1] * lane_count))

    return vector(vector, previous), make_emitter(emit_operation)


@simd_intrinsic
def reduce_add(_: Any, vector: Vector) -> Intrinsic:
    """Return the sum of the lanes. The order is fixed: the upper half is added to the lower."""

    def emit_operation(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
        add = builder.fadd if isinstance(vector.dtype, types.Float) else builder.add
        while (half := value.type.count // 2) > 0:
            lower = emit_select_lanes(builder, value, range(half))
            upper = emit_select_lanes(builder, value, range(half, 2 * half))
            value = add(lower, upper)
        return builder.extract_element(value, INT32(0))

    return vector.dtype(vector), make_emitter(emit_operation)


@simd_intrinsic
def sqrt(_: Any, vector: Vector) -> Intrinsic:
    """Return the square root of each float32 lane."""

    def emit_operation(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
        return emit_intrinsic_call(builder, f"llvm.sqrt.v{vector.lane_count}f32", value.type, value)

    return vector(vector), make_emitter(emit_operation)


@simd_intrinsic
def multiply_add(_: Any, first: Vector, second: Vector, addend: Vector) -> Intrinsic:
    """Return `first * second + addend` in float32, fused if the processor supports it.

    The result depends on the processor, so only training may use this.
    """

    def emit_operation(builder: ir.IRBuilder, *values: ir.Value) -> ir.Value:
        name = f"llvm.fmuladd.v{first.lane_count}f32"
        return emit_intrinsic_call(builder, name, values[0].type, *values)

    return first(first, second, addend), make_emitter(emit_operation)


@simd_intrinsic
def count_trailing_zeros(_: Any, value: types.Integer) -> Intrinsic:
    """Return the index of the lowest set bit of an int64."""
    is_zero_undefined = ir.IntType(1)(0)
    emitter = make_emitter(lambda builder, bits: builder.cttz(bits, is_zero_undefined))
    return types.int64(types.int64), emitter


# Comparison and selection


@simd_intrinsic
def where(_: Any, mask: Vector, if_true: Vector, if_false: Vector | types.Number) -> Intrinsic:
    """Return `if_true` in the lanes where `mask` is true, and `if_false` in the others."""

    def emit_code(
        context: CPUContext, builder: ir.IRBuilder, signature: Signature, arguments: Arguments
    ) -> ir.Value:
        false_values = _emit_broadcast(context, builder, arguments[2], if_false, if_true)
        return builder.select(arguments[0], arguments[1], false_values)

    return if_true(mask, if_true, if_false), emit_code


@simd_intrinsic
def maximum(_: Any, vector: Vector, other: Vector | types.Number) -> Intrinsic:
    """Return the lane-wise maximum. A NaN in `vector` gives `other`, so clamping removes NaNs."""
    return vector(vector, other), _make_extremum_emitter(">")


@simd_intrinsic
def minimum(_: Any, vector: Vector, other: Vector | types.Number) -> Intrinsic:
    """Return the lane-wise minimum. A NaN in `vector` gives `other`, so clamping removes NaNs."""
    return vector(vector, other), _make_extremum_emitter("<")


def _emit_comparison(
    builder: ir.IRBuilder, dtype: types.Type, comparison: str, left: ir.Value, right: ir.Value
) -> ir.Value:
    compare = {
        _NumericClass.FLOAT: builder.fcmp_ordered,
        _NumericClass.SIGNED: builder.icmp_signed,
        _NumericClass.UNSIGNED: builder.icmp_unsigned,
    }[_get_numeric_class(dtype)]
    return compare(comparison, left, right)


def _make_extremum_emitter(comparison: str) -> Emitter:
    def emit_code(
        context: CPUContext, builder: ir.IRBuilder, signature: Signature, arguments: Arguments
    ) -> ir.Value:
        left_type, right_type = signature.args
        left = arguments[0]
        right = _emit_broadcast(context, builder, arguments[1], right_type, left_type)
        mask = _emit_comparison(builder, left_type.dtype, comparison, left, right)
        return builder.select(mask, left, right)

    return emit_code


# Operators

type _BinaryEmitter = Callable[[ir.IRBuilder, types.Type, ir.Value, ir.Value], ir.Value]


def _register_operator(
    function: Callable[..., Any], emit_operation: _BinaryEmitter, *, returns_mask: bool = False
) -> None:
    """Implement `function(vector, vector or scalar)` for compiled code."""

    # numba compares the signature with its callers', and annotations would break that.
    def infer_type(left, right):  # type: ignore[no-untyped-def]
        if isinstance(left, Vector) and (right == left or isinstance(right, types.Number)):
            return Vector(types.boolean, left.lane_count) if returns_mask else left
        return None

    def emit_code(
        context: CPUContext, builder: ir.IRBuilder, signature: Signature, arguments: Arguments
    ) -> ir.Value:
        left_type, right_type = signature.args
        right = _emit_broadcast(context, builder, arguments[1], right_type, left_type)
        return emit_operation(builder, left_type.dtype, arguments[0], right)

    type_callable(function)(lambda typing_context: infer_type)
    lower_builtin(function, Vector, Vector)(emit_code)
    lower_builtin(function, Vector, types.Number)(emit_code)


def _register_arithmetic(
    function: Callable[..., Any],
    *,
    floating: Callable[..., ir.Value] | None = None,
    signed: Callable[..., ir.Value] | None = None,
    unsigned: Callable[..., ir.Value] | None = None,
) -> None:
    """Implement `function` with one `IRBuilder` method for each class of dtype that it supports."""
    instructions = {
        _NumericClass.FLOAT: floating,
        _NumericClass.SIGNED: signed,
        _NumericClass.UNSIGNED: unsigned,
    }

    def emit_operation(
        builder: ir.IRBuilder, dtype: types.Type, left: ir.Value, right: ir.Value
    ) -> ir.Value:
        instruction = instructions[_get_numeric_class(dtype)]
        if instruction is None:
            raise TypeError(f"{function.__name__} is not defined for vectors of {dtype}")
        return instruction(builder, left, right)

    _register_operator(function, emit_operation)


_IR = ir.IRBuilder
_register_arithmetic(operator.add, floating=_IR.fadd, signed=_IR.add, unsigned=_IR.add)
_register_arithmetic(operator.iadd, floating=_IR.fadd, signed=_IR.add, unsigned=_IR.add)
_register_arithmetic(operator.sub, floating=_IR.fsub, signed=_IR.sub, unsigned=_IR.sub)
_register_arithmetic(operator.mul, floating=_IR.fmul, signed=_IR.mul, unsigned=_IR.mul)
_register_arithmetic(operator.truediv, floating=_IR.fdiv)
_register_arithmetic(operator.lshift, signed=_IR.shl, unsigned=_IR.shl)
_register_arithmetic(operator.rshift, signed=_IR.ashr, unsigned=_IR.lshr)
_register_arithmetic(operator.and_, signed=_IR.and_, unsigned=_IR.and_)
_register_operator(
    operator.gt,
    lambda builder, dtype, left, right: _emit_comparison(builder, dtype, ">", left, right),
    returns_mask=True,
)
