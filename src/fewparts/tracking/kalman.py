"""A track's state, and a constant-velocity Kalman filter that runs on each axis separately.

Noise is expressed in seconds and object sizes, so the same constants suit any frame rate and
resolution.

A track models the whole object, although a detection may cover only its visible part. A box that is
too short on an axis has one true edge and one at the occluder, and only the true edge is measured.

In this package, `track` is one record of `build_track_dtype`, `box` is float32 xyxy in pixels,
`image_size` is (width, height), and `axis` is 0 for x and 1 for y.
"""

from typing import Any

import numpy as np

from fewparts.kernels.arrays import Array
from fewparts.kernels.decorators import jit_inline, jit_kernel
from fewparts.tracking.appearance import DESCRIPTOR_LENGTH
from fewparts.video.borders import BORDER_MARGIN_FRACTION

type Track = Any  # numba gives a structured array's record attribute access, which NumPy does not.
type ImageSize = tuple[int, int]

MEASUREMENT_STD = 0.1  # Of a detection's center, in object sizes.
# The random change of velocity in one second has a part in object sizes per second, and a part that
# is proportional to the speed. More noise follows turns sooner, but predicts less precisely.
PROCESS_NOISE_STD = 0.4
SPEED_NOISE_RATIO = 0.4
INITIAL_VELOCITY_STD = 4.0  # In object sizes per second.
# A limit on the uncertainty of a lost track's center, in object sizes, so that it cannot capture
# distant detections.
_MAX_POSITION_STD = 1.0
# An object that passes behind a pole reappears with its leading end, so that its box jumps ahead.
_JUMP_DISTANCE = 0.7  # In object sizes.
_JUMP_STD_RATIO = 0.6  # As a fraction of that distance.
# A box that is smaller than its object by at most this fraction still covers the whole object.
_SIZE_TOLERANCE = 0.2
_SIZE_GAIN = 0.5  # The fraction of a size difference that one detection corrects.
# The time constant of shrinking on one axis only, which is more often an occlusion than real.
_ASPECT_ADAPTATION_SECONDS = 1.0
_COLOR_ADAPTATION_SECONDS = 1.0
_MAX_COLOR_GAIN = 0.2


def build_track_dtype(class_count: int) -> np.dtype:
    """Return the structured dtype of a track. Fields of length 2 hold x and y, in pixels."""
    fields = [
        ("center", np.float64, 2),
        ("velocity", np.float64, 2),  # Per second.
        ("last_center", np.float64, 2),  # After the latest detection.
        ("object_size", np.float64, 2),  # Including any occluded part.
        (
            "box_size",
            np.float64,
            2,
        ),  # The reported size, which follows the detections more closely.
        # The filter's 2 × 2 covariance matrix, per axis.
        ("center_variance", np.float64, 2),
        ("cross_covariance", np.float64, 2),
        ("velocity_variance", np.float64, 2),
        ("age", np.float64),  # This field and the next three are in seconds.
        ("time_since_update", np.float64),  # Exactly 0 if detected in this frame.
        ("time_since_full_detection", np.float64),  # Since a confident box of the whole object.
        ("confirmation_seconds", np.float64),  # The total time detected with high confidence.
        ("color_descriptor", np.float32, DESCRIPTOR_LENGTH),
        ("first_box", np.float32, 4),
        ("confidence", np.float32),
        ("peak_confidence", np.float32),  # A decaying maximum.
        ("is_occluded", np.bool_),  # Whether it overlaps another track that is detected.
        ("track_id", np.int64),  # 0 while the track is tentative.
        ("class_votes", np.float64, (class_count,)),
    ]
    return np.dtype(fields, align=True)


def rescale_tracks(tracks: Array, scale_factors: Array) -> None:
    """Convert `tracks` in place to a resolution that differs by the (x, y) `scale_factors`."""
    for field in ("center", "velocity", "last_center", "object_size", "box_size"):
        tracks[field] *= scale_factors
    for field in ("center_variance", "cross_covariance", "velocity_variance"):
        tracks[field] *= scale_factors**2
    tracks["first_box"] *= np.tile(scale_factors, 2)


