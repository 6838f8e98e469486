"""Validation of a model's parameters.

Kernels index without bounds checks, so every component of a model validates its fields when it is
constructed. Each function takes the field's `name`, such as `"ScaleSelector.size_tolerance"`, and
raises a one-line `ValueError` that states the name, the allowed values and the actual value.
"""

import math
import reprlib
from collections.abc import Collection
from typing import Literal

import numpy as np
from numpy.typing import DTypeLike

from fewparts.kernels.arrays import Array

type IntervalBounds = Literal["[]", "[)", "(]", "()"]


def check_range(
    name: str, value: float, low: float, high: float = math.inf, bounds: IntervalBounds = "[]"
) -> None:
    """Raise `ValueError` unless `value` is between `low` and `high`. NaN is in no range.

    `bounds` is interval notation: a square bracket includes that end, a parenthesis excludes it.
    """
    opening, closing = bounds[0], bounds[1]
    is_above_low = value >= low if opening == "[" else value > low
    is_below_high = value <= high if closing == "]" else value < high
    if not (is_above_low and is_below_high):
        raise ValueError(f"{name} must be in {opening}{low}, {high}{closing}, got {value}")


def check_equal(name: str, value: object, expected: object) -> None:
    """Raise `ValueError` unless `value` equals `expected`."""
    if value != expected:
        raise ValueError(f"{name} must be {reprlib.repr(expected)}, got {reprlib.repr(value)}")


def check_one_of(name: str, value: object, choices: Collection[object]) -> None:
    """Raise `ValueError` unless `value` is in `choices`."""
    if value not in choices:
        raise ValueError(f"{name} must be one of {list(choices)}, got {reprlib.repr(value)}")


def check_multiple(name: str, value: int, factor: int) -> None:
    """Raise `ValueError` unless `value` is a multiple of `factor`."""
    if value % factor:
        raise ValueError(f"{name} must be a multiple of {factor}, got {value}")


def check_array(
    name: str,
    array: Array,
    dtype: DTypeLike,
    shape: tuple[int | None, ...],
    value_range: tuple[float, float] = (-1e12, 1e12),
) -> None:
    """Raise `ValueError` unless `array` is C-contiguous, with the expected dtype, shape and values.

    Args:
        name: The field's name, for the error message.
        array: The array to validate.
        dtype: The expected dtype.
        shape: The expected shape, in which `None` accepts any length.
        value_range: The inclusive limits of the elements. NaN is in no range.
    """
    if array.dtype != np.dtype(dtype):
        raise ValueError(f"{name} must have dtype {np.dtype(dtype)}, got {array.dtype}")
    if not array.flags.c_contiguous:
        raise ValueError(f"{name} must be C-contiguous, got strides {array.strides}")
    has_shape = array.ndim == len(shape) and all(
        expected in (None, actual) for expected, actual in zip(shape, array.shape, strict=True)
    )
    if not has_shape:
        expected_shape = str(shape).replace("None", "any")
        raise ValueError(f"{name} must have shape {expected_shape}, got {array.shape}")
    if array.size:
        check_range(f"the minimum of {name}", float(array.min()), *value_range)
        check_range(f"the maximum of {name}", float(array.max()), *value_range)
