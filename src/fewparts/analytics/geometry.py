"""Counting lines and zones, in pixel coordinates."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fewparts.errors import InputError
from fewparts.kernels.arrays import Array
from fewparts.kernels.decorators import jit_kernel
from fewparts.utils.coordinates import parse_points
from fewparts.utils.text import format_count

# Coordinates by name; or a sequence of coordinates, in which text may be "NAME=X1,Y1,...".
NamedShapes = Mapping[str, Any] | Sequence[Any]

# How far past a line or zone edge an object must be for a crossing or exit to count, as a fraction
# of its box size. A smaller margin counts box jitter; a larger one misses objects that stop there.
HYSTERESIS_BOX_FRACTION = 0.15
_OPPOSITE_DIRECTIONS = {"in": "out", "out": "in"}


class ShapeEntry(NamedTuple):
    """One line or zone as the user gave it.

    Attributes:
        name: Its name, which may be empty.
        coordinates: Its unparsed coordinates.
        key: Its location for error messages, such as `lines.gate`, `lines[0]` or `--line gate`.
    """

    name: str
    coordinates: Any
    key: str


def list_shape_entries(
    shapes: NamedShapes, shape_type: str, *, is_option: bool = False
) -> list[ShapeEntry]:
    """Split `shapes` into entries. `shape_type` is `line` or `zone`.

    With `is_option`, text is in the command line's notation, and its key is that option.

    Raises:
        InputError: A single string was passed for a list.
    """
    if isinstance(shapes, str):
        raise InputError(
            f"{shape_type}s must be a list or a mapping, got a string; pass [{shape_type}]"
        )
    if isinstance(shapes, Mapping):
        return [
            ShapeEntry(str(name), coordinates, f"{shape_type}s.{name}")
            for name, coordinates in shapes.items()
        ]
    entries = []
    for index, shape in enumerate(shapes):
        is_text_option = is_option and isinstance(shape, str)
        key = f"--{shape_type} {shape}" if is_text_option else f"{shape_type}s[{index}]"
        entries.append(ShapeEntry(*_split_shape_name(shape), key))
    return entries


def name_shape_entries(entries: Sequence[ShapeEntry], shape_type: str) -> list[ShapeEntry]:
    """Name each unnamed entry by its position, as in `line 2`.

    Raises:
        InputError: Two entries have the same name.
    """
    entries_by_name = {}
    for number, entry in enumerate(entries, 1):
        name = entry.name or f"{shape_type} {number}"
        if name in entries_by_name:
            raise InputError(f"two {shape_type}s are named {name}; rename one")
        entries_by_name[name] = entry._replace(name=name)
    return list(entries_by_name.values())


def parse_named_shapes(
    shapes: NamedShapes, shape_type: str, extra_shapes: NamedShapes = ()
) -> dict[str, Any]:
    """Merge `shapes` and `extra_shapes` into one mapping from names to unparsed coordinates.

    Raises:
        InputError: As in `list_shape_entries` and `name_shape_entries`.
    """
    entries = list_shape_entries(shapes, shape_type) + list_shape_entries(extra_shapes, shape_type)
    return {entry.name: entry.coordinates for entry in name_shape_entries(entries, shape_type)}


def count_values(coordinates: object) -> int:
    """Count the values in comma-separated text, or in a flat list or a list of points."""
    if isinstance(coordinates, str):
        return len(coordinates.split(",")) if coordinates.strip() else 0
    if isinstance(coordinates, np.ndarray):
        return coordinates.size
    if not isinstance(coordinates, Collection):
        return int(coordinates is not None)
    return sum(
        len(item) if isinstance(item, list | tuple | np.ndarray) else 1 for item in coordinates
    )


def _split_shape_name(shape: Any) -> tuple[str, Any]:
    """Split `NAME=COORDINATES`. The name is empty if `shape` has none."""
    if not isinstance(shape, str):
        return "", shape
    name, _, coordinates = shape.rpartition("=")
    return name, coordinates


class LinePosition(NamedTuple):
    """A point in the coordinate system of a line.

    Attributes:
        signed_distance: Pixels from the line, positive on the side that its normal points to.
        along_fraction: The projection onto the line: 0 at its first endpoint and 1 at its second.
    """

    signed_distance: float
    along_fraction: float


@dataclass(frozen=True, eq=False, kw_only=True)
class Line:
    """A finite line segment across which objects are counted.

    Attributes:
        name: The line's name in outputs.
        endpoints: float64 (2, 2), a row of x, y for each endpoint.
        normal: The unit normal. It points down if the line is nearer to horizontal, else right.
        directions: The names of crossings against the normal and along it.
    """

    name: str
    endpoints: Array
    normal: tuple[float, float]
    directions: tuple[str, str]

    @classmethod
    def from_coordinates(cls, name: str, coordinates: ArrayLike, key: str | None = None) -> Line:
        """Parse `x1, y1, x2, y2`, given as text or as numbers. Errors name `key`, or `name`."""
        key = key or name
        if (value_count := count_values(coordinates)) != 4:
            raise InputError(
                f"{key} has {format_count(value_count, 'value')}; expected 4: "
                "X1,Y1,X2,Y2, in pixels"
            )
        endpoints = parse_points(coordinates, key, 2, 2, "X1,Y1,X2,Y2 of two different points")
        dx, dy = endpoints[1] - endpoints[0]
        normal = np.array([-dy, dx]) / np.hypot(dx, dy)
        is_horizontal = abs(dx) >= abs(dy)
        normal_x, normal_y = (normal * np.sign(normal[1 if is_horizontal else 0])).tolist()
        return cls(
            name=name,
            endpoints=endpoints,
            normal=(normal_x, normal_y),
            directions=("up", "down") if is_horizontal else ("left", "right"),
        )

    def rename_directions(self, new_names: Mapping[str, str]) -> Line:
        """Return a copy whose directions are renamed by `new_names`, such as `{"down": "in"}`.

        If only one direction is renamed, to `in` or `out`, the other gets the opposite name.
        """
        old_backward, old_forward = self.directions
        new_backward = new_names.get(old_backward, "").strip()
        new_forward = new_names.get(old_forward, "").strip()
        backward = new_backward or _OPPOSITE_DIRECTIONS.get(new_forward.lower(), old_backward)
        forward = new_forward or _OPPOSITE_DIRECTIONS.get(new_backward.lower(), old_forward)
        if backward == forward:
            raise InputError(f"both directions of {self.name} are named {forward}; rename one")
        return replace(self, directions=(backward, forward))

    @cached_property
    def _projection(self) -> list[float]:
        """The first endpoint, then the direction vector divided by its squared length."""
        direction = self.endpoints[1] - self.endpoints[0]
        return [*self.endpoints[0].tolist(), *(direction / (direction @ direction)).tolist()]

    def project_point(self, x: float, y: float) -> LinePosition:
        """Convert a pixel position to the line's coordinate system."""
        origin_x, origin_y, axis_x, axis_y = self._projection
        dx = x - origin_x
        dy = y - origin_y
        return LinePosition(
            signed_distance=dx * self.normal[0] + dy * self.normal[1],
            along_fraction=dx * axis_x + dy * axis_y,
        )

    def compute_margin(self, box_width: float, box_height: float) -> float:
        """Return the hysteresis margin, in pixels, for a box of this size."""
        extent = box_width * abs(self.normal[0]) + box_height * abs(self.normal[1])
        return HYSTERESIS_BOX_FRACTION * max(extent, 1)