@jit_inline
def get_box_extent(box: Array, axis: int) -> float:
    """Return the box's width or height, at least 1 pixel."""
    return max(float(box[axis + 2] - box[axis]), 1.0)


@jit_inline
def compute_relative_speed(track: Track) -> float:
    """Return the track's speed in object sizes per second."""
    return np.hypot(
        track.velocity[0] / track.object_size[0], track.velocity[1] / track.object_size[1]
    )


@jit_inline
def find_truncated_side(box: Array, axis: int, image_size: ImageSize) -> int:
    """Return −1 if only the box's low side touches the image border, 1 if only its high, else 0."""
    margin = BORDER_MARGIN_FRACTION * get_box_extent(box, axis)
    return int(box[axis + 2] > image_size[axis] - margin) - int(box[axis] < margin)


@jit_inline
def is_partial_detection(track: Track, box: Array) -> bool:
    """Return whether `box` is too small, on either axis, to cover the whole object."""
    width_ratio = get_box_extent(box, 0) / track.object_size[0]
    height_ratio = get_box_extent(box, 1) / track.object_size[1]
    return min(width_ratio, height_ratio) < 1 - _SIZE_TOLERANCE


@jit_inline
def measure_object_center(
    box: Array, axis: int, image_size: ImageSize, object_size: float, predicted_center: float
) -> float:
    """Return the center of the whole object on one axis, given a possibly partial `box`.

    At the image border, the missing part lies outside the image. Elsewhere it may lie on either
    side, so the center is the possible one that is nearest to `predicted_center`.
    """
    box_center = (box[axis] + box[axis + 2]) / 2
    missing_extent = object_size - get_box_extent(box, axis)
    truncated_side = find_truncated_side(box, axis, image_size)
    if truncated_side:
        return box_center + truncated_side * missing_extent / 2
    max_shift = max(missing_extent - _SIZE_TOLERANCE * object_size, 0.0) / 2
    return box_center + min(max(predicted_center - box_center, -max_shift), max_shift)


@jit_inline
def initiate_track(track: Track, box: Array, color_descriptor: Array) -> None:
    """Fill a zeroed `track` from its first detection."""
    for axis in range(2):
        track.object_size[axis] = get_box_extent(box, axis)
        track.box_size[axis] = track.object_size[axis]
        track.center[axis] = (box[axis] + box[axis + 2]) / 2
        track.last_center[axis] = track.center[axis]
        track.center_variance[axis] = (MEASUREMENT_STD * track.object_size[axis]) ** 2
        track.velocity_variance[axis] = (
            INITIAL_VELOCITY_STD**2 * get_box_extent(box, 0) * get_box_extent(box, 1)
        )
    for i in range(4):
        track.first_box[i] = box[i]
    for i in range(DESCRIPTOR_LENGTH):
        track.color_descriptor[i] = color_descriptor[i]


@jit_kernel
def predict_tracks(tracks: Array, seconds: float) -> None:
    """Run the Kalman prediction step over `seconds`, with white-noise acceleration."""
    for track in tracks:
        area = track.object_size[0] * track.object_size[1]
        speed_noise = SPEED_NOISE_RATIO**2 * (track.velocity[0] ** 2 + track.velocity[1] ** 2)
        noise = (PROCESS_NOISE_STD**2 * area + speed_noise) * seconds
        for axis in range(2):
            velocity_variance = track.velocity_variance[axis]
            track.center[axis] += track.velocity[axis] * seconds
            track.center_variance[axis] += seconds * (
                2 * track.cross_covariance[axis] + seconds * (velocity_variance + noise / 3)
            )
            track.cross_covariance[axis] += seconds * (velocity_variance + noise / 2)
            track.velocity_variance[axis] += noise
            excess_ratio = track.center_variance[axis] / (_MAX_POSITION_STD**2 * area)
            if track.track_id and excess_ratio > 1:
                track.center_variance[axis] /= excess_ratio
                track.cross_covariance[axis] /= excess_ratio
                track.velocity_variance[axis] /= excess_ratio


