"""Measure the latency of a function."""

import statistics
import time
from collections.abc import Callable, Sequence


def measure_median_milliseconds[Input](
    function: Callable[[Input], object], inputs: Sequence[Input]
) -> float:
    """Return the median wall time of `function` over `inputs`, after one warm-up call."""
    function(inputs[0])
    durations = []
    for argument in inputs:
        start_time = time.perf_counter()
        function(argument)
        durations.append(time.perf_counter() - start_time)
    return 1000 * statistics.median(durations)
