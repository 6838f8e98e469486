"""Let kernels read a model's objects as Python does: `layer.bias`, or `self.mlp.input_size`.

A `PackedStruct` copies the attributes in its `PACKED_FIELDS` into one buffer, and a kernel receives
the buffer's address. The buffer starts with eight-byte slots. A number takes one slot. An array,
a nested struct or a tuple of structs is stored after the slots, and a slot holds its offset from
the start of the buffer. The buffer therefore has no pointers and is the same on every processor,
so an export embeds it unchanged.
"""

import annotationlib
import functools
import hashlib
import operator
import struct
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple, get_args

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import (
    NativeValue,
    lower_builtin,
    lower_getattr_generic,
    models,
    register_model,
    type_callable,
    unbox,
)

from fewparts.kernels._numba_compat import (
    CPUContext,
    Signature,
    emit_array,
    intp_t,
    register_attribute_resolver,
    resolve_method_type,
    voidptr_t,
)
from fewparts.kernels.arrays import Array, round_up
from fewparts.kernels.scratch import allocate_aligned
from fewparts.kernels.workspace import CACHE_LINE_BYTES

_SLOT_BYTES = 8
_Number = float | int | np.integer | np.bool


class PythonOnly:
    """Base class for objects that a packed field may hold, and that kernels see as None."""


class PackedStruct:
    """Base class for frozen dataclasses that kernels can read.

    Kernels can also call the methods that have a decorator from `decorators.py`.

    Attributes:
        PACKED_FIELDS: The fields and properties that kernels can read. Each value is a number, an
            array, a `PackedStruct`, a non-empty tuple of numbers or of structs of one type, None or
            a `PythonOnly`. Booleans and integers become int64, and floats become float64.
    """

    PACKED_FIELDS: ClassVar[tuple[str, ...]] = ()
    _annotations: ClassVar[dict[str, Any]] = {}  # Including those of base classes.

    def __init_subclass__(cls) -> None:
        """Check that every name in `PACKED_FIELDS` is a field or an attribute of the class."""
        super().__init_subclass__()
        cls._annotations = cls._annotations | annotationlib.get_annotations(
            cls, format=annotationlib.Format.FORWARDREF
        )
        if not isinstance(cls.PACKED_FIELDS, tuple):
            raise TypeError(f"{cls.__name__}.PACKED_FIELDS must be a tuple of attribute names")
        for name in cls.PACKED_FIELDS:
            if name not in cls._annotations and not hasattr(cls, name):
                raise TypeError(f"{cls.__name__}.PACKED_FIELDS has the unknown attribute {name!r}")

    @functools.cached_property
    def packed_bytes(self) -> Array:
        """The uint8 buffer that kernels read."""
        return self._type_and_bytes[1]

    @functools.cached_property
    def _numba_type_(self) -> StructType:
        """The type that `numba.typeof` reports for this object."""
        return self._type_and_bytes[0]

    @functools.cached_property
    def _type_and_bytes(self) -> tuple[StructType, Array]:
        builder = _BufferBuilder()
        fields = {}
        for name in self.PACKED_FIELDS:
            first_slot = len(builder.slots)
            try:
                numba_type = builder.append_value(self._get_field_value(name))
            except TypeError as error:
                error.add_note(f"while packing {type(self).__name__}.{name}")
                raise
            fields[name] = _FieldLayout(numba_type=numba_type, first_slot=first_slot)
        return StructType(type(self), fields), builder.to_bytes()

    def _get_field_value(self, name: str) -> Any:
        """Return an attribute, as floats if it is annotated so: `1` must not change the layout."""
        value = getattr(self, name)
        annotation = self._annotations.get(name)
        if float in (annotation, *get_args(annotation)):
            return tuple(map(float, value)) if isinstance(value, tuple) else float(value)
        return value


class _FieldLayout(NamedTuple):
    numba_type: types.Type
    first_slot: int


class StructType(types.Type):
    """The numba type of a `PackedStruct`. Its name identifies both the class and the layout."""

    def __init__(self, struct_class: type, fields: dict[str, _FieldLayout]) -> None:
        self.struct_class = struct_class
        self.fields = fields
        layout_hash = hashlib.sha256(repr(fields).encode()).hexdigest()[:12]
        super().__init__(struct_class.__name__ + layout_hash)


class _StructTupleType(types.Type):
    """A tuple of structs of one type. Its slots hold the length, then the offset of each item."""

    def __init__(self, item_type: StructType) -> None:
        self.item_type = item_type
        super().__init__(f"TupleOf{item_type}")


register_model(StructType)(models.OpaqueModel)
register_model(_StructTupleType)(models.OpaqueModel)


