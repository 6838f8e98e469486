"""Convert 16-bit and float images to 8 bits, independently of gain, offset and defective pixels.

Each image's own range of values is stretched over 0 to 255, with three constraints:

- The gain is limited so that noise and quantization steps stay as small as in an 8-bit image.
  An empty frame therefore stays flat.
- Outliers get a small part of the output range, so that they do not compress the inliers. Examples
  are a fire, a cold sky, a row of telemetry, and a margin filled with a "no data" value.
- A NaN, or an isolated pixel far outside the range, is replaced by the value of its neighbors.
"""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fewparts.kernels.arrays import Array
from fewparts.kernels.decorators import jit_kernel

_SAMPLE_COUNT = 12_000  # Values from which the range is estimated; more are slower to sort.
# The fraction of values at each end that may be clipped. With less, a few hot pixels would set the
# range.
_TRIM_FRACTION = 3e-4
_MAX_NOISE_LEVELS = 3.0  # The largest standard deviation of noise in the output, in gray levels.
_OUTLIER_LEVELS = 24.0  # Gray levels reserved for the outliers on each side that has any.
# The core is the narrowest range that holds this fraction of the values. Inliers extend at most
# `_MAX_TAIL_CORE_WIDTHS` times its width beyond it.
_CORE_FRACTION = 0.7
_MAX_TAIL_CORE_WIDTHS = 3.0
_TILES_PER_SIDE = 14  # The grid on which regions of outliers are located.
_MIN_OUTLIER_TILE_FRACTION = 0.03  # A tile with more outliers than this is part of such a region.


class _ToneCurve(NamedTuple):
    """A continuous map from values to gray levels, in three linear segments.

    Attributes:
        inlier_min: The lowest inlier value.
        gain: Gray levels per unit of value, for inliers.
        min_level: The gray level of `inlier_min`.
        lower_gain: The gain below `min_level`.
        max_level: The gray level of the highest inlier value.
        upper_gain: The gain above `max_level`.
    """

    inlier_min: float
    gain: float
    min_level: float
    lower_gain: float
    max_level: float
    upper_gain: float


def convert_to_uint8(pixels: Array, value_range: tuple[float, float] | None = None) -> Array:
    """Convert (height, width) or (height, width, 3) pixels of any real dtype to uint8.

    A `value_range` is mapped linearly to 0 to 255, in place of the image's own range.
    """
    if pixels.dtype == bool:
        return pixels * np.uint8(255)
    channel_count = pixels.shape[2] if pixels.ndim == 3 else 1
    if pixels.dtype != np.uint16:
        float_type = np.float32 if pixels.dtype in (np.float16, np.float32) else np.float64
        pixels = pixels.astype(float_type, copy=False)
    # Always pass a read-only view, so that the kernel is compiled only once per dtype.
    flat_pixels = np.ascontiguousarray(pixels).reshape(-1).view()
    flat_pixels.flags.writeable = False
    output = np.full(pixels.shape, 128, np.uint8)
    if value_range is None:
        curve = _fit_tone_curve(flat_pixels, pixels.shape[:2], channel_count)
    else:
        curve = _make_linear_curve(value_range[0], 255 / (value_range[1] - value_range[0]))
    if curve is not None:
        _apply_tone_curve(flat_pixels, channel_count, tuple(map(float, curve)), output.reshape(-1))
    return output


def _make_linear_curve(min_value: float, gain: float) -> _ToneCurve:
    return _ToneCurve(
        inlier_min=min_value,
        gain=gain,
        min_level=0,
        lower_gain=gain,
        max_level=255,
        upper_gain=gain,
    )


