"""Explain a bag-of-words classifier."""

from collections.abc import Iterator

import numpy as np

from fewparts.explanations.base import Attribution, PartMatches, compute_jacobian, correlate_grids
from fewparts.inference.classifiers import sample_rois_to_scratch
from fewparts.inference.classifiers.bag_of_words import BagOfWordsClassifier
from fewparts.inference.classifiers.codebook_encoder import TILE_SIZE, make_level_pattern
from fewparts.kernels.arrays import Array
from fewparts.ops.pyramid import Pyramid

_PATCH_STRIDE = 2  # The encoder matches codewords at every second sample.


class BagOfWordsExplainer:
    """An `Explainer` whose parts are the codewords, followed by their negations."""

    tree = None

    def __init__(self, classifier: BagOfWordsClassifier) -> None:
        encoder = classifier.encoder
        self._classifier = classifier
        self._encoder = encoder
        self.part_images = np.concatenate([encoder.codewords, -encoder.codewords])
        self.sampler = make_level_pattern(encoder.levels, encoder.sampling_config)

    def match_parts(self, samples: Array, part_indices: Array) -> Iterator[PartMatches]:
        """Yield the contrast-normalized codeword responses above the encoder's threshold."""
        part_images = self.part_images[part_indices]
        for grid in correlate_grids(self.sampler, samples, part_images, _PATCH_STRIDE):
            responses = grid.dot_products / np.sqrt(grid.energies + self._encoder.noise_floor)
            strengths = np.maximum(responses - self._encoder.threshold, 0)
            yield PartMatches(grid.patches, grid.boxes, strengths)

    def compute_part_weights(self) -> Array:
        """Return the (part_count, class_count) gradients of the logits, summed over the pools."""
        class_count = self._classifier.class_count
        jacobian = compute_jacobian(self._classifier.mlp)
        pool_gradients = jacobian[:class_count, : self._encoder.pooled_feature_count]
        return pool_gradients.reshape(class_count, -1, len(self.part_images)).sum(axis=1).T

    def attribute_logits(
        self, pyramid: Pyramid, roi: Array, use_geometry: bool, logit_weights: Array
    ) -> Attribution:
        """Attribute by gradient × input, so that flat areas contribute nothing.

        A pooled feature's contribution is divided among its patches by their match strengths.
        """
        classifier = self._classifier
        samples = sample_rois_to_scratch(classifier.sampler, pyramid, roi)
        features = classifier.extract_features(samples, 1, roi if use_geometry else roi[:0])[0]
        jacobian = compute_jacobian(classifier.mlp, features)[: len(logit_weights)]
        feature_contributions = logit_weights @ jacobian * features
        part_indices = np.arange(len(self.part_images))
        pooled_contributions = feature_contributions[: self._encoder.pooled_feature_count]
        pool_contributions = pooled_contributions.reshape(-1, len(part_indices))

        level_samples = sample_rois_to_scratch(self.sampler, pyramid, roi)
        level_matches = self.match_parts(level_samples, part_indices)
        boxes = []
        contributions = []
        first_pool = 0
        for matches, pool_masks in zip(level_matches, self._iter_pool_masks(), strict=True):
            level_contributions = pool_contributions[first_pool : first_pool + len(pool_masks)]
            per_unit_strength = level_contributions / (pool_masks @ matches.strengths + 1e-9)
            boxes.append(matches.boxes)
            contributions.append(matches.strengths * (pool_masks.T @ per_unit_strength))
            first_pool += len(pool_masks)
        return Attribution(part_indices, np.vstack(boxes), np.vstack(contributions), [])

    def _iter_pool_masks(self) -> Iterator[Array]:
        """Yield each level's boolean (pool_count, position_count) mask of a pool's patches."""
        for level in self._encoder.levels:
            side = TILE_SIZE * level.tiles_per_side
            tile_positions = np.indices((side, side)).reshape(2, -1).T // TILE_SIZE
            masks = [
                ((tile_positions >= (y, x)) & (tile_positions < (y + size, x + size))).all(axis=1)
                for y, x, size in level.list_pool_windows()
            ]
            yield np.array(masks)
