"""Convert between JSON and msgspec structs, allowing any file name.

Python represents the bytes of a file name that is not valid UTF-8 as lone surrogates. msgspec's own
JSON encoder and decoder reject those, so text passes through the standard library's `json`.
"""

import json

import msgspec


def encode_json(value: object) -> bytes:
    """Encode structs and built-in values as compact ASCII JSON."""
    return json.dumps(msgspec.to_builtins(value), separators=(",", ":")).encode()


def convert_json[Schema](document: object, schema: type[Schema], *, strict: bool = True) -> Schema:
    """Validate a parsed JSON `document` and convert it to `schema`.

    Args:
        document: The result of `json.loads`.
        schema: The type to return.
        strict: If False, also accept numbers that are written as strings, and 1.0 for 1.

    Raises:
        msgspec.ValidationError: The document does not match the schema.
    """
    try:
        return msgspec.convert(document, schema, strict=strict)
    except UnicodeEncodeError as error:  # A lone surrogate in a key or in an enumerated value.
        raise msgspec.ValidationError(f"Invalid text {error.object!a}") from error


def decode_json[Schema](content: bytes, schema: type[Schema]) -> Schema:
    """Parse `content` and convert it to `schema`.

    Raises:
        msgspec.DecodeError: The content is not JSON, or does not match the schema.
    """
    try:
        document = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise msgspec.DecodeError(f"Invalid JSON: {error}") from error
    return convert_json(document, schema)
