"""The steps of Nowak and Jurie's part-based classification method, as scikit-learn estimators.

A part is a small image patch from a learned codebook. `MeanShiftCodebook` turns images into counts
of part matches, `CountTransform` normalizes or binarizes the counts, `PartSelector` keeps the most
useful parts, and `PartClassifier` classifies within a budget of parts.
"""

from fewparts.estimators.codebook import MeanShiftCodebook
from fewparts.estimators.selectors import SELECTORS, PartSelector
from fewparts.estimators.strategies import STRATEGIES, PartClassifier
from fewparts.estimators.transforms import CountTransform
from fewparts.inference.classifiers.class_tree import TRANSFORMS

__all__ = [
    "SELECTORS",
    "STRATEGIES",
    "TRANSFORMS",
    "CountTransform",
    "MeanShiftCodebook",
    "PartClassifier",
    "PartSelector",
]
