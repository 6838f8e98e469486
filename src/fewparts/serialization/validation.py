"""Checked access to the untrusted JSON of a model file."""

import reprlib
from typing import Any


class ModelFormatError(ValueError):
    """The content of a model file is invalid. The message says which part, but not which file."""


def get_value(json_object: dict[str, Any], key: str, expected_type: type | None = None) -> Any:
    """Return `json_object[key]`.

    Raises:
        ModelFormatError: The key is missing, or its value is not of `expected_type`.
    """
    if key not in json_object:
        raise ModelFormatError(f"the key {key!r} is missing")
    value = json_object[key]
    if expected_type is not None and type(value) is not expected_type:
        raise ModelFormatError(
            f"{key} must be of type {expected_type.__name__}, got {reprlib.repr(value)}"
        )
    return value
