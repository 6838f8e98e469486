"""Tell from its pixels whether a stack's pages are focal planes or time points.

A plain multi-page TIFF does not say, and ImageJ calls the pages of any simple stack "slices".
"""

from collections.abc import Callable
from enum import Enum, auto
from typing import NamedTuple

import numpy as np
lazy from scipy import ndimage

from fewparts.images.focus import (
    BINNING,
    average_blocks,
    compute_detail_energy,
    compute_intensities,
)
from fewparts.kernels.arrays import Array

_MAX_SAMPLED_PAGES = 9  # More would slow the identification of a long recording.
_TILE_BINS = 48 // BINNING  # Pages are compared in tiles of 48 pixels.
_STRUCTURE_SIGMAS = (2.0, 6.0)  # The band, in binned pixels, that moderate defocus preserves.
# A tile is defocused if its structure correlates this well with that of its sharpest page, while
# its ratio of detail to structure is below this fraction of that page's.
_MIN_DEFOCUS_CORRELATION = 0.7
_MAX_DEFOCUS_DETAIL_RATIO = 0.65
_MIN_LOSS_NOISE_RATIO = 0.4  # A smaller loss of detail, relative to the noise, can be chance.
_MIN_DEFOCUSED_FRACTION = 0.5  # Of the stack's detail; moving objects mimic defocus in a few tiles.
# In a recording, every page has at least this fraction of the most detailed page's energy, and
# consecutive pages correlate.
_MIN_STEADY_DETAIL_RATIO = 0.4
_MIN_CONSECUTIVE_CORRELATION = 0.5
# Something moved if a tile with this fraction of the mean structure energy correlates less than
# this with the same tile of another page. Slight defocus keeps the correlation higher.
_MIN_MOVED_ENERGY_RATIO = 0.5
_MAX_MOVED_CORRELATION = 0.9
_NOISE_DETAIL_GAIN = 0.193  # The detail energy of white noise with unit variance.


class StackContent(Enum):
    """What changes from page to page."""

    DEFOCUS = auto()  # Objects keep their positions, and go in and out of focus.
    MOTION = auto()  # The scene changes gradually, at a steady sharpness.
    UNKNOWN = auto()


class _PageBands(NamedTuple):
    structure: Array  # The band-pass filtered page.
    detail_energy: Array  # One value per tile, without that of the noise.
    noise_energy: float


def classify_stack_content(decode_page: Callable[[int], Array], page_count: int) -> StackContent:
    """Decode a few evenly spaced pages of a stack of at least two, and compare them."""
    sample_count = min(page_count, _MAX_SAMPLED_PAGES)
    indices = np.linspace(0, page_count - 1, sample_count).round().astype(int).tolist()
    pages = [_split_bands(decode_page(index)) for index in indices]
    if _shows_defocus(pages):
        return StackContent.DEFOCUS
    middle = (sample_count - 1) // 2
    if _shows_motion(pages, pages[middle], _split_bands(decode_page(indices[middle] + 1))):
        return StackContent.MOTION
    return StackContent.UNKNOWN


def _split_bands(pixels: Array) -> _PageBands:
    intensities = compute_intensities(pixels)
    binned = average_blocks(intensities, BINNING)
    narrow, wide = (ndimage.gaussian_filter(binned, sigma) for sigma in _STRUCTURE_SIGMAS)
    noise_energy = _NOISE_DETAIL_GAIN * _estimate_noise_variance(intensities)
    detail_energy = _average_tiles(compute_detail_energy(binned)) - noise_energy
    return _PageBands(narrow - wide, detail_energy.clip(0), noise_energy)


def _estimate_noise_variance(intensities: Array) -> float:
    """Estimate the variance from the mixed second difference, in which edges mostly cancel."""
    differences = np.diff(np.diff(intensities, axis=0)[::2], axis=1)
    # The difference has twice the noise's deviation, whose mean magnitude is √(2 / π) of that.
    return float(np.abs(differences).mean() ** 2 * np.pi / 8) if differences.size else 0.0


def _compute_tile_products(first: _PageBands, second: _PageBands) -> Array:
    return _average_tiles(first.structure * second.structure)


def _average_tiles(values: Array) -> Array:
    return average_blocks(values, _TILE_BINS).astype(np.float64).ravel()


def _shows_defocus(pages: list[_PageBands]) -> bool:
    """Return whether most detail lies in tiles that other pages show blurred but in position."""
    details = np.stack([page.detail_energy for page in pages])
    # The inner products of the structure, with shape (page_count, page_count, tile_count).
    products = np.array([[_compute_tile_products(a, b) for b in pages] for a in pages])
    energies = np.diagonal(products).T
    tiles = np.arange(details.shape[1])
    sharpest = details.argmax(axis=0)
    sharp_details = details[sharpest, tiles]
    sharp_energies = energies[sharpest, tiles]
    min_products = _MIN_DEFOCUS_CORRELATION * np.sqrt(energies * sharp_energies)
    is_aligned = products[:, sharpest, tiles] > min_products
    is_blurred = details * sharp_energies < _MAX_DEFOCUS_DETAIL_RATIO * sharp_details * energies
    noise_energy = max(page.noise_energy for page in pages)
    is_blurred &= sharp_details - details > _MIN_LOSS_NOISE_RATIO * noise_energy
    # One blurred frame does not make a recording a Z stack.
    min_page_count = 1 if len(pages) < 6 else 2
    is_defocused = (is_aligned & is_blurred).sum(axis=0) >= min_page_count
    weights = (sharp_details - _MIN_LOSS_NOISE_RATIO * noise_energy).clip(0)
    return bool(weights[is_defocused].sum() > _MIN_DEFOCUSED_FRACTION * weights.sum())


def _shows_motion(pages: list[_PageBands], page: _PageBands, next_page: _PageBands) -> bool:
    """Return whether the sampled `pages` differ, at a steady sharpness and in small steps."""
    details = [sampled.detail_energy.mean() for sampled in pages]
    energies = _compute_tile_products(page, page)
    next_energies = _compute_tile_products(next_page, next_page)
    min_product = _MIN_CONSECUTIVE_CORRELATION * np.sqrt(energies.sum() * next_energies.sum())
    return bool(
        min(details) > _MIN_STEADY_DETAIL_RATIO * max(details)
        and _compute_tile_products(page, next_page).sum() > min_product
        and any(_has_moved_tile(page, sampled) for sampled in pages)
    )


def _has_moved_tile(first: _PageBands, second: _PageBands) -> bool:
    energies = np.stack([_compute_tile_products(page, page) for page in (first, second)])
    max_products = _MAX_MOVED_CORRELATION * np.sqrt(energies.prod(axis=0))
    has_structure = energies.max(axis=0) > _MIN_MOVED_ENERGY_RATIO * energies.mean()
    return bool((has_structure & (_compute_tile_products(first, second) <= max_products)).any())
