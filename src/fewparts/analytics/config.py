"""The counting configuration, and the scene file that stores it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np

from fewparts.analytics.geometry import (
    Line,
    NamedShapes,
    ShapeEntry,
    Zone,
    list_shape_entries,
    name_shape_entries,
)
from fewparts.analytics.homography import GroundPlaneHomography
from fewparts.datasets.parsing import read_config_file
from fewparts.errors import InputError, check_choice
from fewparts.io.files import PathLike
from fewparts.utils.text import format_truncated_list

# New direction names: {"down": "in"} for all lines, {"gate": {"down": "in"}} for one line, or the
# command line's form, ["down=in", "gate:down=in"].
DirectionNames = Mapping[str, Any] | Sequence[str]

# Comma-separated text, or a flat or nested list. The geometry parsers check the value, because the
# YAML loader leaves every scalar as text, and because msgspec's errors omit the keys of a mapping.
type Coordinates = Any

# Each anchor's vertical position in a box, from 0 at the top to 1 at the bottom.
_ANCHOR_FRACTIONS = {"center": 0.5, "centre": 0.5, "feet": 1.0}
_MAX_LISTED_DIRECTIONS = 8


class SceneDocument(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    """The schema of a scene file. The `name` arguments are the file format."""

    lines: dict[str, Coordinates] | list[Coordinates] = msgspec.field(
        name="lines", default_factory=list
    )
    zones: dict[str, Coordinates] | list[Coordinates] = msgspec.field(
        name="zones", default_factory=list
    )
    directions: dict[str, str | dict[str, str]] | list[str] | str = msgspec.field(
        name="directions", default_factory=list
    )
    # Of a mapping, such as YAML's set notation, the keys are the points.
    ground: list[Coordinates] | dict[str, Any] = msgspec.field(name="ground", default_factory=list)
    anchor: str | None = msgspec.field(name="anchor", default=None)


@dataclass(frozen=True, eq=False, kw_only=True)
class CountingConfig:
    """The geometry against which tracks are counted, in the pixels of the first frame.

    Attributes:
        lines: The counting lines.
        zones: The counting zones.
        homography: The map from pixels to meters, or None if speeds are not measured.
        anchor_fraction: The point of a box that crosses lines and enters zones. It is horizontally
            centered, and this fraction of the box's height from its top.
        speed_anchor_fraction: The same for the point whose speed is measured.
    """

    lines: tuple[Line, ...]
    zones: tuple[Zone, ...]
    homography: GroundPlaneHomography | None
    anchor_fraction: float
    speed_anchor_fraction: float

    @classmethod
    def from_options(
        cls,
        lines: NamedShapes = (),
        zones: NamedShapes = (),
        directions: DirectionNames = (),
        ground: Sequence[Any] = (),
        anchor: str | None = None,
        scene_path: PathLike | None = None,
    ) -> CountingConfig:
        """Build the configuration from the options of `fewparts.count` and a scene file.

        `lines`, `zones` and `directions` add to those of the file at `scene_path`. `ground` and
        `anchor` replace the file's.

        Raises:
            InputError: An option or the scene file is invalid.
        """
        document = read_scene_file(Path(scene_path)) if scene_path else SceneDocument()
        return cls.from_document(document, lines, zones, directions, ground, anchor)

    @classmethod
    def from_document(
        cls,
        document: SceneDocument,
        lines: NamedShapes = (),
        zones: NamedShapes = (),
        directions: DirectionNames = (),
        ground: Sequence[Any] = (),
        anchor: str | None = None,
    ) -> CountingConfig:
        """Build the configuration from a scene file's content, and options as in `from_options`."""
        anchor = anchor or document.anchor
        if anchor:
            anchor = str(anchor).strip().lower()
            check_choice("anchor", anchor, tuple(_ANCHOR_FRACTIONS))
        if not len(ground):
            ground = list(document.ground)
        parsed_lines = [
            Line.from_coordinates(*entry) for entry in _merge_shapes(document.lines, lines, "line")
        ]
        parsed_zones = [
            Zone.from_coordinates(*entry) for entry in _merge_shapes(document.zones, zones, "zone")
        ]
        renames = _parse_direction_names(document.directions) + _parse_direction_names(directions)
        return cls(
            lines=_rename_directions(parsed_lines, renames),
            zones=tuple(parsed_zones),
            homography=GroundPlaneHomography.from_points(ground) if len(ground) else None,
            anchor_fraction=_ANCHOR_FRACTIONS[anchor or "center"],
            speed_anchor_fraction=_ANCHOR_FRACTIONS[anchor or "feet"],
        )

    def check_within(self, box: Sequence[float], box_description: str) -> None:
        """Raise `InputError` if a shape misses the xyxy `box`, or has normalized coordinates."""
        shapes = [(line.name, line.endpoints) for line in self.lines]
        shapes += [(zone.name, zone.corners) for zone in self.zones]
        if self.homography:
            shapes.append(("the ground", self.homography.pixel_points))
        for name, points in shapes:
            is_disjoint = (points.min(axis=0) > box[2:]) | (points.max(axis=0) < box[:2])
            is_normalized = (np.abs(points) <= 1).all()
            if is_disjoint.any() or is_normalized:
                raise InputError(
                    f"{name} is not within the {box_description}; specify it in pixels, and check "
                    "it with fewparts preview"
                )


