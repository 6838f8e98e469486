"""Wrappers of a model's entry point that take only pointers and numbers, for `runtime.c`."""

from typing import Any

import numpy as np
from numba import types

from fewparts.inference.entry_points import AUTO_SCALING
from fewparts.inference.scale_selection import NATIVE_SCALING
from fewparts.kernels.decorators import jit_internal
from fewparts.kernels.workspace import CACHE_LINE_BYTES, reinterpret_buffer, reset_workspace
from fewparts.ops.pyramid import GRAY, ImageBuffer

# The values of `fewparts_scale` in fewparts.h.
_SCALE_AUTO = 0
_SCALE_FIT = 1

_BYTE_POINTER = types.CPointer(types.uint8)


@jit_internal
def run_inference(
    entry_point: Any,
    pixel_pointer: Any,
    height: int,
    width: int,
    row_stride: int,
    pixel_format: int,
    scale_mode: int,
    min_confidence: float,
    workspace_pointer: Any,
    workspace_bytes: int,
) -> int:
    """Run the model and return the number of boxes, which start at byte 64 of the workspace."""
    workspace = reinterpret_buffer(workspace_pointer, np.uint8, workspace_bytes)
    reset_workspace(workspace, CACHE_LINE_BYTES)
    row_bytes = width * (1 if pixel_format == GRAY else 3)
    pixels = reinterpret_buffer(pixel_pointer, np.uint8, (height - 1) * row_stride + row_bytes)
    if scale_mode == _SCALE_AUTO:
        scaling = AUTO_SCALING
    elif scale_mode == _SCALE_FIT:
        scaling = entry_point.compute_fit_scaling(height, width)
    else:
        scaling = NATIVE_SCALING
    image = ImageBuffer(pixels, height, width, row_stride, pixel_format)
    return entry_point.run_inference(image, scaling, min_confidence, workspace)[0]


@jit_internal
def compute_workspace_size(entry_point: Any, height: int, width: int, scratch_pointer: Any) -> int:
    """Return the workspace bytes for an image. `scratch_pointer` must point to 1 KB."""
    scratch = reinterpret_buffer(scratch_pointer, np.uint8, 0)
    return entry_point.compute_workspace_size(height, width, scratch)


# The types of each function's arguments after `entry_point`. `runtime.c` declares the same.
EXPORTED_FUNCTIONS = {
    run_inference: (
        _BYTE_POINTER,  # pixel_pointer
        types.int64,  # height
        types.int64,  # width
        types.int64,  # row_stride
        types.int64,  # pixel_format
        types.int64,  # scale_mode
        types.float64,  # min_confidence
        _BYTE_POINTER,  # workspace_pointer
        types.int64,  # workspace_bytes
    ),
    compute_workspace_size: (types.int64, types.int64, _BYTE_POINTER),
}
