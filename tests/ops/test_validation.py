import math
import re

import numpy as np
import pytest

from fewparts.ops.validation import (
    check_array,
    check_equal,
    check_multiple,
    check_one_of,
    check_range,
)


def expect_error(message):
    return pytest.raises(ValueError, match=f"^{re.escape(message)}$")


@pytest.mark.parametrize(
    ("bounds", "valid_values"),
    [("[]", [0, 0.5, 1]), ("[)", [0, 0.5]), ("(]", [0.5, 1]), ("()", [0.5])],
)
@pytest.mark.parametrize("value", [-1, 0, 0.5, 1, 2, math.nan])
def test_check_range_follows_interval_notation(bounds, valid_values, value):
    if value in valid_values:
        check_range("Box.size", value, 0, 1, bounds)
    else:
        with expect_error(f"Box.size must be in {bounds[0]}0, 1{bounds[1]}, got {value}"):
            check_range("Box.size", value, 0, 1, bounds)


@pytest.mark.parametrize(
    ("check", "argument", "message"),
    [
        (check_equal, 4, "Box.size must be 4, got 3"),
        (check_one_of, (1, 2), "Box.size must be one of [1, 2], got 3"),
        (check_multiple, 2, "Box.size must be a multiple of 2, got 3"),
    ],
)
def test_scalar_checks_name_field_and_value(check, argument, message):
    with expect_error(message):
        check("Box.size", 3, argument)


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.zeros((3, 2), np.float64), "weights must have dtype float32, got float64"),
        (np.zeros((2, 3), np.float32), "weights must have shape (any, 2), got (2, 3)"),
        (np.zeros(2, np.float32), "weights must have shape (any, 2), got (2,)"),
        (np.zeros((2, 3), np.float32).T, "weights must be C-contiguous, got strides (4, 12)"),
        (np.float32([[0, 2]]), "the maximum of weights must be in [0, 1], got 2.0"),
        (np.float32([[0, np.nan]]), "the minimum of weights must be in [0, 1], got nan"),
    ],
)
def test_check_array_names_violated_condition(array, message):
    with expect_error(message):
        check_array("weights", array, np.float32, (None, 2), (0, 1))
