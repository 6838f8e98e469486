"""The training options, their allowed values and their defaults.

`fewparts.train`, `fewparts.Trainer` and the command line all take their choices and defaults from
this module, which imports nothing heavy.
"""

from dataclasses import dataclass
from typing import Literal

# These are plain aliases and not `type` statements, so that Typer and `typing.get_args` can read
# the choices.
TaskName = Literal["detect", "classify"]
EffortName = Literal["quick", "default", "thorough"]
DetectorName = Literal["default", "histogram", "intersection"]
ClassifierName = Literal["default", "tree"]
RotationName = Literal["upright", "any"]
TransformName = Literal["raw", "ranging", "proba", "bin0", "binAuto"]
SelectorName = Literal["random", "frequency", "mi", "odds", "svm", "wrapper", "cmi"]
StrategyName = Literal["tree", "random-tree", "one-vs-one", "one-vs-rest", "bayes"]

DEFAULT_EFFORT: EffortName = "default"


@dataclass(frozen=True)
class TrainingConfig:
    """The options that a model was trained with, named as the parameters of `fewparts.train`.

    Attributes:
        seed: The seed of every random draw in training.
        detector: The proposal method of a detection model.
        categoriser: The classification method.
        parts: The size of the classifier, or None for the method's default.
        rotation: Whether objects are `"upright"` or may lie at `"any"` angle.
        transform: The class tree's transform of part counts.
        selector: The class tree's feature selection method.
        strategy: The class tree's multi-class strategy.
        effort: The name of the training preset.
    """

    seed: int = 0
    detector: DetectorName = "default"
    categoriser: ClassifierName = "default"
    parts: int | None = None
    rotation: RotationName = "upright"
    transform: TransformName = "binAuto"
    selector: SelectorName = "mi"
    strategy: StrategyName = "tree"
    effort: str = DEFAULT_EFFORT


DEFAULT_CONFIG = TrainingConfig()
