"""Fuse the planes of a Z stack into one sharp image (extended depth of field).

Each region comes from the plane in which it has the most fine detail. The sharpest plane of the
whole stack is the default, so a flat specimen gives exactly that plane. Unlike a maximum
projection, this works for dark objects too, and keeps the background and noise of a single plane.
"""

from collections.abc import Callable

import numpy as np
from PIL import Image
lazy from scipy import ndimage

from fewparts.kernels.arrays import Array

BINNING = 2  # Pixels per side that are averaged before detail is measured, to suppress noise.
_DETAIL_SIGMA = 0.7  # Further smoothing, in binned pixels.
_CELL_BINS = 2  # Binned pixels per side of a cell, the unit for which a plane is chosen.
# The windows in which planes are compared, in cells. The wide ones decide for the flat interior of
# a large object, and the narrow ones separate neighbors in different planes.
_WINDOW_SIGMAS = (8.0, 4.0, 1.5)
_MIN_ENERGY_RATIO = 2.0  # Another plane needs this many times the energy, which noise rarely has.
# Energy below this fraction of the sharpest plane's mean is negligible. Without this floor, the
# halo of a blurred object would win over a noise-free background.
_ENERGY_FLOOR_FRACTION = 0.02


def average_blocks(values: Array, block_size: int) -> Array:
    """Average a (height, width) float32 array in square blocks, including partial ones."""
    return np.asarray(Image.fromarray(values).reduce(block_size))


def compute_intensities(pixels: Array) -> Array:
    """Convert gray or color pixels of any real dtype to finite float32 intensities."""
    with np.errstate(over="ignore", invalid="ignore"):
        intensities = np.atleast_3d(pixels)[..., :3].mean(axis=2, dtype=np.float32)
    # Larger values mean "no data", and their squares would overflow.
    is_valid = np.abs(intensities) < 1e15
    if not is_valid.all():
        intensities[~is_valid] = intensities[is_valid].mean() if is_valid.any() else 0
    return intensities


def compute_detail_energy(binned: Array) -> Array:
    """Return the squared Laplacian of intensities that are averaged in blocks of `BINNING`."""
    return ndimage.laplace(ndimage.gaussian_filter(binned, _DETAIL_SIGMA)) ** 2


def fuse_planes(decode_plane: Callable[[int], Array], plane_count: int) -> Array:
    """Return the sharp image of a stack, with the shape and dtype of its planes.

    Args:
        decode_plane: Maps a plane's index to its pixels. It is called again for the planes that
            contribute, so that only one plane at a time is in memory.
        plane_count: The number of planes.
    """
    if plane_count == 1:
        return decode_plane(0)
    energies = [_compute_cell_energies(decode_plane(index)) for index in range(plane_count)]
    choices = _choose_planes(np.stack(energies))
    first_index, *other_indices = np.unique(choices).tolist()
    base = decode_plane(first_index)
    if not other_indices:
        return base
    # Differences from one plane keep the values on which all planes agree exact.
    fused = np.atleast_3d(base).astype(np.result_type(base.dtype, np.float32))
    with np.errstate(over="ignore", invalid="ignore"):
        base_values = fused.copy()
        for index in other_indices:
            weights = _compute_blend_weights(choices == index, base.shape[:2])[..., None]
            differences = np.atleast_3d(decode_plane(index)) - base_values
            np.add(fused, weights * differences, out=fused, where=weights > 0)
    if base.dtype.kind != "f":
        np.rint(fused, out=fused)
    return fused.astype(base.dtype).reshape(base.shape)


def _compute_cell_energies(pixels: Array) -> Array:
    binned = average_blocks(compute_intensities(pixels), BINNING)
    return average_blocks(compute_detail_energy(binned), _CELL_BINS)


def _choose_planes(energies: Array) -> Array:
    """Return the index of each cell's plane, given (plane_count, rows, columns) detail energies."""
    mean_energies = energies.mean(axis=(1, 2))
    energy_floor = _ENERGY_FLOOR_FRACTION * mean_energies.max()
    choices = np.full(energies.shape[1:], mean_energies.argmax())
    for sigma in _WINDOW_SIGMAS:
        local_energies = ndimage.gaussian_filter(energies, (0, sigma, sigma))
        chosen_energies = np.take_along_axis(local_energies, choices[None], axis=0)[0]
        min_energies = _MIN_ENERGY_RATIO * (chosen_energies + energy_floor)
        is_improved = local_energies.max(axis=0) > min_energies
        choices[is_improved] = local_energies.argmax(axis=0)[is_improved]
    return choices


def _compute_blend_weights(is_chosen: Array, image_shape: tuple[int, ...]) -> Array:
    """Enlarge a mask of cells to per-pixel weights with soft edges, so that no seam shows."""
    weights = Image.fromarray(ndimage.uniform_filter(is_chosen.astype(np.float32), 3))
    height, width = image_shape
    return np.asarray(weights.resize((width, height), Image.Resampling.BILINEAR))