def read_scene_file(path: Path) -> SceneDocument:
    """Read and validate a YAML or JSON scene file. Raises `InputError` if it is invalid."""
    raw_document = read_config_file(path)
    try:
        return validate_scene_document(raw_document)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def validate_scene_document(raw_document: object) -> SceneDocument:
    """Check the content of a scene file: its keys and types, and then its geometry.

    Args:
        raw_document: Parsed JSON or YAML. A key with an empty value counts as absent.

    Raises:
        InputError: The content is not a valid scene. The message does not name a file.
    """
    valid_keys = SceneDocument.__struct_encode_fields__
    hint = f"expected any of the keys {', '.join(valid_keys)}"
    if not (isinstance(raw_document, dict) and raw_document):
        raise InputError(f"not a scene; {hint}")
    if unknown_keys := [key for key in raw_document if key not in valid_keys]:
        raise InputError(f"unknown key {format_truncated_list(unknown_keys)}; {hint}")
    non_empty_items = {key: value for key, value in raw_document.items() if value}
    try:
        document = msgspec.convert(non_empty_items, SceneDocument)
    except msgspec.ValidationError as error:
        raise InputError(f"invalid scene ({error}); correct that value") from error
    CountingConfig.from_document(document)
    return document


def _merge_shapes(
    file_shapes: NamedShapes, option_shapes: NamedShapes, shape_type: str
) -> list[ShapeEntry]:
    entries = list_shape_entries(file_shapes, shape_type)
    entries += list_shape_entries(option_shapes, shape_type, is_option=True)
    return name_shape_entries(entries, shape_type)


class _DirectionRename(NamedTuple):
    line_name: str  # Empty for every line that has the direction.
    direction: str
    new_name: str


def _parse_direction_names(directions: DirectionNames) -> list[_DirectionRename]:
    renames = []
    if isinstance(directions, Mapping):
        for key, value in directions.items():
            if isinstance(value, Mapping):
                renames += [
                    _DirectionRename(str(key), direction, new_name)
                    for direction, new_name in value.items()
                ]
            else:
                renames.append(_DirectionRename("", key, value))
        return renames
    for text in [directions] if isinstance(directions, str) else directions:
        selector, _, new_name = text.partition("=")
        line_name, _, direction = selector.rpartition(":")
        renames.append(_DirectionRename(line_name, direction, new_name))
    return renames


def _rename_directions(lines: list[Line], renames: list[_DirectionRename]) -> tuple[Line, ...]:
    """Apply `renames` to `lines`. A later rename of a direction replaces an earlier one."""
    new_names_by_line: dict[str, dict[str, str]] = {line.name: {} for line in lines}
    for rename in renames:
        matching_lines = [
            line
            for line in lines
            if rename.line_name in ("", line.name) and rename.direction in line.directions
        ]
        if not (matching_lines and rename.new_name and isinstance(rename.new_name, str)):
            raise _make_direction_error(rename, lines)
        for line in matching_lines:
            new_names_by_line[line.name][rename.direction] = rename.new_name
    return tuple(line.rename_directions(new_names_by_line[line.name]) for line in lines)


def _make_direction_error(rename: _DirectionRename, lines: list[Line]) -> InputError:
    selector = f"{rename.line_name}:{rename.direction}" if rename.line_name else rename.direction
    choices = [f"{line.name}:{direction}" for line in lines for direction in line.directions]
    hint = "define a line first"
    if choices:
        listed_choices = format_truncated_list(choices, _MAX_LISTED_DIRECTIONS)
        hint = f"name one of {listed_choices}, as in {lines[0].directions[0]}=in"
    return InputError(f"cannot name the direction {selector}; {hint}")
