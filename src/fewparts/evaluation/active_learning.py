"""Select the images to label next, by their diversity and by the model's uncertainty."""

import functools
from collections.abc import Callable

import numpy as np
from PIL import Image

from fewparts.kernels.arrays import Array
from fewparts.model import Model

_THUMBNAIL_SIZE = (40, 30)  # Width and height; large enough that one car or person changes it.
_BLANK_MAX_STD = 2.0  # In gray levels.
# Candidates whose uncertainty is computed for each selected image. Each costs one detection pass.
_SHORTLIST_LENGTH = 16
# Size of the subsample that represents all images, which keeps the cost linear in their number.
_MAX_REFERENCE_IMAGES = 500
_MIN_CONFIDENCE = 0.1  # Detections below this do not add to the uncertainty.
# Added to the sum, since an image without detections may hold objects that the model cannot detect.
_BASE_UNCERTAINTY = 0.1


def compute_thumbnail(pixels: Array) -> Array:
    """Reduce a uint8 image to a 40 × 30 grayscale thumbnail, flattened to one dimension."""
    image = Image.fromarray(pixels).convert("L")
    return np.asarray(image.resize(_THUMBNAIL_SIZE, Image.Resampling.BOX)).ravel()


def has_low_variance(thumbnail: Array) -> bool:
    """Return whether a thumbnail is so uniform that its image has nothing to label."""
    return bool(thumbnail.std() <= _BLANK_MAX_STD)


def select_farthest_points(thumbnails: Array, count: int) -> list[int]:
    """Select up to `count` diverse rows by farthest-point sampling.

    It starts from the row nearest to the mean, and stops early if only duplicates remain.
    """
    points = thumbnails.astype(np.float32)
    selected_indices = [int(((points - points.mean(axis=0)) ** 2).sum(axis=1).argmin())]
    squared_distances = np.full(len(points), np.inf)  # To the nearest selected point.
    while len(selected_indices) < count:
        last_point = points[selected_indices[-1]]
        squared_distances = np.minimum(squared_distances, ((points - last_point) ** 2).sum(axis=1))
        if squared_distances.max() == 0:
            break
        selected_indices.append(int(squared_distances.argmax()))
    return selected_indices


def compute_uncertainty(model: Model, pixels: Array) -> float:
    """Return √(0.1 + Σ w · 4p(1 − p)) over the confidences p of the image's detections.

    The weight w is 1 for the most frequent class in training, and higher for rarer classes.
    """
    detections = model.detect(pixels, _MIN_CONFIDENCE, threads=1)
    example_counts = np.maximum(model.summary.example_counts, 1)
    rarity_weights = np.sqrt(example_counts.max() / example_counts)[detections.class_id]
    box_uncertainties = 4 * detections.confidence * (1 - detections.confidence)
    return float(np.sqrt(_BASE_UNCERTAINTY + rarity_weights @ box_uncertainties))


def select_informative_images(
    thumbnails: Array,
    labeled_thumbnails: Array,
    get_uncertainty: Callable[[int], float],
    count: int,
    is_preferred: Array | None = None,
) -> list[int]:
    """Select images that the model is uncertain about and that differ from the labeled ones.

    A candidate's gain is how much it would reduce the summed distance from all images to their
    nearest labeled image (greedy facility location). That favors images typical of what is still
    unlabeled, whereas the farthest image would be an outlier. Among the candidates with the highest
    gains, the one with the highest gain × uncertainty is selected.

    Args:
        thumbnails: (candidate_count, pixel_count) results of `compute_thumbnail`.
        labeled_thumbnails: The thumbnails of the images that are already labeled; may be empty.
        get_uncertainty: Maps a row of `thumbnails` to its uncertainty. It is called at most once
            per row, and only for shortlisted rows.
        count: The maximum number of images to select.
        is_preferred: A mask of rows. Others are selected only if all of these are duplicates.

    Returns:
        Rows of `thumbnails`, best first. Duplicates of labeled or selected images are left out.
    """
    get_uncertainty = functools.cache(get_uncertainty)
    references = thumbnails[:: len(thumbnails) // _MAX_REFERENCE_IMAGES + 1]
    distances = _compute_distances(thumbnails, references)

    def compute_distance_to_labeled(rows: Array) -> Array:
        return _compute_distances(rows, labeled_thumbnails).min(axis=1, initial=distances.max() + 1)

    # Distances to the nearest image that is labeled or already selected.
    candidate_distances = compute_distance_to_labeled(thumbnails)
    reference_distances = compute_distance_to_labeled(references)
    selected_indices: list[int] = []
    while len(selected_indices) < count and candidate_distances.any():
        coverage_gains = (reference_distances - distances).clip(0).sum(axis=1)
        gains = np.maximum(coverage_gains, candidate_distances) * (candidate_distances > 0)
        if is_preferred is not None and gains[is_preferred].any():
            gains *= is_preferred
        shortlist_length = min(_SHORTLIST_LENGTH, np.count_nonzero(gains))
        shortlist = np.argsort(-gains, kind="stable")[:shortlist_length].tolist()
        best_index = max(shortlist, key=lambda index: gains[index] * get_uncertainty(index))
        selected_indices.append(best_index)
        reference_distances = np.minimum(reference_distances, distances[best_index])
        candidate_distances = np.minimum(
            candidate_distances, _compute_distances(thumbnails, thumbnails[best_index])[:, 0]
        )
    return selected_indices


def _compute_distances(thumbnails: Array, other_thumbnails: Array) -> Array:
    """Return the matrix of Euclidean distances between two sets of thumbnails.

    Sums of products of bytes are exact in float64, so a duplicate's distance is exactly zero.
    """
    rows = thumbnails.astype(np.float64)
    other_rows = np.reshape(other_thumbnails, (-1, thumbnails.shape[1])).astype(np.float64)
    squared_norms = (rows * rows).sum(axis=1)
    other_squared_norms = (other_rows * other_rows).sum(axis=1)
    return np.sqrt(squared_norms[:, None] + other_squared_norms - 2 * rows @ other_rows.T)
