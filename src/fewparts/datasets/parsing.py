"""Parse text, JSON, YAML and XML files within size limits, and validate their values.

A reader reports invalid content by raising `MalformedDataError`, or by converting a value to a
msgspec schema. `wrap_parse_errors` turns only those failures into `InputError`, so a programming
error in a reader keeps its type and its traceback.
"""

import contextlib
import csv
import itertools
import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal
from xml.etree.ElementTree import Element, ParseError

import msgspec
import yaml
from defusedxml import DefusedXmlException, ElementTree

from fewparts.errors import InputError
from fewparts.io.files import check_readable

MAX_FILE_BYTES = 256 << 20
MAX_CONFIG_BYTES = 1 << 20  # Lower, because the YAML parser is pure Python and slow.
MAX_CAUSE_CHARACTERS = 200  # A parser's message may quote much of the file.
DEFAULT_HINT = "correct it or export it again"

type Scalar = int | float | str | bool | None
# Exporters write numbers as strings too, and unused fields may hold anything, so a number is
# validated by `parse_number` where it is used.
type RawNumber = Any
# Some JSON encoders write an empty array as an empty object.
type EmptyObject = Annotated[dict[str, Any], msgspec.Meta(max_length=0)]
# What exporters write in place of an optional array that has no value.
type Blank = Literal["", 0, False] | EmptyObject | None


class MalformedDataError(ValueError):
    """A value in a file is invalid. `wrap_parse_errors` adds the path and the location.

    Attributes:
        hint: What the user should do about it.
    """

    def __init__(self, cause: str, hint: str = DEFAULT_HINT) -> None:
        super().__init__(cause)
        self.hint = hint


@contextlib.contextmanager
def wrap_parse_errors(path: Path, location: str = "") -> Iterator[None]:
    """Convert validation and read errors in the block to `InputError`.

    Args:
        path: The file that the block parses.
        location: The part of the file that the block parses, such as `line 3`.
    """
    try:
        yield
    except (MalformedDataError, msgspec.ValidationError, csv.Error) as error:
        raise make_input_error(path, location, error) from error
    except UnicodeError as error:
        raise InputError(f"{path}: not UTF-8 text; save it as UTF-8") from error
    except OSError as error:
        raise InputError(
            f"{error.filename or path}: {error.strerror}; check the path and its permissions"
        ) from error


def make_input_error(path: Path, location: str, error: Exception) -> InputError:
    """Return a one-line error that names the file, the location, the cause and the remedy."""
    source = f"{path}, {' '.join(location.split())}" if location else path
    hint = error.hint if isinstance(error, MalformedDataError) else DEFAULT_HINT
    return InputError(f"{source}: {_format_cause(error)}; {hint}")


def _format_cause(error: Exception) -> str:
    return " ".join(str(error).split())[:MAX_CAUSE_CHARACTERS]


def _make_syntax_error(path: Path, syntax: str, error: Exception) -> InputError:
    return InputError(f"{path}: damaged {syntax} ({_format_cause(error)}); {DEFAULT_HINT}")


def parse_number(value: object, field_name: str) -> float:
    """Return a number, or a string with a decimal point or a decimal comma, as a float.

    NaN and infinity are accepted. `field_name` names the value in the error message.
    """
    if type(value) is float:
        return value
    try:
        if isinstance(value, (float, int)):
            return float(value)
        if isinstance(value, str):
            return float(value.replace(",", "."))
    except (ValueError, OverflowError) as error:
        raise _make_value_error(field_name, "a number", value) from error
    raise _make_value_error(field_name, "a number", value)


def parse_integer(value: object, field_name: str) -> int:
    """Return a string of digits, or a finite number truncated toward zero, as an int."""
    try:
        if isinstance(value, (int, float, str)):
            return int(value)
    except (ValueError, OverflowError) as error:
        raise _make_value_error(field_name, "an integer", value) from error
    raise _make_value_error(field_name, "an integer", value)


def _make_value_error(field_name: str, expected: str, value: object) -> MalformedDataError:
    if value is None:
        return MalformedDataError(f"{field_name} must be {expected}, but it is missing or null")
    return MalformedDataError(f"{field_name} must be {expected}, got {value!r}")


def convert_field(value: object, schema: Any, field_name: str) -> Any:
    """Convert one field to a msgspec `schema`, for a field that is only validated if it is used."""
    try:
        return msgspec.convert(value, schema)
    except msgspec.ValidationError as error:
        raise MalformedDataError(f"{field_name}: {error}") from error


def get_attribute(element: Element, name: str) -> str:
    """Return a required attribute of an XML element."""
    value = element.get(name)
    if value is None:
        raise MalformedDataError(f"<{element.tag}> has no attribute {name}")
    return value


def parse_number_attribute(element: Element, name: str, default: float | None = None) -> float:
    """Return a numeric attribute of an XML element. It is required if `default` is None."""
    return parse_number(element.get(name, default), f"attribute {name} of <{element.tag}>")


def parse_number_child(element: Element, tag: str) -> float:
    """Return the number in a required child of an XML element."""
    return parse_number(element.findtext(tag), f"<{tag}> in <{element.tag}>")


