import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from fewparts.kernels.decorators import jit_kernel
from fewparts.kernels.workspace import run_with_workspace
from fewparts.ops.sorting import argsort_descending


@jit_kernel
def fill_sort_order(values, order, workspace):
    for rank, index in enumerate(argsort_descending(values, workspace)):
        order[rank] = index


@given(st.lists(st.floats(width=32, allow_nan=False) | st.sampled_from([0.0, -0.0, 1.0])))
def test_argsort_descending_is_stable(values):
    order = np.empty(len(values), np.int64)
    run_with_workspace(fill_sort_order, np.array(values, np.float32), order)
    assert order.tolist() == sorted(range(len(values)), key=lambda index: -values[index])
