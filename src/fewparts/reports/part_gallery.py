"""The sections of the explanation report about the classifier's parts and its class tree.

A part is a pattern that the classifier responds to: a filter of the CNN, a codeword of the bag of
words, or a template of the class tree.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fewparts.datasets.types import ClassificationDataset, DetectionDataset
from fewparts.explanations.parts import (
    compute_class_preferences,
    find_best_patches,
    select_strongest_parts,
)
from fewparts.explanations.registry import create_explainer
from fewparts.inference.classifiers import (
    RoiSampler,
    extract_full_image_samples,
    extract_roi_samples,
)
from fewparts.inference.classifiers.class_tree import ClassTreeClassifier
from fewparts.inference.classifiers.tree_nodes import TreeNode, list_leaf_classes
from fewparts.kernels.arrays import Array
from fewparts.model import Model
from fewparts.ops.pyramid import build_pyramid
from fewparts.ops.sampling import boxes_to_rois
from fewparts.reports.image_encoding import encode_patch
from fewparts.reports.model_summary import list_classifier_classes

# The search for each part's best patches covers at most this much data, to bound its time.
_MAX_SEARCHED_ROIS = 240
_MAX_SEARCHED_IMAGES = 40
_PATCHES_PER_PART = 4
_PARTS_PER_NODE = 8
# Up to two more classes are named for a part, if it supports them this much relative to its first.
_MIN_SECONDARY_PREFERENCE_RATIO = 0.5


@dataclass(frozen=True, kw_only=True)
class _PartCard:
    image_uri: str
    patch_uris: list[str]  # The training patches that match the part best.
    secondary_classes: list[str]


@dataclass(frozen=True, kw_only=True)
class _NodePartCard:
    image_uri: str
    condition: str  # The count threshold, or the transform's name if it has no threshold.
    favored_branch: str


@dataclass(frozen=True, kw_only=True)
class _TreeNodeCard:
    branch_names: list[str]
    part_count: int
    strongest_parts: list[_NodePartCard]
    children: list[_TreeNodeCard]


@dataclass(frozen=True, kw_only=True)
class PartGallery:
    """The most class-specific parts of a classifier.

    Attributes:
        cards_by_class: The parts, grouped by the class that each supports most.
        shown_count: The number of parts in the gallery.
        used_count: The number of parts that influence any class.
        has_patches: Whether the cards include training patches.
        tree_root: The class tree, if the classifier is one.
    """

    cards_by_class: list[tuple[str, list[_PartCard]]]
    shown_count: int
    used_count: int
    has_patches: bool
    tree_root: _TreeNodeCard | None


def build_part_gallery(
    model: Model, dataset: DetectionDataset | ClassificationDataset | None
) -> PartGallery:
    """Select the classifier's strongest parts, and find their best patches in `dataset`."""
    explainer = create_explainer(model.classifier)
    class_names = list_classifier_classes(model)
    part_images = explainer.part_images
    preferences = compute_class_preferences(explainer)
    part_indices = select_strongest_parts(preferences)
    best_patches: Any = [[] for _ in part_indices]
    has_patches = False
    if dataset and len(part_indices):
        samples = _sample_training_rois(model, explainer.sampler, dataset)
        has_patches = len(samples) > 0
        if has_patches:
            best_patches = find_best_patches(explainer, samples, part_indices, _PATCHES_PER_PART)
    cards_by_class_id: dict[int, list[_PartCard]] = {}
    for part_index, patches in zip(part_indices, best_patches, strict=True):
        part_preferences = preferences[part_index]
        primary_id, *other_ids = np.argsort(-part_preferences)
        min_preference = _MIN_SECONDARY_PREFERENCE_RATIO * part_preferences[primary_id]
        cards_by_class_id.setdefault(primary_id, []).append(
            _PartCard(
                image_uri=encode_patch(part_images[part_index]),
                patch_uris=[encode_patch(patch) for patch in patches],
                secondary_classes=[
                    class_names[class_id]
                    for class_id in other_ids[:2]
                    if part_preferences[class_id] > min_preference
                ],
            )
        )
    tree = explainer.tree
    return PartGallery(
        cards_by_class=[
            (class_names[class_id], cards) for class_id, cards in cards_by_class_id.items()
        ],
        shown_count=len(part_indices),
        used_count=int(preferences.any(axis=1).sum()),
        has_patches=has_patches,
        tree_root=_build_node_card(tree, tree.root, class_names) if tree else None,
    )


def _subsample_evenly(items: Any, max_count: int) -> Any:
    """Return at most `max_count` evenly spaced elements of a sequence or rows of an array."""
    return items[:: len(items) // max_count + 1]


def _sample_training_rois(
    model: Model, sampler: RoiSampler, dataset: DetectionDataset | ClassificationDataset
) -> Array:
    """Resample some of the dataset's crops or labeled boxes to (n, sampler.row_size) uint8 rows."""
    if isinstance(dataset, ClassificationDataset):
        crops = _subsample_evenly(dataset.images, _MAX_SEARCHED_ROIS)
        return extract_full_image_samples(
            sampler, (build_pyramid(model.read_image(crop), 3) for crop in crops)
        )
    frames = _subsample_evenly(
        [image for image in dataset.get_resolved_images() if len(image.boxes)], _MAX_SEARCHED_IMAGES
    )
    samples = [np.empty((0, sampler.row_size), np.uint8)]
    for annotated_image in frames:
        boxes = _subsample_evenly(annotated_image.boxes, _MAX_SEARCHED_ROIS // len(frames))
        pyramid = build_pyramid(model.read_image(annotated_image.image), 3)
        samples.append(
            extract_roi_samples(sampler, pyramid, boxes_to_rois(boxes, model.context_scale))
        )
    return np.vstack(samples)


def _build_node_card(
    tree: ClassTreeClassifier, node: TreeNode, class_names: Sequence[str]
) -> _TreeNodeCard:
    """Describe `node` and its descendants by the parts whose weights differ most by branch."""
    branch_weights = node.compute_branch_weights()
    branch_names = [
        " + ".join(class_names[class_id] for class_id in list_leaf_classes(branch))
        for branch in node.branches
    ]
    is_binarized = tree.transform in ("bin0", "binAuto")
    part_cards = []
    for column in np.argsort(-np.ptp(branch_weights, axis=0), kind="stable")[:_PARTS_PER_NODE]:
        part_index = node.part_indices[column]
        part_cards.append(
            _NodePartCard(
                image_uri=encode_patch(tree.parts[part_index]),
                condition=f"> {tree.count_offsets[part_index]:.0f}"
                if is_binarized
                else tree.transform,
                favored_branch=branch_names[branch_weights[:, column].argmax()],
            )
        )
    return _TreeNodeCard(
        branch_names=branch_names,
        part_count=len(node.part_indices),
        strongest_parts=part_cards,
        children=[_build_node_card(tree, child, class_names) for child in node.children],
    )
