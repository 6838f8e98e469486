"""The array type used in annotations, and size arithmetic."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]  # Docstrings give each array's shape, dtype and unit.


def round_up(value: int, multiple: int) -> int:
    """Return the smallest multiple of `multiple` that is at least `value`."""
    return -(-value // multiple) * multiple
