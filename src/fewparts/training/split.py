"""Split the training data into train and validation images, without leaking near duplicates."""

import enum
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components, reverse_cuthill_mckee

from fewparts.images.duplicates import ImageFingerprints, build_duplicate_graph, compute_similarity
from fewparts.kernels.arrays import Array
from fewparts.utils.text import make_natural_sort_key

VALIDATION_FRACTION = 0.2
MAX_VALIDATION_IMAGE_COUNT = 120  # More would cost time and hardly improve the estimate.
MAX_BLOCK_COUNT = 3
MIN_BLOCK_LENGTH = 3  # In a shorter block, every image is adjacent to a training image.
MAX_GROUP_TO_VALIDATION_RATIO = 1.5  # A larger group of near duplicates may be divided.
MAX_CLASS_VALIDATION_FRACTION = 0.6  # Of one class's examples. The rest must remain for training.
MAX_VALIDATION_SIMILARITY = 0.97  # To any training image.
# A single image leaks more than a block does, so none is added to this many labeled validation
# images, except for a class so rare that blocks usually miss it.
_SUFFICIENT_VALIDATION_IMAGE_COUNT = 8
_MAX_RARE_CLASS_IMAGE_COUNT = 5
_MAX_CANDIDATE_COUNT = 32  # Images tried for a class that validation lacks. It bounds the time.


class SplitMasks(NamedTuple):
    """Boolean masks over the images. An image in neither is a buffer between near duplicates."""

    train_mask: Array
    validation_mask: Array


class _Assignment(enum.IntEnum):
    UNASSIGNED = enum.auto()
    TRAIN = enum.auto()
    VALIDATION = enum.auto()
    BUFFER = enum.auto()