@jit_inline
def compute_jump_distribution(track: Track, axis: int) -> tuple[float, float]:
    """Return the mean and variance of the box's jump when the object emerges from an occlusion."""
    speed = np.hypot(track.velocity[0], track.velocity[1]) + 1e-9
    mean = _JUMP_DISTANCE * track.object_size[axis] * track.velocity[axis] / speed
    return mean, (mean * _JUMP_STD_RATIO) ** 2 + (MEASUREMENT_STD * track.object_size[axis]) ** 2


@jit_inline
def apply_jump(track: Track) -> None:
    """Advance the predicted center by the jump of `compute_jump_distribution`."""
    for axis in range(2):
        mean, variance = compute_jump_distribution(track, axis)
        track.center[axis] += mean
        track.center_variance[axis] += variance


@jit_inline
def apply_stop(track: Track) -> None:
    """Reset the filter to a stationary object at the position of the latest detection."""
    for axis in range(2):
        track.center[axis] = track.last_center[axis]
        track.velocity[axis] = 0
        track.center_variance[axis] = (MEASUREMENT_STD * track.object_size[axis]) ** 2
        track.cross_covariance[axis] = 0
        track.velocity_variance[axis] = track.object_size[0] * track.object_size[1]


@jit_inline
def update_size(
    track: Track, box: Array, image_size: ImageSize, seconds: float, measurement_weight: float
) -> None:
    """Move the object's size and the reported size toward those of `box`.

    Growth is adopted quickly. So is shrinking on both axes, which means that the object recedes.
    Shrinking on one axis is adopted slowly, and not at all at the image border.
    """
    width_ratio = get_box_extent(box, 0) / track.object_size[0]
    height_ratio = get_box_extent(box, 1) / track.object_size[1]
    uniform_shrink_ratio = min(max(width_ratio, height_ratio), 1.0)
    for axis in range(2):
        previous_size = track.object_size[axis]
        extent = get_box_extent(box, axis)
        truncated_side = find_truncated_side(box, axis, image_size)
        target_size = max(extent, previous_size * uniform_shrink_ratio)
        track.object_size[axis] += _SIZE_GAIN * measurement_weight * (target_size - previous_size)
        if not truncated_side and extent < previous_size:
            gain = min(seconds / _ASPECT_ADAPTATION_SECONDS, 1.0) * measurement_weight
            track.object_size[axis] += gain * (extent - track.object_size[axis])
        size = track.object_size[axis]
        # At the border, the object grows outward from its true edge.
        track.center[axis] += truncated_side * (size - previous_size) / 2
        if truncated_side:
            track.box_size[axis] = size
        else:
            target_box_size = max(extent, size * (1 - _SIZE_TOLERANCE))
            track.box_size[axis] += _SIZE_GAIN * (target_box_size - track.box_size[axis])


@jit_inline
def update_kalman_state(
    track: Track, box: Array, image_size: ImageSize, measurement_weight: float
) -> None:
    """Run the Kalman update step, dividing the measurement variance by `measurement_weight`."""
    for axis in range(2):
        size = track.object_size[axis]
        prior_variance = track.center_variance[axis]
        cross_covariance = track.cross_covariance[axis]
        innovation_variance = prior_variance + (MEASUREMENT_STD * size) ** 2 / measurement_weight
        measured_center = measure_object_center(box, axis, image_size, size, track.center[axis])
        innovation = measured_center - track.center[axis]
        track.center[axis] += prior_variance * innovation / innovation_variance
        track.velocity[axis] += cross_covariance * innovation / innovation_variance
        track.velocity_variance[axis] -= cross_covariance**2 / innovation_variance
        track.cross_covariance[axis] *= 1 - prior_variance / innovation_variance
        track.center_variance[axis] *= 1 - prior_variance / innovation_variance
        track.last_center[axis] = track.center[axis]


@jit_inline
def update_color_descriptor(
    track: Track, color_descriptor: Array, seconds: float, measurement_weight: float
) -> None:
    """Blend a detection's descriptor into the track's exponential moving average."""
    gain = min(seconds / _COLOR_ADAPTATION_SECONDS, _MAX_COLOR_GAIN) * measurement_weight
    for i in range(DESCRIPTOR_LENGTH):
        track.color_descriptor[i] += gain * (color_descriptor[i] - track.color_descriptor[i])