class _BufferBuilder:
    """Collects slots. A slot that is a uint8 array becomes the offset of a copy of that array."""

    def __init__(self) -> None:
        self.slots: list[int | float | Array] = []

    def append_value(self, value: Any) -> types.Type:
        """Append the slots of `value` and return its numba type."""
        if isinstance(value, PackedStruct):
            self.slots.append(value.packed_bytes)
            return value._numba_type_
        if isinstance(value, np.ndarray):
            self.slots += [np.ascontiguousarray(value).reshape(-1).view(np.uint8), *value.shape]
            return types.Array(numba.from_dtype(value.dtype), value.ndim, "C")
        if isinstance(value, tuple) and value and isinstance(value[0], PackedStruct):
            _check_homogeneous([item._numba_type_ for item in value])
            tuple_builder = _BufferBuilder()
            tuple_builder.slots = [len(value), *(item.packed_bytes for item in value)]
            self.slots.append(tuple_builder.to_bytes())
            return _StructTupleType(value[0]._numba_type_)
        if isinstance(value, tuple) and value and isinstance(value[0], _Number):
            item_types = [self.append_value(item) for item in value]
            _check_homogeneous(item_types)
            return types.BaseTuple.from_types(item_types, type(value))
        if isinstance(value, float):
            self.slots.append(value)
            return types.float64
        if isinstance(value, _Number):
            self.slots.append(int(value))
            return types.int64
        if value is None or isinstance(value, PythonOnly):
            return types.none
        raise TypeError(f"kernels cannot read the {type(value).__name__} {value!r}")

    def to_bytes(self) -> Array:
        """Return the slots, followed by their arrays, each of which starts on a cache line."""
        size = _SLOT_BYTES * len(self.slots)
        offsets = {}
        for index, slot in enumerate(self.slots):
            if isinstance(slot, np.ndarray):
                offsets[index] = round_up(size, CACHE_LINE_BYTES)
                size = offsets[index] + len(slot)
        buffer = allocate_aligned(size, np.uint8)[:size]
        for index, slot in enumerate(self.slots):
            if isinstance(slot, np.ndarray):
                buffer[offsets[index] :][: len(slot)] = slot
            slot_format = "<d" if isinstance(slot, float) else "<q"
            struct.pack_into(
                slot_format, buffer.data, _SLOT_BYTES * index, offsets.get(index, slot)
            )
        return buffer


def _check_homogeneous(item_types: list[types.Type]) -> None:
    if len(set(item_types)) > 1:
        raise TypeError(f"a packed tuple's items must have one type, got {item_types}")


@unbox(StructType)
def _unbox_struct(struct_type: StructType, python_object: ir.Value, unboxer: Any) -> NativeValue:
    """Emit the address of `python_object.packed_bytes`, which that object keeps alive."""
    python_api = unboxer.pyapi
    builder = unboxer.builder
    packed_bytes = python_api.object_getattr_string(python_object, "packed_bytes")
    buffer_view = python_api.alloca_buffer()
    python_api.get_buffer(packed_bytes, buffer_view)
    address = builder.load(builder.bitcast(buffer_view, voidptr_t.as_pointer()))
    python_api.release_buffer(buffer_view)
    python_api.decref(packed_bytes)
    return NativeValue(address)


def _resolve_attribute_type(struct_type: StructType, name: str) -> types.Type | None:
    if name in struct_type.fields:
        return struct_type.fields[name].numba_type
    return resolve_method_type(getattr(struct_type.struct_class, name, None), struct_type)


register_attribute_resolver(StructType, _resolve_attribute_type)


def _emit_slot_load(
    builder: ir.IRBuilder, buffer: ir.Value, index: ir.Value, slot_type: ir.Type = intp_t
) -> ir.Value:
    value = builder.load(builder.gep(builder.bitcast(buffer, slot_type.as_pointer()), [index]))
    # The buffer never changes, so LLVM may keep the value in a register.
    value.set_metadata("invariant.load", builder.module.add_metadata([]))
    return value


@lower_getattr_generic(StructType)
def _lower_field(
    context: CPUContext, builder: ir.IRBuilder, struct_type: StructType, buffer: ir.Value, name: str
) -> ir.Value:
    field_type, first_slot = struct_type.fields[name]

    def load_slot(index: int, dtype: types.Type = types.int64) -> ir.Value:
        slot_type = context.get_value_type(dtype)
        return _emit_slot_load(builder, buffer, intp_t(first_slot + index), slot_type)

    if isinstance(field_type, types.Number):
        return load_slot(0, field_type)
    if isinstance(field_type, types.BaseTuple):
        items = [load_slot(index, item_type) for index, item_type in enumerate(field_type)]
        return context.make_tuple(builder, field_type, items)
    if field_type == types.none:
        return context.get_dummy_value()
    address = builder.gep(buffer, [load_slot(0)])
    if isinstance(field_type, types.Array):
        shape = [load_slot(1 + axis) for axis in range(field_type.ndim)]
        return emit_array(context, builder, field_type, address, shape)
    return address


@type_callable(len)
def _make_len_typer(typing_context: Any) -> Callable[..., types.Type | None]:
    return lambda items: types.intp if isinstance(items, _StructTupleType) else None


@type_callable(operator.getitem)
def _make_getitem_typer(typing_context: Any) -> Callable[..., types.Type | None]:
    return lambda items, index: items.item_type if isinstance(items, _StructTupleType) else None


@lower_builtin(len, _StructTupleType)
def _lower_len(
    context: CPUContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
) -> ir.Value:
    return _emit_slot_load(builder, arguments[0], intp_t(0))


@lower_builtin(operator.getitem, _StructTupleType, types.Integer)
def _lower_getitem(
    context: CPUContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
) -> ir.Value:
    buffer, index = arguments
    index = context.cast(builder, index, signature.args[1], types.intp)
    offset = _emit_slot_load(builder, buffer, builder.add(index, intp_t(1)))
    return builder.gep(buffer, [offset])
