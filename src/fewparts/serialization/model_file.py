"""Read and write model files.

A model file is a safetensors file whose metadata holds a JSON header with the format version, a
checksum and the model's structure.
"""

import hashlib
import json
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np
import safetensors
import safetensors.numpy

from fewparts.errors import InputError
from fewparts.io.files import check_readable, write_file
from fewparts.serialization.codec import Arrays, decode_model, encode_model
from fewparts.serialization.migrations import MIGRATIONS
from fewparts.serialization.validation import ModelFormatError, get_value

FORMAT_VERSION = 3
MAX_FILE_BYTES = 64 << 20  # Bounds the memory that loading an untrusted file can take.
_METADATA_KEY = "fewparts"
_SUPPORTED_DTYPES = {"I8", "U8", "I16", "I32", "I64", "F32", "F64"}  # In safetensors' notation.


def _compute_checksum(structure: dict[str, Any], arrays: Arrays) -> str:
    """Return the SHA-256 of a file's content. It is defined before migration, in every version."""
    checksum = hashlib.sha256(json.dumps(structure).encode())
    for name in sorted(arrays):
        checksum.update(arrays[name].tobytes())
    return checksum.hexdigest()


def serialize_model(structure: dict[str, Any], arrays: Arrays) -> bytes:
    """Return the content of a model file, from the results of `encode_model`."""
    header = {
        "version": FORMAT_VERSION,
        "sha256": _compute_checksum(structure, arrays),
        "model": structure,
    }
    return safetensors.numpy.save(arrays, {_METADATA_KEY: json.dumps(header)})


def compute_model_hash(model: object) -> str:
    """Return the checksum that the file of `model` would have, as a hexadecimal string."""
    return _compute_checksum(*encode_model(model))


def write_model(model: object, path: Path) -> None:
    """Save `model` atomically, in the newest format version."""
    write_file(path, serialize_model(*encode_model(model)))


class _VersionHeader(msgspec.Struct):
    """The part of the header that every format version has."""

    version: Annotated[int, msgspec.Meta(ge=1)]


class _Header(_VersionHeader):
    sha256: str
    model: dict[str, Any]


def read_model[ModelT](model_class: type[ModelT], path: Path) -> ModelT:
    """Load a model file of this or any earlier format version.

    Raises:
        InputError: The file is unreadable, too large, damaged or from a newer release.
    """
    check_readable(path, MAX_FILE_BYTES)
    try:
        header, arrays = _read_header_and_arrays(path)
        structure = header.model
        if header.sha256 != _compute_checksum(structure, arrays):
            raise ModelFormatError("its checksum does not match")
        for version in range(header.version, FORMAT_VERSION):
            structure, arrays = MIGRATIONS[version](structure, arrays)
        return decode_model(model_class, structure, arrays)
    except ModelFormatError as error:
        raise _make_damaged_file_error(path, str(error)) from error
    except RecursionError as error:
        raise _make_damaged_file_error(path, "its JSON is nested too deeply") from error


def _make_damaged_file_error(path: Path, reason: str) -> InputError:
    return InputError(
        f"{path}: not a fewparts model, or a damaged one ({reason}); copy or train it again"
    )


def _read_header_and_arrays(path: Path) -> tuple[_Header, Arrays]:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            header = _parse_header(file.metadata() or {}, path)
            arrays = {}
            for name in file.keys():  # noqa: SIM118
                dtype = file.get_slice(name).get_dtype()
                if dtype not in _SUPPORTED_DTYPES:
                    raise ModelFormatError(f"the array {name!r} has the unsupported dtype {dtype}")
                arrays[name] = np.array(file.get_tensor(name))
    except (OSError, safetensors.SafetensorError) as error:
        raise ModelFormatError("it cannot be read as safetensors") from error
    return header, arrays


def _parse_header(metadata: dict[str, str], path: Path) -> _Header:
    text = get_value(metadata, _METADATA_KEY)
    try:
        # The checksum covers what `json` writes, so `json` must also be the parser.
        json_header = json.loads(text)
        if msgspec.convert(json_header, _VersionHeader).version <= FORMAT_VERSION:
            return msgspec.convert(json_header, _Header)
    except (ValueError, msgspec.ValidationError) as error:
        raise ModelFormatError(f"its header is invalid: {error}") from error
    raise InputError(f"{path}: saved by a newer fewparts; upgrade fewparts to open it")
