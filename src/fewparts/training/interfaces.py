"""The interfaces that the default methods and the papers' methods implement.

A `progress_weight` is the fraction of the whole job's progress, and of its time limit, that a call
accounts for. A `budget_fraction` is the factor on the preset's image and step counts.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np

from fewparts.config import TrainingConfig
from fewparts.inference.calibration import Calibration
from fewparts.inference.classifiers import Classifier
from fewparts.inference.postprocess_config import PostprocessConfig
from fewparts.inference.prefilter import PrefilterClassifier
from fewparts.inference.proposals.generator import ProposalGenerator
from fewparts.inference.rescorer import Rescorer
from fewparts.kernels.arrays import Array
from fewparts.ops.pyramid import Pyramid
from fewparts.training.augmentation import AugmentationSampler, TrainingImage
from fewparts.training.dataset_profile import DatasetProfile
from fewparts.training.presets import InferenceBudget, TrainingPreset
from fewparts.utils.progress import ProgressTracker

# Returns one crop's pyramid. A loader is hashable, and stays the same object for the same crop.
type CropLoader = Callable[[], Pyramid]


class ProposalTrainer(Protocol):
    """Trains a detector's first stage."""

    @property
    def use_color_jitter(self) -> bool:
        """Whether the method can be trained on images with altered brightness and color."""

    def fit(
        self,
        sampler: AugmentationSampler,
        validation_images: Sequence[TrainingImage],
        progress: ProgressTracker,
        progress_weight: float,
        budget_fraction: float,
    ) -> ProposalGenerator:
        """Train a new proposal generator on the images of `sampler`.

        It may select settings on `validation_images`. A later call without any reuses them.
        """


@dataclass(frozen=True, kw_only=True)
class TrainedRoiClassifier:
    """A detector's second stage, with the settings that suit it. The fields are `Pipeline`'s."""

    classifier: Classifier
    prefilter: PrefilterClassifier | None
    context_scale: float
    postprocess_config: PostprocessConfig
    calibration: Calibration
    rescorer: Rescorer | None = None


class RoiClassifierTrainer(Protocol):
    """Trains a detector's second stage, which classifies proposals, over several calls."""

    @property
    def inference_budget(self) -> InferenceBudget:
        """The budget that the proposal stage should be calibrated to."""

    def fit(
        self,
        generator: ProposalGenerator,
        sampler: AugmentationSampler,
        progress: ProgressTracker,
        progress_weight: float,
        budget_fraction: float,
    ) -> TrainedRoiClassifier:
        """Continue training on the proposals of `generator`.

        Samples of earlier calls are reused, unless the labels of `sampler` now contradict them.
        """

    def copy(self) -> Self:
        """Return a trainer that continues from this state without changing these weights."""


class CropClassifierTrainer(Protocol):
    """Trains a classifier of whole images (crops), over several calls."""

    def set_crops(
        self, crops: Sequence[CropLoader], progress: ProgressTracker, progress_weight: float
    ) -> None:
        """Replace the crops to train on, extracting features only from those that are new."""

    def fit(
        self, labels: Array, train_mask: Array, progress: ProgressTracker, progress_weight: float
    ) -> Classifier:
        """Continue training on the crops that `train_mask` selects. `labels` covers all crops."""

    def copy(self) -> Self:
        """Return a trainer that continues from this state without changing this one."""


type ProposalTrainerFactory = Callable[
    [DatasetProfile, TrainingConfig, TrainingPreset, InferenceBudget], ProposalTrainer
]
type RoiClassifierTrainerFactory = Callable[
    [DatasetProfile, TrainingConfig, TrainingPreset], RoiClassifierTrainer
]


class CropClassifierTrainerFactory(Protocol):
    """Creates a `CropClassifierTrainer`, whose codebook is learned from `crops` alone."""

    def __call__(
        self,
        crops: Sequence[CropLoader],
        config: TrainingConfig,
        preset: TrainingPreset,
        rng: np.random.Generator,
        thread_count: int,
        progress: ProgressTracker,
    ) -> CropClassifierTrainer:
        """Learn the codebook, as a stage of weight `stage_weights.CROP_CODEBOOK`."""


@dataclass(frozen=True, kw_only=True)
class ClassifierMethod:
    """One value of the `categoriser` option.

    Attributes:
        max_parts: The largest allowed value of the `parts` option.
        uses_tree_options: Whether it reads the `transform`, `selector` and `strategy` options.
        create_roi_trainer: The factory of its trainer for detection.
        create_crop_trainer: The factory of its trainer for classification.
    """

    max_parts: int
    uses_tree_options: bool
    create_roi_trainer: RoiClassifierTrainerFactory
    create_crop_trainer: CropClassifierTrainerFactory
