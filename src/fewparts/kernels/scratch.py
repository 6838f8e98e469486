"""Aligned buffers that Python code allocates for kernels.

A scratch buffer is reused by its thread, so that processing a frame causes no page faults. Kernels
cannot allocate these; they take their temporary arrays from a workspace (see `workspace.py`).
"""

import threading

import numpy as np
from numpy.typing import DTypeLike

from fewparts.kernels.arrays import Array

# Extra elements after a buffer's requested length, which vector loads and stores may touch.
SCRATCH_PADDING_ELEMENTS = 512
_ALIGNMENT_BYTES = 64
# Larger buffers are freed after use. A higher limit saves page faults but holds more idle memory.
_MAX_RETAINED_BYTES = 32 << 20


class _ThreadBuffers(threading.local):
    def __init__(self) -> None:
        self.by_name: dict[str, Array] = {}


_thread_buffers = _ThreadBuffers()


def allocate_aligned(length: int, dtype: DTypeLike) -> Array:
    """Return `length + SCRATCH_PADDING_ELEMENTS` zeros that start on a cache line."""
    byte_count = (length + SCRATCH_PADDING_ELEMENTS) * np.dtype(dtype).itemsize
    memory = np.zeros(byte_count + _ALIGNMENT_BYTES, np.uint8)
    start = -memory.ctypes.data % _ALIGNMENT_BYTES
    return memory[start : start + byte_count].view(dtype)


def get_scratch_buffer(name: str, length: int, dtype: DTypeLike) -> Array:
    """Return at least `length + SCRATCH_PADDING_ELEMENTS` uninitialized elements.

    The buffer is valid until this thread requests `name` again. Every request for one `name` must
    have the same `dtype`.
    """
    buffer = _thread_buffers.by_name.get(name)
    if buffer is None or len(buffer) < length + SCRATCH_PADDING_ELEMENTS:
        buffer = allocate_aligned(length, dtype)
        if buffer.nbytes <= _MAX_RETAINED_BYTES:
            _thread_buffers.by_name[name] = buffer
    return buffer
