"""The training methods that the `detector` and `categoriser` options name.

This is the only training module that imports `fewparts.papers`. The imports are lazy, and each
entry is a function, so that a method is loaded only when it is selected.
"""

from collections.abc import Callable

from fewparts.config import ClassifierName, DetectorName
from fewparts.training.classifiers.box_head import BoxHeadTrainer
from fewparts.training.classifiers.crops import create_ensemble_trainer
from fewparts.training.interfaces import ClassifierMethod, ProposalTrainerFactory
from fewparts.training.proposals.soft_cascade import SoftCascadeTrainer
lazy from fewparts.papers.class_tree import CLASS_TREE_METHOD
lazy from fewparts.papers.histogram_trainers import HistogramTrainer, IntersectionTrainer

_DEFAULT_CLASSIFIER_METHOD = ClassifierMethod(
    max_parts=512,
    uses_tree_options=False,
    create_roi_trainer=BoxHeadTrainer,
    create_crop_trainer=create_ensemble_trainer,
)

_PROPOSAL_METHODS: dict[DetectorName, Callable[[], ProposalTrainerFactory]] = {
    "default": lambda: SoftCascadeTrainer,
    "histogram": lambda: HistogramTrainer,
    "intersection": lambda: IntersectionTrainer,
}
_CLASSIFIER_METHODS: dict[ClassifierName, Callable[[], ClassifierMethod]] = {
    "default": lambda: _DEFAULT_CLASSIFIER_METHOD,
    "tree": lambda: CLASS_TREE_METHOD,
}


def get_proposal_trainer_factory(name: DetectorName) -> ProposalTrainerFactory:
    """Return the factory for the `detector` option `name`, importing it if necessary."""
    return _PROPOSAL_METHODS[name]()


def get_classifier_method(name: ClassifierName) -> ClassifierMethod:
    """Return the method for the `categoriser` option `name`, importing it if necessary."""
    return _CLASSIFIER_METHODS[name]()
