"""Explain the ensemble of a bag-of-words classifier and a CNN."""

from collections.abc import Iterator

import numpy as np
import scipy.linalg

from fewparts.explanations.bag_of_words import BagOfWordsExplainer
from fewparts.explanations.base import Attribution, PartMatches
from fewparts.explanations.cnn import CNNExplainer
from fewparts.inference.classifiers.ensemble import EnsembleClassifier
from fewparts.kernels.arrays import Array
from fewparts.ops.pyramid import Pyramid


class EnsembleExplainer:
    """An `Explainer` whose parts are the bag of words' parts, followed by the CNN's.

    Attributions cover both members. Matches and part weights cover only the bag of words.
    """

    tree = None

    def __init__(self, classifier: EnsembleClassifier) -> None:
        self._bag_of_words = BagOfWordsExplainer(classifier.bag_of_words)
        self._cnn = CNNExplainer(classifier.cnn)
        self._cnn_weight = classifier.cnn_weight
        self.part_images = np.concatenate([self._bag_of_words.part_images, self._cnn.part_images])
        self.sampler = self._bag_of_words.sampler

    def match_parts(self, samples: Array, part_indices: Array) -> Iterator[PartMatches]:
        """Yield the matches of the bag of words' parts."""
        return self._bag_of_words.match_parts(samples, part_indices)

    def compute_part_weights(self) -> Array:
        """Return the weights of the bag of words' parts."""
        return self._bag_of_words.compute_part_weights()

    def attribute_logits(
        self, pyramid: Pyramid, roi: Array, use_geometry: bool, logit_weights: Array
    ) -> Attribution:
        """Join both members' weighted attributions. An ensemble never sees the ROI's geometry."""
        bag_weights = logit_weights * (1 - self._cnn_weight)
        bag = self._bag_of_words.attribute_logits(pyramid, roi, False, bag_weights)
        cnn = self._cnn.attribute_logits(pyramid, roi, False, logit_weights * self._cnn_weight)
        return Attribution(
            part_indices=np.arange(len(self.part_images)),
            boxes=np.vstack([bag.boxes, cnn.boxes]),
            contributions=scipy.linalg.block_diag(bag.contributions, cnn.contributions),
            tree_path=[],
        )
