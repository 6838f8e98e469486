"""A stable sort for kernels, which cannot call NumPy's because it allocates memory."""

import numpy as np

from fewparts.kernels.arrays import Array
from fewparts.kernels.decorators import jit_internal
from fewparts.kernels.workspace import (
    allocate_array,
    fill_range,
    get_workspace_offset,
    reset_workspace,
)

_KEY_BYTES = 4  # Even, so the last radix pass ends in the array that is returned.
_BUCKET_COUNT = 256


@jit_internal
def argsort_descending(values: Array, workspace: Array) -> Array:
    """Return the indices that sort 1-D float32 `values` from highest to lowest.

    This is a least-significant-digit radix sort, so equal values keep their order. The int64 result
    is allocated in `workspace`.
    """
    count = len(values)
    # While sorting, an entry holds the key in its upper 32 bits and the index in its lower 32.
    entries = allocate_array(workspace, np.int64, count)
    saved_offset = get_workspace_offset(workspace)
    next_entries = allocate_array(workspace, np.int64, count)
    bucket_starts = allocate_array(workspace, np.int32, _KEY_BYTES * _BUCKET_COUNT)
    fill_range(bucket_starts, 0, len(bucket_starts), 0)
    for i in range(count):
        # Adding zero turns -0.0 into 0.0, so that the two compare equal.
        bits = np.int64(np.float32(values[i] + np.float32(0)).view(np.uint32))
        key = bits if bits >> 31 else bits ^ 0x7FFF_FFFF  # Increases as the float decreases.
        entries[i] = key << 32 | i
        for byte in range(_KEY_BYTES):
            bucket_starts[_BUCKET_COUNT * byte + (key >> 8 * byte & 255)] += 1
    for byte in range(_KEY_BYTES):
        start = 0
        for bucket in range(_BUCKET_COUNT * byte, _BUCKET_COUNT * (byte + 1)):
            bucket_size = bucket_starts[bucket]
            bucket_starts[bucket] = start
            start += bucket_size
        for i in range(count):
            bucket = _BUCKET_COUNT * byte + (entries[i] >> 32 + 8 * byte & 255)
            next_entries[bucket_starts[bucket]] = entries[i]
            bucket_starts[bucket] += 1
        entries, next_entries = next_entries, entries
    for i in range(count):
        entries[i] &= 0xFFFF_FFFF
    reset_workspace(workspace, saved_offset)
    return entries
