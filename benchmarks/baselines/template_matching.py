"""Time the matching of 8×8 parts over a crop's pyramid, in ONNX Runtime and in OpenCV."""

import statistics
import time

import cv2
import numpy as np
from networks import create_session
from onnx import TensorProto, helper, numpy_helper

_MIN_RUN_COUNT = 4
_MIN_TIMING_SECONDS = 1


def _measure_median_ms(function):
    """Return the median milliseconds of repeated calls, excluding the first one."""
    run_seconds = []
    deadline = time.perf_counter() + _MIN_TIMING_SECONDS
    while len(run_seconds) < _MIN_RUN_COUNT or time.perf_counter() < deadline:
        start_time = time.perf_counter()
        function()
        run_seconds.append(time.perf_counter() - start_time)
    return 1000 * statistics.median(run_seconds[1:])


def _build_convolution_model(parts, levels):
    """Return a serialized ONNX model that convolves each of the named `levels` with `parts`."""
    graph = helper.make_graph(
        nodes=[helper.make_node("Conv", [name, "parts"], [f"y{name}"]) for name in levels],
        name="matching",
        inputs=[
            helper.make_tensor_value_info(name, TensorProto.FLOAT, level.shape)
            for name, level in levels.items()
        ],
        outputs=[
            helper.make_tensor_value_info(f"y{name}", TensorProto.FLOAT, None) for name in levels
        ],
        initializer=[numpy_helper.from_array(parts, "parts")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    return model.SerializeToString()


def measure_matching_ms(part_count, level_sizes):
    """Return the milliseconds of the convolutions alone, and of `cv2.matchTemplate` alone."""
    rng = np.random.default_rng(0)
    parts = rng.random((part_count, 1, 8, 8), np.float32)
    levels = {f"x{size}": rng.random((1, 1, size, size), np.float32) for size in level_sizes}
    session = create_session(_build_convolution_model(parts, levels))
    cv2.setNumThreads(1)

    def match_templates():
        for level in levels.values():
            for part in parts:
                cv2.matchTemplate(level[0, 0], part[0], cv2.TM_CCOEFF_NORMED)

    return {
        "onnx_runtime": _measure_median_ms(lambda: session.run(None, levels)),
        "opencv": _measure_median_ms(match_templates),
    }
