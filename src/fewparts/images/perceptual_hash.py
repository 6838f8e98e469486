"""Short hashes by which a model recognizes its training images, even re-encoded or resized.

A hash is 24 random projections of a 32 × 32 thumbnail, each quantized and wrapped to one byte.
Projections preserve distances (Johnson and Lindenstrauss), so frames of a fixed camera that differ
in a few small objects stay distinct, which they do not in a hash of sign bits. Wrapping discards
all but small distances, and no image can be reconstructed from the remainder.

Model files store these hashes, so a change to their definition needs a new format version.
"""

import functools
import hashlib
from collections.abc import Sequence

import numpy as np
from PIL import Image

from fewparts.kernels.arrays import Array

HASH_BYTES = 24
_THUMBNAIL_SIZE = 32  # Pixels per side.
_STEPS_PER_GRAY_LEVEL = 4
# Re-encoding changes a thumbnail by at most the sum of these root mean squares, in gray levels.
# The second is per image pixel, and averages out over the pixels of one thumbnail cell.
_MAX_SYSTEMATIC_ERROR = 1.0
_MAX_PIXEL_ERROR = 5.0
# A copy is this much closer to its original than any other reference image is. Otherwise it may be
# another frame of the same scene.
_MAX_DISTANCE_RATIO = 0.45


@functools.cache
def _get_projection_matrix() -> Array:
    """Return fixed random signs, (HASH_BYTES, cell_count). NumPy's generators may change."""
    random_bytes = hashlib.shake_128(b"fewparts").digest(HASH_BYTES * _THUMBNAIL_SIZE**2 // 8)
    bits = np.unpackbits(np.frombuffer(random_bytes, np.uint8))
    return 2 * bits.astype(np.int64).reshape(HASH_BYTES, -1) - 1


def compute_perceptual_hash(pixels: Array) -> Array:
    """Return the uint8 (HASH_BYTES,) hash of a grayscale or RGB uint8 image."""
    size = (_THUMBNAIL_SIZE, _THUMBNAIL_SIZE)
    thumbnail = Image.fromarray(pixels).convert("L").resize(size, Image.Resampling.BILINEAR)
    projections = _get_projection_matrix() @ np.asarray(thumbnail).ravel()
    return (projections * _STEPS_PER_GRAY_LEVEL // _THUMBNAIL_SIZE).astype(np.uint8)


def stack_hashes(hashes: Sequence[Array]) -> Array:
    """Return the distinct `hashes` as rows, sorted so that they reveal no order."""
    return np.unique(np.reshape(hashes, (-1, HASH_BYTES)).astype(np.uint8), axis=0)


def matches_reference_image(pixels: Array, reference_hashes: Array) -> bool:
    """Return whether `pixels` is a copy of an image in `reference_hashes`, from `stack_hashes`."""
    if not len(reference_hashes):
        return False
    distances = _compute_distances(compute_perceptual_hash(pixels), reference_hashes)
    nearest_index = distances.argmin()
    cell_area = max(pixels.shape[0] * pixels.shape[1] / _THUMBNAIL_SIZE**2, 1)
    if distances[nearest_index] > _MAX_SYSTEMATIC_ERROR + _MAX_PIXEL_ERROR / cell_area**0.5:
        return False
    neighbor_distances = _compute_distances(reference_hashes[nearest_index], reference_hashes)
    neighbor_distances[nearest_index] = np.inf
    return bool(distances[nearest_index] <= _MAX_DISTANCE_RATIO * neighbor_distances.min())


def _compute_distances(query_hash: Array, hashes: Array) -> Array:
    """Estimate the root mean square differences between the thumbnails, in gray levels."""
    differences = (hashes - query_hash).view(np.int8).astype(np.float32)
    return np.sqrt(np.square(differences).mean(axis=1)) / _STEPS_PER_GRAY_LEVEL
