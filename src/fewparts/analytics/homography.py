"""Map pixels to meters on a flat ground plane, with a homography fitted to control points."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from numpy.typing import ArrayLike

from fewparts.analytics.geometry import count_values
from fewparts.errors import InputError
from fewparts.kernels.arrays import Array
from fewparts.utils.text import format_count

# The degeneracy check tries every subset of four points, so their number is bounded.
_MAX_POINT_COUNT = 20
# Four points are degenerate if their smallest triangle has less than this fraction of the area of
# their largest, or if their extent across is less than this fraction of their length.
_MIN_SHAPE_RATIO = 0.01
# Points that span less than this are probably latitudes and longitudes.
_MIN_EXTENT_METERS = 0.02
# The largest allowed reprojection error, as a fraction of the points' extent in pixels.
_MAX_REPROJECTION_ERROR_FRACTION = 0.03


@dataclass(frozen=True, eq=False, kw_only=True)
class GroundPlaneHomography:
    """A projective map from image pixels to ground coordinates.

    Attributes:
        pixel_points: float64 (point_count, 2), the control points' x and y in pixels.
        world_points: float64 (point_count, 2), their east and north in meters.
        matrix: The 3 × 3 homography in row-major order. It is scaled so that the homogeneous
            coordinate is positive below the horizon.
    """

    pixel_points: Array
    world_points: Array
    matrix: tuple[float, ...]

    @classmethod
    def from_points(cls, points: Sequence[ArrayLike]) -> GroundPlaneHomography:
        """Fit a homography to 4 to 20 points, each `"X,Y=EAST,NORTH"` or those four numbers.

        Raises:
            InputError: The points are malformed, degenerate or inconsistent with one plane.
        """
        if not 4 <= len(points) <= _MAX_POINT_COUNT:
            raise InputError(f"expected 4 to {_MAX_POINT_COUNT} ground points, got {len(points)}")
        parsed_points = np.array(
            [_parse_ground_point(point, index) for index, point in enumerate(points)]
        )
        pixel_points = parsed_points[:, :2]
        world_points = parsed_points[:, 2:]
        if not any(
            _is_in_general_position(pixel_points[indices])
            and _is_in_general_position(world_points[indices])
            for indices in map(list, combinations(range(len(points)), 4))
        ):
            raise InputError(
                "the ground points do not determine a homography, because three are collinear; "
                "use the corners of a large area of the ground"
            )
        if np.ptp(world_points, axis=0).max() < _MIN_EXTENT_METERS:
            raise InputError("the ground points are under 2 cm apart; use meters, not degrees")
        matrix = _fit_homography(pixel_points, world_points)
        scales = (_to_homogeneous(pixel_points) @ matrix.T)[:, 2]
        if not (scales * scales[0] > 0).all():
            raise InputError(
                "the ground points have one cyclic order in pixels and another in meters; "
                "check which pixel belongs to which ground position"
            )
        reprojected = _to_homogeneous(world_points) @ np.linalg.inv(matrix).T
        max_error = np.hypot(*(reprojected[:, :2] / reprojected[:, 2:] - pixel_points).T).max()
        if max_error > _MAX_REPROJECTION_ERROR_FRACTION * np.ptp(pixel_points, axis=0).max():
            raise InputError(
                f"the ground points have a reprojection error of {max_error:.0f} pixels; check "
                "their meters, and that all lie on one plane"
            )
        return cls(
            pixel_points=pixel_points,
            world_points=world_points,
            matrix=tuple((matrix / scales[0]).ravel().tolist()),
        )

    def to_world(self, x: float, y: float) -> tuple[float, float] | None:
        """Return a pixel's (east, north) in meters, or None if it is above the horizon."""
        h11, h12, h13, h21, h22, h23, h31, h32, h33 = self.matrix
        scale = h31 * x + h32 * y + h33
        if scale > 0:
            return (h11 * x + h12 * y + h13) / scale, (h21 * x + h22 * y + h23) / scale
        return None


def _parse_ground_point(value: ArrayLike, index: int) -> Array:
    """Return x, y, east and north as float64 (4,). `index` is its position among the points."""
    numbers = value.replace("=", ",").split(",") if isinstance(value, str) else value
    if (value_count := count_values(numbers)) != 4:
        key = f"ground point {value}" if isinstance(value, str) else f"ground[{index}]"
        raise InputError(
            f"{key} has {format_count(value_count, 'value')}; expected 4: X,Y=EAST,NORTH, "
            "in pixels and meters"
        )
    try:
        point = np.array(numbers, float).reshape(4)
    except TypeError, ValueError, OverflowError:
        point = np.full(4, np.nan)
    if not (np.abs(point) < 1e9).all():
        raise InputError(
            f"invalid ground point {value!s}; expected X,Y=EAST,NORTH in pixels and meters"
        )
    return point


def _to_homogeneous(points: Array) -> Array:
    return np.column_stack([points, np.ones(len(points))])


def _is_in_general_position(points: Array) -> bool:
    """Return whether no three of four points, shape (4, 2), are nearly collinear."""
    centered = points - points.mean(axis=0)
    triangles = _to_homogeneous(centered)[np.array(list(combinations(range(4), 3)))]
    areas = np.abs(np.linalg.det(triangles))
    length, width = np.linalg.svd(centered, compute_uv=False)
    return bool(areas.min() > _MIN_SHAPE_RATIO * areas.max() and width > _MIN_SHAPE_RATIO * length)


def _fit_homography(source_points: Array, target_points: Array) -> Array:
    """Fit a 3 × 3 homography by the normalized DLT (Hartley and Zisserman, algorithm 4.2)."""
    source_transform = _compute_normalizing_transform(source_points)
    target_transform = _compute_normalizing_transform(target_points)
    source = _to_homogeneous(source_points) @ source_transform.T
    target = _to_homogeneous(target_points) @ target_transform.T
    zeros = 0 * source
    equations = np.block(
        [[source, zeros, -target[:, :1] * source], [zeros, source, -target[:, 1:2] * source]]
    )
    normalized_matrix = np.linalg.svd(equations).Vh[-1].reshape(3, 3)
    return np.linalg.inv(target_transform) @ normalized_matrix @ source_transform


def _compute_normalizing_transform(points: Array) -> Array:
    """Return the 3 × 3 similarity that gives `points` zero mean and unit variance."""
    mean_x, mean_y = points.mean(axis=0)
    std = np.sqrt(points.var(axis=0).mean())
    return np.array([[1, 0, -mean_x], [0, 1, -mean_y], [0, 0, std]]) / std
