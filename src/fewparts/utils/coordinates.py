"""Parse pixel coordinates that users give as comma-separated text or as sequences."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fewparts.errors import InputError


def parse_points(
    value: ArrayLike, name: str, min_count: int, max_count: float, expected_format: str
) -> NDArray[np.float64]:
    """Parse `value` as finite 2D points that are not all equal.

    Args:
        value: Text such as `"1,2,3,4"`, or a flat or nested sequence of numbers.
        name: What the points describe, for the error message.
        min_count: The minimum number of points.
        max_count: The maximum number of points, which may be infinite.
        expected_format: A description of valid input, for the error message.

    Returns:
        The points as float64 (point_count, 2), in x, y order.

    Raises:
        InputError: `value` does not describe such points.
    """
    numbers = value.split(",") if isinstance(value, str) else value
    try:
        points = np.array(numbers, float).reshape(-1, 2)
    except TypeError, ValueError, OverflowError:
        points = np.zeros((0, 2))
    is_valid = (
        min_count <= len(points) <= max_count
        and np.isfinite(points).all()
        and np.ptp(points, axis=0).any()
    )
    if not is_valid:
        raise InputError(f"{name} is {value!s}; expected {expected_format}, in pixels")
    return points


def parse_roi(value: ArrayLike | None) -> tuple[float, float, float, float] | None:
    """Parse two opposite corners as a sorted (x1, y1, x2, y2) box in pixels. None stays None."""
    if value is None:
        return None
    corners = parse_points(value, "roi", 2, 2, "X1,Y1,X2,Y2")
    x1, y1, x2, y2 = np.sort(corners, axis=0).ravel().tolist()
    return x1, y1, x2, y2


def parse_box(value: ArrayLike) -> tuple[float, float, float, float]:
    """Parse an object's (x1, y1, x2, y2) box in pixels.

    Raises:
        InputError: The corners are reversed, as they are if the last two numbers are a size.
    """
    expected_format = "X1,Y1,X2,Y2 with X1 < X2 and Y1 < Y2"
    x1, y1, x2, y2 = parse_points(value, "--box", 2, 2, expected_format).ravel().tolist()
    if x2 < x1 or y2 < y1:
        raise InputError(f"--box is {value!s}; expected {expected_format}, in pixels")
    return x1, y1, x2, y2
