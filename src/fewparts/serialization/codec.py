"""Convert a model to and from JSON and named arrays, in the newest format.

A model is a tree of frozen dataclasses. Their annotations declare the type of each field, and each
class validates its own values in `__post_init__`, so decoding gives a valid model or raises.
"""

import copy
import reprlib
import sys
from typing import Any, Literal, TypeAliasType, Union, get_args, get_origin, get_type_hints

import numpy as np

from fewparts.inference.classifiers import Classifier
from fewparts.kernels.arrays import Array
from fewparts.serialization.schema import CLASSIFIER_TYPES, ROOT_TYPE, STORED_TYPES, StoredType
from fewparts.serialization.validation import ModelFormatError

Arrays = dict[str, Array]

_TAG_KEY = "kind"


def encode_model(model: Any) -> tuple[dict[str, Any], Arrays]:
    """Return the JSON structure of `model` and its arrays.

    In the structure, an array is replaced by its name, which is its dotted path of stored keys.
    """
    arrays: Arrays = {}

    def encode_object(value: Any, stored_type: StoredType, path: str) -> dict[str, Any]:
        json_object = {_TAG_KEY: stored_type.tag}
        for attribute, key in stored_type.keys.items():
            json_object[key] = encode_value(getattr(value, attribute), f"{path}.{key}")
        return json_object | copy.deepcopy(stored_type.constants)

    def encode_value(value: Any, path: str) -> Any:
        if isinstance(value, np.ndarray):
            arrays[path] = value
            return path
        if type(value) in STORED_TYPES:
            return encode_object(value, STORED_TYPES[type(value)], path)
        if isinstance(value, tuple):
            return [encode_value(item, f"{path}.{index}") for index, item in enumerate(value)]
        return value.item() if isinstance(value, np.generic) else value

    return encode_object(model, ROOT_TYPE, ROOT_TYPE.tag), arrays


def decode_model[ModelT](model_class: type[ModelT], structure: Any, arrays: Arrays) -> ModelT:
    """Build a `model_class` from the results of `encode_model`.

    Raises:
        ModelFormatError: A key or array is missing, or a value has the wrong type or range.
    """
    return _Decoder(model_class, arrays).decode_value(model_class, structure, ROOT_TYPE.tag)


def _list_member_types(annotation: Any) -> list[Any]:
    """Return the concrete types that a field with this `annotation` can hold."""
    if isinstance(annotation, TypeAliasType):
        return _list_member_types(annotation.__value__)
    if get_origin(annotation) is Union:
        return [cls for member in get_args(annotation) for cls in _list_member_types(member)]
    if annotation is Classifier:
        return list(CLASSIFIER_TYPES)
    return [annotation]


class _Decoder:
    """Decodes one model. In each method, `path` locates `value` for error messages."""

    def __init__(self, model_class: type, arrays: Arrays) -> None:
        self._stored_types = STORED_TYPES | {model_class: ROOT_TYPE}
        # An array may be used only once, so that a small file cannot expand into a huge model.
        self._unused_arrays = dict(arrays)

    def decode_value(self, annotation: Any, value: Any, path: str) -> Any:
        """Return `value` as the type `annotation`, or as the member of a union that it matches."""
        for member in _list_member_types(annotation):
            if member == Array and type(value) is str and value in self._unused_arrays:
                return self._unused_arrays.pop(value)
            if type(value) is dict and self._is_stored_instance(member, value):
                return self._decode_object(member, value, path)
            if type(value) is list and get_origin(member) is tuple:
                return self._decode_tuple(get_args(member), value, path)
            if member is float and type(value) in (int, float) and abs(value) <= sys.float_info.max:
                return float(value)
            # Choices are not enforced: they describe how a model was trained, not how it runs.
            if get_origin(member) is Literal and type(value) is str:
                return value
            if member in (int, bool, str, type(None)) and type(value) is member:
                return value
        raise ModelFormatError(f"{path} has an invalid type or value: {reprlib.repr(value)}")

    def _is_stored_instance(self, cls: Any, json_object: dict[str, Any]) -> bool:
        if cls not in self._stored_types:
            return False
        stored_type = self._stored_types[cls]
        expected = {_TAG_KEY: stored_type.tag} | stored_type.constants
        return expected.items() <= json_object.items()

    def _decode_object(self, cls: type, json_object: dict[str, Any], path: str) -> Any:
        annotations = get_type_hints(cls)
        fields = {}
        for attribute, key in self._stored_types[cls].keys.items():
            if key not in json_object:
                raise ModelFormatError(f"{path}.{key} is missing")
            fields[attribute] = self.decode_value(
                annotations[attribute], json_object[key], f"{path}.{key}"
            )
        try:
            return cls(**fields)
        except (ValueError, OverflowError) as error:  # How `__post_init__` rejects a value.
            raise ModelFormatError(f"{path}: {error}") from error

    def _decode_tuple(
        self, item_annotations: tuple[Any, ...], items: list[Any], path: str
    ) -> tuple[Any, ...]:
        if item_annotations[-1] is ...:
            item_annotations = item_annotations[:1] * len(items)
        if len(items) != len(item_annotations):
            raise ModelFormatError(
                f"{path} must have {len(item_annotations)} items, got {len(items)}"
            )
        return tuple(
            self.decode_value(annotation, item, f"{path}.{index}")
            for index, (annotation, item) in enumerate(zip(item_annotations, items, strict=True))
        )
