"""Select the explainer that fits a classifier's type."""

from collections.abc import Callable
from typing import Any

from fewparts.explanations.bag_of_words import BagOfWordsExplainer
from fewparts.explanations.base import Explainer
from fewparts.explanations.class_tree import ClassTreeExplainer
from fewparts.explanations.cnn import CNNExplainer
from fewparts.explanations.ensemble import EnsembleExplainer
from fewparts.inference.classifiers import Classifier
from fewparts.inference.classifiers.bag_of_words import BagOfWordsClassifier
from fewparts.inference.classifiers.class_tree import ClassTreeClassifier
from fewparts.inference.classifiers.cnn import QuantizedCNN
from fewparts.inference.classifiers.ensemble import EnsembleClassifier

_EXPLAINER_TYPES: dict[type, Callable[[Any], Explainer]] = {
    QuantizedCNN: CNNExplainer,
    EnsembleClassifier: EnsembleExplainer,
    BagOfWordsClassifier: BagOfWordsExplainer,
    ClassTreeClassifier: ClassTreeExplainer,
}


def create_explainer(classifier: Classifier) -> Explainer:
    """Return the explainer for `classifier`."""
    for classifier_type, explainer_type in _EXPLAINER_TYPES.items():
        if isinstance(classifier, classifier_type):
            return explainer_type(classifier)
    raise TypeError(f"there is no explainer for {type(classifier).__name__}")
