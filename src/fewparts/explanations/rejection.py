"""Explain why a classifier gives a crop no class."""

from typing import NamedTuple

import numpy as np

from fewparts.inference.classifiers import sample_crops_to_scratch
from fewparts.inference.classifiers.ensemble import EnsembleClassifier
from fewparts.kernels.arrays import Array
from fewparts.model import Model

_NEAREST_CLASS_COUNT = 3


class Rejection(NamedTuple):
    """Why a crop has no class.

    Attributes:
        reason: Full sentences that give the cause and a remedy.
        nearest_classes: The names of the classes with the highest logits, best first.
    """

    reason: str
    nearest_classes: list[str]


def explain_rejection(model: Model, pixels: Array) -> Rejection | None:
    """Return why `model` rejects the uint8 crop `pixels`, or None if it gives the crop a class."""
    prediction = model.answers([pixels])
    ood_detector = model.confidence_estimator.ood_detector
    classifier = model.classifier
    if prediction.class_name[0] or not (
        ood_detector and isinstance(classifier, EnsembleClassifier)
    ):
        return None
    bag_of_words = classifier.bag_of_words
    samples = sample_crops_to_scratch(bag_of_words.sampler, [pixels], bag_of_words.plane_count)
    features = bag_of_words.extract_features(samples, 1)
    # A codeword's activation is the sum of two features.
    mean_feature = ood_detector.compute_activations(features)[0].mean() / 2
    if mean_feature < ood_detector.min_mean_activation:
        reason = "It is blank: it has far less texture than any training crop."
    else:
        distance = np.sqrt(ood_detector.compute_squared_distances(features).max())
        reason = (
            f"Its texture is {np.ceil(100 * distance) / 100:.2f} times as far from the nearest "
            "class as the limit that the training crops set."
        )
    ranking = np.argsort(-prediction.logits[0])[:_NEAREST_CLASS_COUNT]
    return Rejection(
        reason=f"{reason} If it belongs to a class, add crops like it and train again.",
        nearest_classes=[model.classes[class_id] for class_id in ranking],
    )