def select_contiguous_blocks(count: int, min_block_length: int = MIN_BLOCK_LENGTH) -> Array:
    """Return a mask over `count` items that selects the validation fraction in a few blocks.

    Each block has at least `min_block_length` items, if the validation size allows it.
    """
    mask = np.zeros(count, bool)
    selected_count = min(round(count * VALIDATION_FRACTION + 0.1), MAX_VALIDATION_IMAGE_COUNT)
    block_count = max(min(MAX_BLOCK_COUNT, selected_count // min_block_length), 1)
    # A block ends at this fraction of its segment of the sequence. A single block is at the end.
    end_fraction = 0.75 if block_count > 1 else 1
    for index in range(block_count):
        length = selected_count * (index + 1) // block_count - selected_count * index // block_count
        stop = round(count * (index + end_fraction) / block_count)
        mask[stop - length : stop] = True
    return mask


def split_train_validation(
    names: Sequence[object], fingerprints: ImageFingerprints, class_ids: Sequence[Array]
) -> SplitMasks:
    """Select blocks of consecutive images for validation, avoiding duplicates of training images.

    If the blocks miss a rare class, or any class of a small dataset, an image of it is added,
    unless training cannot spare one.

    Args:
        names: The name of each image, which may reveal the recording order.
        fingerprints: One row for each image.
        class_ids: For each image, the class IDs of its examples.

    Returns:
        The masks. If no image with an example qualifies, all images are in the train mask.
    """
    order, ordered_group_ids = _estimate_recording_order(names, fingerprints)
    positions = np.argsort(order)
    is_held_out = _select_held_out_groups(ordered_group_ids)[positions]
    class_counts = _count_examples(class_ids)
    for example_counts in class_counts.T:
        max_held_out_count = MAX_CLASS_VALIDATION_FRACTION * example_counts.sum()
        while example_counts[is_held_out].sum() > max_held_out_count:
            is_held_out[(example_counts * is_held_out).argmax()] = False

    validation_mask = is_held_out.copy()
    if is_held_out.any():
        similarity = compute_similarity(
            fingerprints.select_rows(is_held_out), fingerprints.select_rows(~is_held_out)
        ).max(axis=1)
        # In a nearly static video all frames are near duplicates, so use the least similar half.
        max_similarity = min(float(np.median(similarity)), MAX_VALIDATION_SIMILARITY)
        validation_mask[is_held_out] = similarity <= max_similarity
    all_train = SplitMasks(np.ones(len(names), bool), np.zeros(len(names), bool))
    masks = SplitMasks(~is_held_out, validation_mask) if validation_mask.any() else all_train
    group_ids = ordered_group_ids[positions]
    required_indices = np.argsort(class_counts.sum(axis=0), stable=True)  # The rarest first.
    if class_counts[masks.validation_mask].any(axis=1).sum() >= _SUFFICIENT_VALIDATION_IMAGE_COUNT:
        is_rare = np.count_nonzero(class_counts, axis=0) <= _MAX_RARE_CLASS_IMAGE_COUNT
        required_indices = required_indices[is_rare[required_indices]]
    # With no example in validation yet, a single example of each class suffices for training.
    for max_fraction in (MAX_CLASS_VALIDATION_FRACTION, np.nextafter(1, 0)):
        for class_index in required_indices.tolist():
            if not class_counts[masks.validation_mask, class_index].any():
                masks = _add_class_to_validation(
                    masks, class_index, class_counts, group_ids, fingerprints, max_fraction
                )
        if class_counts[masks.validation_mask].any():
            return masks
    return all_train


def _count_examples(class_ids: Sequence[Array]) -> Array:
    """Return the (image_count, class_count) example counts of the classes that occur."""
    used_ids = np.unique(np.concatenate(class_ids))
    return np.array([(image_ids[:, None] == used_ids).sum(axis=0) for image_ids in class_ids])


def _add_class_to_validation(
    masks: SplitMasks,
    class_index: int,
    class_counts: Array,
    group_ids: Array,
    fingerprints: ImageFingerprints,
    max_fraction: float,
) -> SplitMasks:
    """Move an image of one class to validation, with its near duplicates, if any qualifies.

    Args:
        masks: The current split, which is returned if no image qualifies.
        class_index: The class's column in `class_counts`.
        class_counts: The result of `_count_examples`.
        group_ids: Each image's group of near duplicates.
        fingerprints: One row for each image.
        max_fraction: The largest fraction of any class's examples that may be held out.
    """
    total_counts = class_counts.sum(axis=0)
    candidates = np.flatnonzero(class_counts[:, class_index])
    fractions = class_counts[candidates, class_index] / total_counts[class_index]
    # Buffer images go first, because they cost training nothing.
    ranking = np.lexsort((np.abs(fractions - VALIDATION_FRACTION), masks.train_mask[candidates]))
    max_group_size = max(
        MAX_GROUP_TO_VALIDATION_RATIO * VALIDATION_FRACTION * len(group_ids), MIN_BLOCK_LENGTH
    )
    for index in candidates[ranking[:_MAX_CANDIDATE_COUNT]].tolist():
        is_moved = group_ids == group_ids[index]
        if is_moved.sum() > max_group_size:
            is_moved = np.arange(len(group_ids)) == index
        train_mask = masks.train_mask & ~is_moved
        if (class_counts[~train_mask].sum(axis=0) / total_counts > max_fraction).any():
            continue
        similarity = compute_similarity(
            fingerprints.select_rows(is_moved), fingerprints.select_rows(train_mask)
        )
        if similarity.max() <= MAX_VALIDATION_SIMILARITY:
            return SplitMasks(train_mask, masks.validation_mask | is_moved)
    return masks


def _select_held_out_groups(group_ids: Array) -> Array:
    """Return a mask of blocks, aligned to `group_ids`. Both are in recording order."""
    group_sizes = np.bincount(group_ids)[group_ids]
    min_block_length = max(int(np.median(group_sizes)), MIN_BLOCK_LENGTH)
    block_mask = select_contiguous_blocks(len(group_ids), min_block_length)
    # A group goes whole to the side that has most of its images, unless it is too large for that.
    selected_counts = np.bincount(group_ids, block_mask)[group_ids]
    is_small_group = group_sizes <= MAX_GROUP_TO_VALIDATION_RATIO * block_mask.sum()
    aligned_mask = np.where(is_small_group, 2 * selected_counts >= group_sizes, block_mask)
    return aligned_mask if aligned_mask.any() else block_mask


def _estimate_recording_order(
    names: Sequence[object], fingerprints: ImageFingerprints
) -> tuple[Array, Array]:
    """Return the image indices in their likely recording order, and their duplicate group IDs.

    Exports shuffle or rename images, so the initial order is the input order or the name order,
    whichever has more similar neighbors. Each group of near duplicates is then made contiguous,
    and ordered along its chain of similar images.
    """

    def compute_neighbor_similarity(order: Array) -> float:
        appearance = fingerprints.appearance
        return float(np.vdot(appearance[order[1:]], appearance[order[:-1]]))

    input_order = np.arange(len(names))
    name_order = np.array(
        sorted(range(len(names)), key=lambda index: make_natural_sort_key(names[index])), int
    )
    initial_order = max(input_order, name_order, key=compute_neighbor_similarity)
    graph = build_duplicate_graph(fingerprints.select_rows(initial_order))

    # Roboflow names the augmented copies of an image NAME.rf.HASH. Link each to the first one.
    stems = [str(names[index]).partition(".rf.")[0] for index in initial_order]
    _, first_indices, stem_ids = np.unique(stems, return_index=True, return_inverse=True)
    copy_links = sparse.csr_matrix(
        (np.ones(len(stems), bool), (np.arange(len(stems)), first_indices[stem_ids])), graph.shape
    )
    graph = graph + copy_links + copy_links.T

    _, group_ids = connected_components(graph)  # Numbered in the order of their first images.
    chain_positions = np.argsort(reverse_cuthill_mckee(graph, symmetric_mode=True))
    grouped_order = np.lexsort((chain_positions, group_ids))
    return initial_order[grouped_order], group_ids[grouped_order]


class IncrementalSplit:
    """A train and validation split in which an image keeps its side when others are added."""

    def __init__(self) -> None:
        """Start with no images assigned."""
        self._assignments: dict[str, _Assignment] = {}

    def assign_images(
        self, names: Sequence[str], fingerprints: ImageFingerprints, class_ids: Sequence[Array]
    ) -> tuple[Array, Array, bool]:
        """Assign the images that are new, and return the split of all of `names`.

        The arguments are those of `split_train_validation`.

        Returns:
            The train mask, the validation mask, and whether the split was reset. A reset happens
            on the first call, if no training image has a label left, and if only a new split has
            labels in validation. It invalidates any model that was trained for validation on the
            earlier split.
        """
        assignments = np.array(
            [self._assignments.get(name, _Assignment.UNASSIGNED) for name in names], int
        )
        was_reset = not _get_classes(_Assignment.TRAIN, assignments, class_ids)
        if not was_reset:
            for index in np.flatnonzero(assignments == _Assignment.UNASSIGNED).tolist():
                assignments[index] = _assign_new_image(index, assignments, fingerprints, class_ids)
        if was_reset or not _get_classes(_Assignment.VALIDATION, assignments, class_ids):
            masks = split_train_validation(names, fingerprints, class_ids)
            was_reset = was_reset or bool(masks.validation_mask.any())
            if was_reset:
                self._assignments = {}
                assignments[:] = _Assignment.BUFFER
                assignments[masks.validation_mask] = _Assignment.VALIDATION
                assignments[masks.train_mask] = _Assignment.TRAIN
        self._assignments.update(zip(names, map(_Assignment, assignments.tolist()), strict=True))
        return assignments == _Assignment.TRAIN, assignments == _Assignment.VALIDATION, was_reset


def _get_classes(side: _Assignment, assignments: Array, class_ids: Sequence[Array]) -> set[int]:
    indices = np.flatnonzero(assignments == side).tolist()
    return {class_id for index in indices for class_id in class_ids[index]}


def _assign_new_image(
    index: int, assignments: Array, fingerprints: ImageFingerprints, class_ids: Sequence[Array]
) -> _Assignment:
    """Return the side for image `index`: that of its near duplicates, else by the quota."""
    similarity = compute_similarity(fingerprints.select_rows(np.array([index])), fingerprints)[0]
    duplicate_assignments = assignments[similarity > 0]
    has_train_duplicate = (duplicate_assignments == _Assignment.TRAIN).any()
    if (duplicate_assignments == _Assignment.VALIDATION).any():
        return _Assignment.BUFFER if has_train_duplicate else _Assignment.VALIDATION
    if has_train_duplicate:
        return _Assignment.TRAIN
    if not _get_classes(_Assignment.TRAIN, assignments, class_ids).issuperset(class_ids[index]):
        return _Assignment.TRAIN  # The first example of a class is needed for training.
    if not _get_classes(_Assignment.VALIDATION, assignments, class_ids).issuperset(
        class_ids[index]
    ):
        return _Assignment.VALIDATION  # The second is needed for a score.

    # A block starts once validation is almost a whole block short, and ends at the quota.
    image_count = (assignments != _Assignment.UNASSIGNED).sum() + 1
    quota = min(VALIDATION_FRACTION * image_count, MAX_VALIDATION_IMAGE_COUNT)
    deficit = quota - (assignments == _Assignment.VALIDATION).sum()
    continues_block = index > 0 and assignments[index - 1] == _Assignment.VALIDATION
    min_deficit = 0.5 if continues_block else MIN_BLOCK_LENGTH - 1
    return _Assignment.VALIDATION if deficit >= min_deficit else _Assignment.TRAIN
