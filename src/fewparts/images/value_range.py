"""Estimate one absolute range of values for a set of 16-bit or float images."""

from collections.abc import Sequence

import numpy as np

from fewparts.images.reading import ImageLike, read_raw_image
from fewparts.images.references import ValueRange
from fewparts.kernels.arrays import Array

_MAX_SAMPLED_IMAGES = 64  # More are slower to read, and barely change the result.
_TRIM_FRACTION = 0.05  # Of the images at each end, so that one fire does not compress the others.
_HEADROOM_FRACTION = 0.05  # Added at each end, so that values beyond the range remain distinct.


def estimate_value_range(images: Sequence[ImageLike]) -> ValueRange | None:
    """Return a range that holds the values of `images`, for `ReadOptions.value_range`.

    Isolated hot or dead pixels and "no data" values are left out, but small objects are not.

    Returns:
        `None` if the images have 8 bits, or have no contrast.

    Raises:
        InputError: An image cannot be read.
    """
    indices = np.linspace(0, len(images) - 1, min(len(images), _MAX_SAMPLED_IMAGES)).astype(int)
    extremes = [
        image_extremes
        for index in indices
        if (image_extremes := _find_extremes(read_raw_image(images[index])))
    ]
    if not extremes:
        return None
    lows, highs = np.transpose(extremes)
    low = float(np.quantile(lows, _TRIM_FRACTION, method="lower"))
    high = float(np.quantile(highs, 1 - _TRIM_FRACTION, method="higher"))
    headroom = _HEADROOM_FRACTION * (high - low)
    return (low - headroom, high + headroom) if headroom > 0 else None


def _find_extremes(pixels: Array) -> tuple[float, float] | None:
    """Return the lowest and highest value that a whole 2 × 2 block of valid pixels reaches."""
    if pixels.dtype in (np.uint8, bool):
        return None
    values = _mask_fill_values(pixels)
    corners = (values[:-1, :-1], values[:-1, 1:], values[1:, :-1], values[1:, 1:])
    block_minima = np.minimum.reduce(corners)
    is_valid = ~np.isnan(block_minima)
    if not is_valid.any():
        return None
    bounds = np.maximum.reduce(corners)[is_valid].min(), block_minima[is_valid].max()
    return float(min(bounds)), float(max(bounds))


def _mask_fill_values(pixels: Array) -> Array:
    """Return float pixels with NaN for each value that means "no data".

    These are infinite or huge values, and a minimum of at most 0 or a maximum of 65,535 that is
    farther from all other values than their range.
    """
    values = pixels.astype(np.result_type(pixels.dtype, np.float32))
    values[~(np.abs(values) < 1e30)] = np.nan
    low = np.nanmin(values, initial=np.inf)
    is_candidate = (values == 65_535) | ((values == low) & (low <= 0))
    others = values[~is_candidate & ~np.isnan(values)]
    if len(others) and (span := np.ptp(others)) > 0:
        values[(values < others.min() - span) | (values > others.max() + span)] = np.nan
    return values
