from dataclasses import dataclass

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fewparts.kernels.decorators import jit_kernel
from fewparts.kernels.packed_struct import PackedStruct, PythonOnly


@dataclass(frozen=True)
class Leaf(PackedStruct):
    PACKED_FIELDS = ("table", "gain")

    table: np.ndarray
    gain: float


@dataclass(frozen=True)
class Parent(PackedStruct):
    PACKED_FIELDS = ("leaves", "table_index")

    leaves: tuple
    table_index: tuple

    @jit_kernel
    def sum_leaves(self):
        total = 0.0
        for index in range(len(self.leaves)):
            leaf = self.leaves[index]
            total += leaf.table[self.table_index] * leaf.gain + leaf.table.shape[1]
        return total


@dataclass(frozen=True)
class Wrapper(PackedStruct):
    PACKED_FIELDS = ("value",)

    value: object


@given(st.lists(st.tuples(st.integers(3, 40), st.integers(-9, 9)), min_size=1))
def test_packed_struct_reads_the_same_in_kernel_and_python(widths_and_gains):
    leaves = tuple(
        Leaf(np.arange(2 * width, dtype=np.int16).reshape(2, width), gain)
        for width, gain in widths_and_gains
    )
    parent = Parent(leaves, (1, 2))
    assert parent.sum_leaves() == Parent.sum_leaves.py_func(parent)


def test_packed_struct_type_ignores_int_in_float_field():
    table = np.zeros(1)
    assert numba.typeof(Leaf(table, 1)) == numba.typeof(Leaf(table, 1.5))


@pytest.mark.parametrize("packed_fields", [("misspelled",), "value"])
def test_packed_struct_rejects_invalid_packed_fields_at_class_creation(packed_fields):
    with pytest.raises(TypeError, match=r"Invalid\.PACKED_FIELDS"):

        class Invalid(PackedStruct):
            PACKED_FIELDS = packed_fields
            value: int


@pytest.mark.parametrize("value", ["text", [1], (), (1, 2.0), (Wrapper(1), Wrapper(1.0)), object()])
def test_packed_struct_rejects_unsupported_value(value):
    with pytest.raises(TypeError, match=r"Wrapper\.value"):
        _ = Wrapper(value).packed_bytes


def test_packed_struct_packs_python_only_object_as_none():
    assert numba.typeof(Wrapper(PythonOnly())) == numba.typeof(Wrapper(None))