@dataclass(frozen=True, eq=False, kw_only=True)
class Zone:
    """A polygon in which objects are counted.

    Attributes:
        name: The zone's name in outputs.
        corners: float64 (corner_count, 2), a row of x, y for each corner.
    """

    name: str
    corners: Array

    @classmethod
    def from_coordinates(cls, name: str, coordinates: ArrayLike, key: str | None = None) -> Zone:
        """Parse `x1, y1, x2, y2, x3, y3, ...`, as text or numbers. Errors name `key`, or `name`."""
        key = key or name
        value_count = count_values(coordinates)
        if value_count < 6 or value_count % 2:
            raise InputError(
                f"{key} has {format_count(value_count, 'value')}; expected an even number of at "
                "least 6: X,Y of each corner, in pixels"
            )
        corners = parse_points(coordinates, key, 3, np.inf, "X,Y of three or more corners")
        if np.linalg.matrix_rank(corners - corners[0]) < 2:
            raise InputError(f"{key} has no area; use three or more non-collinear corners")
        return cls(name=name, corners=corners)

    def compute_signed_distance(self, x: float, y: float) -> float:
        """Return the pixels from (x, y) to the nearest edge: positive inside, and never zero."""
        return _compute_polygon_signed_distance(self.corners, float(x), float(y))


@jit_kernel
def _compute_polygon_signed_distance(corners: Array, x: float, y: float) -> float:
    """Return the distance to the nearest edge, with its sign from the even-odd ray casting rule."""
    min_squared_distance = np.inf
    is_inside = False
    for index in range(len(corners)):
        # The edge's start relative to the point, and its direction.
        start_x = corners[index - 1, 0] - x
        start_y = corners[index - 1, 1] - y
        dx = corners[index, 0] - corners[index - 1, 0]
        dy = corners[index, 1] - corners[index - 1, 1]
        along = min(max(-(start_x * dx + start_y * dy) / (dx * dx + dy * dy + 1e-12), 0.0), 1.0)
        squared_distance = (start_x + along * dx) ** 2 + (start_y + along * dy) ** 2
        min_squared_distance = min(min_squared_distance, squared_distance)
        if (start_y > 0) != (corners[index, 1] > y) and (start_x * dy - start_y * dx) * dy > 0:
            is_inside = not is_inside
    return max(np.sqrt(min_squared_distance), 1e-9) * (1 if is_inside else -1)
