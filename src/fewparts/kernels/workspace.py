"""A stack allocator for the temporary arrays of one call.

A workspace is a uint8 array that the caller provides. Its first eight bytes hold the offset of its
free space. A kernel saves that offset with `get_workspace_offset`, calls `allocate_array`, and
frees its arrays with `reset_workspace`. When Python runs the same code, NumPy allocates instead.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, type_callable

from fewparts.kernels._numba_compat import (
    CPUContext,
    Signature,
    emit_array,
    emit_raise,
    if_unlikely,
    intp_t,
    unpack_tuple,
)
from fewparts.kernels.arrays import Array
from fewparts.kernels.decorators import jit_internal, jitable
from fewparts.kernels.scratch import get_scratch_buffer

CACHE_LINE_BYTES = 64  # The alignment of a workspace and of every array in it.
# Extra bytes after each array, which vector loads and stores may touch.
WORKSPACE_PADDING_BYTES = 1024
# A larger initial size saves retries, and costs address space in every thread.
_DEFAULT_WORKSPACE_BYTES = 8 << 20


class WorkspaceExhaustedError(Exception):
    """An allocation does not fit in the workspace."""


def run_with_workspace[Result](
    function: Callable[..., Result], *arguments: Any, min_bytes: int = _DEFAULT_WORKSPACE_BYTES
) -> Result:
    """Return `function(*arguments, workspace)`, with this thread's workspace.

    If the workspace is too small, the call is repeated with one of twice the size.
    """
    while True:
        workspace = get_scratch_buffer("workspace", min_bytes, np.uint8)
        reset_workspace(workspace, CACHE_LINE_BYTES)
        try:
            return function(*arguments, workspace)
        except WorkspaceExhaustedError:
            min_bytes = 2 * len(workspace)


def allocate_array(workspace: Array, dtype: Any, shape: int | tuple[int, ...]) -> Array:
    """Return an uninitialized C-contiguous array, followed by `WORKSPACE_PADDING_BYTES`.

    Raises:
        WorkspaceExhaustedError: In compiled code, if the array does not fit in `workspace`.
    """
    element_count = math.prod(shape) if isinstance(shape, tuple) else shape
    byte_count = element_count * np.dtype(dtype).itemsize
    memory = np.empty(byte_count + WORKSPACE_PADDING_BYTES, np.uint8)
    return memory[:byte_count].view(dtype).reshape(shape)


def reinterpret_buffer(buffer: Array, dtype: Any, shape: int | tuple[int, ...]) -> Array:
    """View the start of a contiguous array with another dtype and shape.

    In compiled code, `buffer` may also be a pointer.
    """
    return np.ndarray(shape, dtype, buffer)


@jitable
def get_workspace_offset(workspace: Array) -> int:
    """Return the byte offset at which the next array will be allocated."""
    return reinterpret_buffer(workspace, np.int64, 1)[0]


@jitable
def reset_workspace(workspace: Array, offset: int) -> None:
    """Free every array that was allocated since `get_workspace_offset` returned `offset`."""
    reinterpret_buffer(workspace, np.int64, 1)[0] = offset


@jit_internal
def fill_range(array: Array, start: int, stop: int, value: int) -> None:
    """Set `array[start:stop] = value`, for non-negative indices."""
    for index in range(start, stop):
        array[np.uint64(index)] = value  # An unsigned index skips numba's wraparound test.


@type_callable(allocate_array)
@type_callable(reinterpret_buffer)
def _make_array_typer(typing_context: Any) -> Callable[..., types.Array]:
    # numba compares the signature with its callers', and annotations would break that.
    def infer_type(buffer, dtype, shape):  # type: ignore[no-untyped-def]
        dimension_count = len(shape) if isinstance(shape, types.BaseTuple) else 1
        return types.Array(dtype.dtype, dimension_count, "C")

    return infer_type


def _emit_shape(
    context: CPUContext, builder: ir.IRBuilder, shape_type: types.Type, shape: ir.Value
) -> list[ir.Value]:
    """Emit the lengths in `shape`, which is an integer or a tuple, as intp values."""
    if not isinstance(shape_type, types.BaseTuple):
        return [context.cast(builder, shape, shape_type, types.intp)]
    return [
        context.cast(builder, length, length_type, types.intp)
        for length, length_type in zip(unpack_tuple(builder, shape), shape_type, strict=True)
    ]


@lower_builtin(reinterpret_buffer, types.Any, types.Any, types.Any)
def _lower_reinterpret_buffer(
    context: CPUContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
) -> ir.Value:
    buffer_type, _, shape_type = signature.args
    pointer, _, shape = arguments
    if isinstance(buffer_type, types.Array):
        pointer = context.make_array(buffer_type)(context, builder, pointer).data
    lengths = _emit_shape(context, builder, shape_type, shape)
    return emit_array(context, builder, signature.return_type, pointer, lengths)


@lower_builtin(allocate_array, types.Array, types.Any, types.Any)
def _lower_allocate_array(
    context: CPUContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
) -> ir.Value:
    workspace_type, _, shape_type = signature.args
    workspace_value, _, shape = arguments
    workspace = context.make_array(workspace_type)(context, builder, workspace_value)
    array_type = signature.return_type
    lengths = _emit_shape(context, builder, shape_type, shape)
    byte_count = intp_t(context.get_abi_sizeof(context.get_data_type(array_type.dtype)))
    for length in lengths:
        byte_count = builder.mul(byte_count, length)
    offset_pointer = builder.bitcast(workspace.data, intp_t.as_pointer())
    start = builder.load(offset_pointer)
    padding = intp_t(WORKSPACE_PADDING_BYTES + CACHE_LINE_BYTES)
    unaligned_stop = builder.add(builder.add(start, byte_count), padding)
    stop = builder.and_(unaligned_stop, intp_t(-CACHE_LINE_BYTES))
    with if_unlikely(builder, builder.icmp_unsigned(">", stop, workspace.nitems)):
        emit_raise(context, builder, WorkspaceExhaustedError)
    builder.store(stop, offset_pointer)
    return emit_array(context, builder, array_type, builder.gep(workspace.data, [start]), lengths)
