"""Explain Nowak and Jurie's class tree."""

from collections.abc import Iterator

import numpy as np

from fewparts.explanations.base import Attribution, PartMatches, correlate_grids
from fewparts.inference.classifiers import sample_rois_to_scratch
from fewparts.inference.classifiers.class_tree import ClassTreeClassifier
from fewparts.inference.classifiers.tree_nodes import list_leaf_classes
from fewparts.kernels.arrays import Array
from fewparts.ops.pyramid import Pyramid

# Limits the time per explanation, because each attributed part is matched again at every position.
_MAX_ATTRIBUTED_PARTS = 400
# All matches of a part count equally. This tiny weight on their strength only breaks ties, so that
# a report shows the strongest.
_TIE_BREAK_WEIGHT = 1e-3


class ClassTreeExplainer:
    """An `Explainer` whose parts are the tree's templates."""

    def __init__(self, classifier: ClassTreeClassifier) -> None:
        self.tree = classifier
        self.part_images = classifier.parts
        self.sampler = classifier.sampler

    def match_parts(self, samples: Array, part_indices: Array) -> Iterator[PartMatches]:
        """Yield the normalized cross-correlations above the tree's match threshold."""
        part_images = self.part_images[part_indices]
        part_norms = np.linalg.norm(part_images.astype(np.float32), axis=(1, 2))
        for grid in correlate_grids(self.sampler, samples, part_images, stride=1):
            correlations = grid.dot_products / (np.sqrt(grid.energies) * part_norms + 1e-6)
            strengths = np.maximum(correlations - self.tree.min_correlation, 0)
            yield PartMatches(grid.patches, grid.boxes, strengths)

    def compute_part_weights(self) -> Array:
        """Return the (part_count, class_count) weights, summed along each class's path."""
        part_weights = np.zeros((len(self.part_images), self.tree.class_count))
        for *_, node in self.tree.root.iter_paths():
            for branch, weights in zip(node.branches, node.compute_branch_weights(), strict=True):
                class_ids = list_leaf_classes(branch)
                part_weights[node.part_indices[:, None], class_ids] += weights[:, None]
        return part_weights

    def attribute_logits(
        self, pyramid: Pyramid, roi: Array, use_geometry: bool, logit_weights: Array
    ) -> Attribution:
        """Attribute the class with the highest weight to the parts on its path through the tree.

        A part contributes its feature value times its weight, divided equally among its matches.
        """
        samples = sample_rois_to_scratch(self.sampler, pyramid, roi)
        class_id = int(logit_weights.argmax())
        part_totals = np.zeros(len(self.part_images))
        tree_path = []
        logits = np.empty(self.tree.class_count, np.float32)
        for node, feature_values in self.tree.traverse_tree(samples, logits):
            for branch_index, branch in enumerate(node.branches):
                branch_class_ids = list_leaf_classes(branch)
                if class_id in branch_class_ids:
                    weights = node.compute_branch_weights()
                    relative_weights = weights[branch_index] - weights.mean(axis=0)
                    part_totals[node.part_indices] += relative_weights * feature_values
                    tree_path.append(branch_class_ids)
                    break
        part_count = min(max(np.count_nonzero(part_totals), 1), _MAX_ATTRIBUTED_PARTS)
        part_indices = np.argsort(-np.abs(part_totals))[:part_count]
        matches = PartMatches.concatenate(self.match_parts(samples, part_indices))
        is_match = matches.strengths > 0
        per_match = part_totals[part_indices] / np.maximum(is_match.sum(axis=0), 1)
        contributions = is_match * per_match * (1 + _TIE_BREAK_WEIGHT * matches.strengths)
        return Attribution(part_indices, matches.boxes, contributions, tree_path)
