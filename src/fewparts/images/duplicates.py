"""Find duplicate images, and near-duplicates such as neighboring frames of one video."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from fewparts.kernels.arrays import Array
from fewparts.utils.text import format_truncated_list

_THUMBNAIL_SIZE = 64  # Pixels per side; an object 3 pixels wide in a 640-pixel image still shows.
_APPEARANCE_SIZE = 16  # Pixels per side; coarse enough that a small shift barely changes it.
_BOX_LAYOUT_SIZE = 32  # Cells per side.
# The largest change to a thumbnail, in gray levels, that re-encoding or resizing causes.
_MAX_DUPLICATE_DIFFERENCE = 3
# Images with boxes are near-duplicates if they show the same scene and the objects barely moved.
_SAME_SCENE_CORRELATION = 0.9
_SAME_LAYOUT_CORRELATION = 0.6
_SAME_IMAGE_CORRELATION = 0.98  # The stricter test of appearance alone, for images without boxes.
_MAX_EDGES_PER_IMAGE = 8  # So that a thousand duplicates do not produce a million edges.
_BATCH_SIZE = 1024  # Images that are compared with all others at once, which bounds memory use.


@dataclass(frozen=True, eq=False, kw_only=True)
class ImageFingerprints:
    """Compact descriptors of images, one row per image.

    `appearance` and `box_layout` have zero mean and unit norm (or are all zero), so the dot product
    of two rows is their correlation.

    Attributes:
        thumbnails: (image_count, 64 * 64) uint8 grayscale thumbnails.
        appearance: (image_count, 16 * 16) float32 coarser thumbnails.
        box_layout: (image_count, 32 * 32) float32 maps of where the labeled boxes are.
    """

    thumbnails: Array
    appearance: Array
    box_layout: Array

    def select_rows(self, rows: Array) -> ImageFingerprints:
        """Return the fingerprints that an index array or a mask selects."""
        return ImageFingerprints(
            thumbnails=self.thumbnails[rows],
            appearance=self.appearance[rows],
            box_layout=self.box_layout[rows],
        )


class _Edges(NamedTuple):
    sources: Array
    targets: Array


def compute_fingerprint(pixels: Array, boxes: Array | None = None) -> ImageFingerprints:
    """Return the one-row fingerprint of a grayscale or RGB uint8 image and its (n, 4) boxes."""
    image = Image.fromarray(pixels).convert("L")
    thumbnail = image.resize((_THUMBNAIL_SIZE, _THUMBNAIL_SIZE), Image.Resampling.BOX)
    appearance = np.asarray(thumbnail.reduce(_THUMBNAIL_SIZE // _APPEARANCE_SIZE), np.float32)
    relative_boxes = np.zeros((0, 4)) if boxes is None else boxes / np.tile(image.size, 2)
    x1, y1, x2, y2 = np.hsplit(relative_boxes, 4)
    box_layout = _compute_cell_coverage(y1, y2).T @ _compute_cell_coverage(x1, x2)
    return ImageFingerprints(
        thumbnails=np.asarray(thumbnail).reshape(1, -1),
        appearance=_normalize_descriptor(appearance),
        box_layout=_normalize_descriptor(box_layout),
    )


def _compute_cell_coverage(starts: Array, stops: Array) -> Array:
    """Return how much of each layout cell each of the (n, 1) intervals within [0, 1] covers.

    Each row has unit norm, so that every box has the same weight whatever its size.
    """
    cell_edges = np.linspace(0, 1, _BOX_LAYOUT_SIZE + 1)
    coverage = np.diff(cell_edges.clip(starts, stops))
    return coverage / (np.linalg.norm(coverage, axis=1, keepdims=True) + 1e-12)


def _normalize_descriptor(values: Array) -> Array:
    """Flatten `values` to one row with zero mean and unit norm."""
    centered = (values - values.mean()).reshape(1, -1).astype(np.float32)
    return centered / max(float(np.linalg.norm(centered)), 1e-6)


def concatenate_fingerprints(fingerprints: Sequence[ImageFingerprints]) -> ImageFingerprints:
    """Join the rows of one or more fingerprints."""
    return ImageFingerprints(
        thumbnails=np.concatenate([fingerprint.thumbnails for fingerprint in fingerprints]),
        appearance=np.concatenate([fingerprint.appearance for fingerprint in fingerprints]),
        box_layout=np.concatenate([fingerprint.box_layout for fingerprint in fingerprints]),
    )


def compute_similarity(queries: ImageFingerprints, candidates: ImageFingerprints) -> Array:
    """Return the (query_count, candidate_count) similarities between two sets of images.

    A similarity is 1 for identical images, and 0 unless they are near-duplicates. Flipped images
    count as duplicates, because dataset exports add them as augmentation.
    """
    variants = (queries, _flip_fingerprints(queries, axis=1), _flip_fingerprints(queries, axis=2))
    return np.max(
        [_compute_aligned_similarity(variant, candidates) for variant in variants], axis=0
    )


def _flip_fingerprints(fingerprints: ImageFingerprints, axis: int) -> ImageFingerprints:
    """Flip the descriptors, but not the thumbnails, vertically (axis 1) or horizontally (2)."""

    def flip_rows(rows: Array) -> Array:
        size = math.isqrt(rows.shape[1])
        return np.flip(rows.reshape(-1, size, size), axis).reshape(rows.shape)

    return replace(
        fingerprints,
        appearance=flip_rows(fingerprints.appearance),
        box_layout=flip_rows(fingerprints.box_layout),
    )


def _compute_aligned_similarity(queries: ImageFingerprints, candidates: ImageFingerprints) -> Array:
    appearance_correlation = queries.appearance @ candidates.appearance.T
    layout_correlation = queries.box_layout @ candidates.box_layout.T
    has_boxes = np.logical_or.outer(
        queries.box_layout.any(axis=1), candidates.box_layout.any(axis=1)
    )
    is_near_duplicate = np.where(
        has_boxes,
        (appearance_correlation > _SAME_SCENE_CORRELATION)
        & (layout_correlation > _SAME_LAYOUT_CORRELATION),
        appearance_correlation > _SAME_IMAGE_CORRELATION,
    )
    mean_correlation = (appearance_correlation + layout_correlation) / 2
    return np.where(has_boxes, mean_correlation, appearance_correlation) * is_near_duplicate


def _select_strongest_edges(similarities: Array, batch_start: int) -> _Edges:
    """Link each image of a batch to the other images with the highest positive similarities.

    Row `r` of `similarities` belongs to image `batch_start + r`. Its self-similarity is zeroed.
    """
    rows = np.arange(len(similarities))
    similarities[rows, batch_start + rows] = 0
    top_columns = np.argsort(-similarities, axis=1, kind="stable")[:, :_MAX_EDGES_PER_IMAGE]
    rows, ranks = np.nonzero(np.take_along_axis(similarities, top_columns, axis=1) > 0)
    return _Edges(sources=batch_start + rows, targets=top_columns[rows, ranks])


def _build_undirected_graph(edge_batches: Sequence[_Edges], image_count: int) -> sparse.csr_matrix:
    sources = np.concatenate([edges.sources for edges in edge_batches])
    targets = np.concatenate([edges.targets for edges in edge_batches])
    graph = sparse.csr_matrix(
        (np.ones(len(sources), bool), (sources, targets)), (image_count, image_count)
    )
    return graph + graph.T


def build_duplicate_graph(fingerprints: ImageFingerprints) -> sparse.csr_matrix:
    """Return a symmetric adjacency matrix that links each image to its closest near-duplicates."""
    image_count = len(fingerprints.appearance)
    edge_batches = []
    for batch_start in range(0, image_count, _BATCH_SIZE):
        rows = np.arange(batch_start, min(batch_start + _BATCH_SIZE, image_count))
        similarities = compute_similarity(fingerprints.select_rows(rows), fingerprints)
        edge_batches.append(_select_strongest_edges(similarities, batch_start))
    return _build_undirected_graph(edge_batches, image_count)


def describe_duplicates(fingerprints: ImageFingerprints, names: Sequence[object]) -> list[str]:
    """Return one warning that lists the duplicates among the images, or none if there are none.

    A duplicate differs from its original only by re-encoding or resizing.
    """
    appearance = fingerprints.appearance
    thumbnails = fingerprints.thumbnails
    edge_batches = []
    for batch_start in range(0, len(names), _BATCH_SIZE):
        correlation = appearance[batch_start : batch_start + _BATCH_SIZE] @ appearance.T
        sources, targets = _select_strongest_edges(
            correlation * (correlation > _SAME_IMAGE_CORRELATION), batch_start
        )
        differences = thumbnails[sources].astype(np.int16) - thumbnails[targets]
        is_duplicate = np.abs(differences).max(axis=1) <= _MAX_DUPLICATE_DIFFERENCE
        edge_batches.append(_Edges(sources[is_duplicate], targets[is_duplicate]))
    _, group_ids = connected_components(_build_undirected_graph(edge_batches, len(names)))
    _, first_indices = np.unique(group_ids, return_index=True)
    pairs = [
        f"{names[index]} = {names[original_index]}"
        for index, original_index in enumerate(first_indices[group_ids])
        if original_index != index
    ]
    if not pairs:
        return []
    return [
        "images that are copies of another, and so add nothing to training or validation: "
        f"{len(pairs)} ({format_truncated_list(pairs)})"
    ]