def read_text(path: Path, max_bytes: int = MAX_FILE_BYTES) -> str:
    """Read a UTF-8 file. It may be empty, as the YOLO label file of a background image is."""
    with wrap_parse_errors(path):
        if not path.is_file() or path.stat().st_size:
            check_readable(path, max_bytes)
        return path.read_text(encoding="utf-8-sig")


def read_lines(path: Path) -> list[tuple[int, str]]:
    """Return the number (from 1) and stripped text of each line that is not blank or a comment."""
    lines = enumerate(map(str.strip, read_text(path).split("\n")), 1)
    return [(line_number, line) for line_number, line in lines if line and not line.startswith("#")]


def _read_bytes(path: Path) -> bytes:
    check_readable(path, MAX_FILE_BYTES)
    with wrap_parse_errors(path):
        return path.read_bytes()


def read_json(path: Path) -> Any:
    """Parse a JSON file.

    This uses the standard library's parser, because msgspec's rejects the NaN values and the
    byte-order marks that real exports contain.
    """
    content = _read_bytes(path)
    try:
        return json.loads(content)
    except UnicodeError as error:
        raise InputError(f"{path}: not UTF-8 text; save it as UTF-8") from error
    except (ValueError, RecursionError) as error:
        raise _make_syntax_error(path, "JSON", error) from error


def read_xml(path: Path) -> Element:
    """Parse an XML file that declares no entities, and return its root element."""
    content = _read_bytes(path).lstrip()
    try:
        return ElementTree.fromstring(content)
    except DefusedXmlException as error:
        raise InputError(f"{path}: it declares XML entities; export it without them") from error
    # An unknown encoding in the XML declaration raises LookupError, a multi-byte one ValueError.
    except (ParseError, LookupError, ValueError) as error:
        raise _make_syntax_error(path, "XML", error) from error


def read_yaml(path: Path) -> Any:
    """Parse a YAML file. Scalars stay strings, so a class named `no` or `010` keeps its name."""
    return _load_yaml(path, _BoundedLoader)


def read_config_file(path: Path) -> Any:
    """Parse a JSON or YAML file that a user wrote, in which a duplicate key is an error."""
    if path.suffix.lower() != ".json":
        return _load_yaml(path, _UniqueKeyLoader)
    text = read_text(path, MAX_CONFIG_BYTES)
    try:
        return json.loads(text, object_pairs_hook=_build_unique_mapping)
    except MalformedDataError as error:
        raise make_input_error(path, "", error) from error
    except (ValueError, RecursionError) as error:
        raise _make_syntax_error(path, "JSON", error) from error


def _load_yaml(path: Path, loader_type: type[yaml.BaseLoader]) -> Any:
    text = read_text(path, MAX_CONFIG_BYTES)
    try:
        return yaml.load(text, loader_type)
    except MalformedDataError as error:
        raise make_input_error(path, "", error) from error
    except yaml.MarkedYAMLError as error:
        line_number = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(
            f"{path}, line {line_number}: damaged YAML ({error.problem}); correct that line"
        ) from error
    # An escape sequence outside the Unicode range raises ValueError or OverflowError.
    except (yaml.YAMLError, ValueError, OverflowError, RecursionError) as error:
        raise _make_syntax_error(path, "YAML", error) from error


def _build_unique_mapping(pairs: list[tuple[Any, Any]]) -> dict[str, Any]:
    mapping = {}
    for key, value in pairs:
        if not isinstance(key, str):
            raise MalformedDataError("a key is a list or a mapping", "replace it with a name")
        if key in mapping:
            raise MalformedDataError(f"it names {key} twice", "rename one")
        mapping[key] = value
    return mapping


class _BoundedLoader(yaml.BaseLoader):
    """A YAML loader that applies `MAX_CONFIG_BYTES` to the document with its aliases expanded."""

    def construct_document(self, node: yaml.Node) -> Any:
        if _measure_expanded_size(node, {}) > MAX_CONFIG_BYTES:
            raise MalformedDataError(
                f"its aliases expand to over the limit of {MAX_CONFIG_BYTES >> 20} MB",
                "write the values without aliases",
            )
        return super().construct_document(node)


def _measure_expanded_size(node: yaml.Node, sizes: dict[yaml.Node, float]) -> float:
    """Return a lower bound on the characters that `node` takes without aliases.

    `sizes` memoizes the result for each node, so the time is linear in the file's size.
    """
    if node not in sizes:
        sizes[node] = math.inf  # The size of a node that contains itself.
        if isinstance(node, yaml.ScalarNode):
            sizes[node] = max(len(node.value), 1)
        else:
            is_mapping = isinstance(node, yaml.MappingNode)
            children = itertools.chain.from_iterable(node.value) if is_mapping else node.value
            sizes[node] = 1 + sum(_measure_expanded_size(child, sizes) for child in children)
    return sizes[node]


class _UniqueKeyLoader(_BoundedLoader):
    """A YAML loader that rejects duplicate keys."""

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        return _build_unique_mapping(self.construct_pairs(node, deep))
