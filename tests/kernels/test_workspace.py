import numpy as np
import pytest

from fewparts.kernels.decorators import jit_kernel
from fewparts.kernels.workspace import (
    CACHE_LINE_BYTES,
    WorkspaceExhaustedError,
    allocate_array,
    fill_range,
    reset_workspace,
    run_with_workspace,
)


@jit_kernel
def fill_two_arrays(length, workspace):
    first = allocate_array(workspace, np.uint8, length)
    second = allocate_array(workspace, np.uint8, length)
    fill_range(first, 0, length, 1)
    fill_range(second, 0, length, 2)
    return first[length - 1], second[0], len(workspace)


def test_allocate_array_raises_without_writing_past_small_workspace():
    memory = np.zeros(1 << 16, np.uint8)
    reset_workspace(memory, CACHE_LINE_BYTES)
    with pytest.raises(WorkspaceExhaustedError):
        fill_two_arrays(3000, memory[:6000])
    assert not memory[6000:].any()


def test_run_with_workspace_grows_until_arrays_fit():
    *values, workspace_bytes = run_with_workspace(fill_two_arrays, 20 << 20)
    assert values == [1, 2]
    assert 40 << 20 < workspace_bytes < 200 << 20