def _fit_tone_curve(
    flat_pixels: Array, image_shape: tuple[int, ...], channel_count: int
) -> _ToneCurve | None:
    """Fit a curve to a subsample of the image, or return `None` if it has no finite value."""
    # A stride that is coprime with 6 and with the width visits every channel and every column.
    stride = 6 * (len(flat_pixels) // _SAMPLE_COUNT // 6) + 1
    while np.gcd(stride, image_shape[1]) > 1:
        stride += 6
    samples = flat_pixels[::stride].astype(np.float64)
    sorted_values = _sort_and_trim(samples)
    if not len(sorted_values):
        return None
    if curve := _detect_widened_uint8(sorted_values):
        return curve
    inliers = _drop_tails(_drop_outlier_clusters(_drop_fill_values(sorted_values)))
    if len(inliers) < len(sorted_values):
        pixel_indices = np.arange(len(samples)) * stride // channel_count
        inliers = _drop_outlier_surroundings(inliers, samples, pixel_indices, image_shape)
    right_neighbors = flat_pixels[channel_count::stride].astype(np.float64)
    with np.errstate(all="ignore"):
        differences = np.abs(samples[: len(right_neighbors)] - right_neighbors)
    return _compute_stretch_curve(
        sorted_values, inliers[0], inliers[-1], differences[np.isfinite(differences)]
    )


def _sort_and_trim(samples: Array) -> Array:
    """Sort the finite samples and drop `_TRIM_FRACTION` of them at each end."""
    sorted_values = np.sort(samples[np.isfinite(samples)])
    trim_count = int(len(sorted_values) * _TRIM_FRACTION)
    return sorted_values[trim_count : len(sorted_values) - trim_count]


def _detect_widened_uint8(sorted_values: Array) -> _ToneCurve | None:
    """Return the curve that restores an 8-bit image stored as 0..1, 0..255 or 0..255 × 257."""
    for level_step in (1 / 255, 1.0, 257.0):
        levels = sorted_values[:: len(sorted_values) // 256 + 1] / level_step
        if (
            sorted_values[0] >= 0
            and 0.99 < sorted_values[-1] / level_step < 255.01
            and np.abs(levels - np.rint(levels)).max() < 1e-3
        ):
            return _make_linear_curve(0, 1 / level_step)
    return None


def _compute_stretch_curve(
    sorted_values: Array, inlier_min: float, inlier_max: float, neighbor_differences: Array
) -> _ToneCurve:
    """Center the inliers in the output range, at the highest gain that the constraints allow."""
    value_steps = np.diff(sorted_values)
    value_steps = value_steps[value_steps > 0]
    quantization_step = (
        np.quantile(value_steps, 0.25, method="lower") if len(value_steps) > 16 else 0
    )
    # With Gaussian noise, the median difference between neighbors is 0.95 standard deviations.
    noise_std = np.median(neighbor_differences) / 0.95 if len(neighbor_differences) else 0
    lower_reserve = _OUTLIER_LEVELS if sorted_values[0] < inlier_min else 0.0
    upper_reserve = _OUTLIER_LEVELS if sorted_values[-1] > inlier_max else 0.0
    available_levels = 255 - lower_reserve - upper_reserve
    inlier_range = inlier_max - inlier_min
    level_step = (
        max(inlier_range / available_levels, noise_std / _MAX_NOISE_LEVELS, quantization_step) or 1
    )
    gain = 1 / level_step
    inlier_levels = inlier_range / level_step
    min_level = lower_reserve + (available_levels - inlier_levels) / 2
    # The outliers get all levels that the inliers leave unused, but never a higher gain.
    lower_gain = gain
    if lower_reserve:
        lower_gain = min(min_level / (inlier_min - sorted_values[0]), gain)
    upper_gain = gain
    if upper_reserve:
        upper_gain = min((255 - min_level - inlier_levels) / (sorted_values[-1] - inlier_max), gain)
    return _ToneCurve(
        inlier_min=inlier_min,
        gain=gain,
        min_level=min_level,
        lower_gain=lower_gain,
        max_level=min_level + inlier_levels,
        upper_gain=upper_gain,
    )


def _drop_fill_values(sorted_values: Array) -> Array:
    """Keep one copy each of the minimum and maximum, which may fill a "no data" margin.

    Nothing is dropped unless more than a quarter of the values lie between the two.
    """
    start = np.searchsorted(sorted_values, sorted_values[0], "right")
    stop = np.searchsorted(sorted_values, sorted_values[-1])
    if stop - start > len(sorted_values) / 4:
        return sorted_values[start - 1 : stop + 1]
    return sorted_values


def _drop_outlier_clusters(sorted_values: Array) -> Array:
    """Drop up to four clusters, each beyond a gap wider than the range of the remaining values."""
    for _ in range(4):
        percentile_indices = np.linspace(0, len(sorted_values) - 1, 101).astype(int)
        gaps = np.diff(sorted_values[percentile_indices])
        gap_percentile = int(gaps.argmax())
        if gap_percentile >= 35:  # The lower side is the scene, unless it is clearly the smaller.
            scene_values = sorted_values[: percentile_indices[gap_percentile] + 1]
        else:
            scene_values = sorted_values[percentile_indices[gap_percentile + 1] :]
        scene_range = scene_values[-1] - scene_values[0]
        if not 0 < scene_range < gaps[gap_percentile]:
            break
        # Small warm objects also lie in the gap, so keep the values within one range of the scene.
        is_inlier = (sorted_values >= scene_values[0] - scene_range) & (
            sorted_values <= scene_values[-1] + scene_range
        )
        if is_inlier.all():
            break
        sorted_values = sorted_values[is_inlier]
    return sorted_values


def _drop_tails(sorted_values: Array) -> Array:
    """Drop the values far from the core, even where no gap separates them from it."""
    core_count = int(_CORE_FRACTION * len(sorted_values))
    widths = sorted_values[core_count:] - sorted_values[: len(sorted_values) - core_count]
    core_min = sorted_values[widths.argmin()]
    core_width = widths.min()
    margin = _MAX_TAIL_CORE_WIDTHS * core_width
    if not margin:
        return sorted_values
    return sorted_values[
        (sorted_values >= core_min - margin) & (sorted_values <= core_min + core_width + margin)
    ]


def _drop_outlier_surroundings(
    inliers: Array, samples: Array, pixel_indices: Array, image_shape: tuple[int, ...]
) -> Array:
    """Drop the inliers next to large regions of outliers, where a glow fades into the scene.

    Args:
        inliers: The sorted inlier values. They are returned unchanged if half would be dropped.
        samples: All sampled values, unsorted.
        pixel_indices: The row-major index of each sample's pixel.
        image_shape: The image's height and width.
    """
    height, width = image_shape
    y, x = np.divmod(pixel_indices, width)
    tile_indices = y * _TILES_PER_SIDE // height * _TILES_PER_SIDE + x * _TILES_PER_SIDE // width
    is_inlier = (samples >= inliers[0]) & (samples <= inliers[-1])
    outlier_counts = np.bincount(tile_indices[~is_inlier], minlength=_TILES_PER_SIDE**2)
    sample_counts = np.bincount(tile_indices, minlength=_TILES_PER_SIDE**2)
    is_outlier_tile = outlier_counts > _MIN_OUTLIER_TILE_FRACTION * sample_counts
    padded_mask = np.pad(is_outlier_tile.reshape(_TILES_PER_SIDE, _TILES_PER_SIDE), 1)
    is_near_outliers = sliding_window_view(padded_mask, (3, 3)).any(axis=(2, 3)).ravel()
    remaining_samples = samples[is_inlier & ~is_near_outliers[tile_indices]]
    if is_near_outliers.any() and len(remaining_samples) > len(inliers) / 2:
        return _sort_and_trim(remaining_samples)
    return inliers


@jit_kernel
def _apply_tone_curve(
    flat_pixels: Array, channel_count: int, curve: tuple[float, ...], output: Array
) -> None:
    """Write the gray levels of `flat_pixels` to `output`, and repair defective pixels.

    `curve` holds the fields of a `_ToneCurve`.
    """
    inlier_min, gain, min_level, lower_gain, max_level, upper_gain = curve
    extreme_count = 0
    for index in range(len(flat_pixels)):
        level = (flat_pixels[index] - inlier_min) * gain + min_level
        lower_adjustment = min(level - min_level, 0.0) * (lower_gain / gain - 1)
        upper_adjustment = max(level - max_level, 0.0) * (upper_gain / gain - 1)
        level += lower_adjustment + upper_adjustment
        extreme_count += not -128 < level < 384  # Also true for NaN.
        output[index] = np.int32(min(level, 255.0) + 0.5) if level > 0 else 0
    if extreme_count == 0:
        return
    for index in range(len(flat_pixels)):
        level = (flat_pixels[index] - inlier_min) * gain + min_level
        if -128 < level < 384:
            continue
        if index >= channel_count:
            left = output[index - channel_count]
        else:
            left = output[min(index + channel_count, len(output) - 1)]
        right = output[index + channel_count] if index + channel_count < len(output) else left
        left_difference = abs(np.int64(output[index]) - np.int64(left))
        right_difference = abs(np.int64(output[index]) - np.int64(right))
        if not np.isfinite(level):
            output[index] = left
        elif min(left_difference, right_difference) > 32:  # An isolated hot or dead pixel.
            output[index] = (left + right) // 2
