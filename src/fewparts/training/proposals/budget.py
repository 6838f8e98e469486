"""The proposal budget: how many proposals the cascades may make on an image's background.

A larger budget finds more objects, and detection takes longer. Where the two balance depends on the
dataset, so the recall on the validation images decides.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fewparts.inference.proposals.cascade import NO_REJECTION_THRESHOLD
from fewparts.inference.proposals.generator import ProposalGenerator
from fewparts.kernels.arrays import Array
from fewparts.ops.boxes import find_max_iou
from fewparts.ops.pyramid import Pyramid
from fewparts.training.augmentation import AugmentationSampler, AugmentedImage
from fewparts.training.proposals.boosting import SCORE_SCALE
from fewparts.training.proposals.thresholds import (
    MIN_CALIBRATION_IMAGE_COUNT,
    replace_thresholds,
    select_rejection_threshold,
)
from fewparts.training.validation_recall import select_by_recall
from fewparts.utils.progress import ProgressStage

_FINE_SCALE_COUNT = 4  # Two octaves, which hold about 94 % of a detector's windows.
_MAX_BACKGROUND_IOU = 0.3
_MIN_RECALL_GAIN_PER_DOUBLING = 0.025


def split_coarse_scales(generator: ProposalGenerator) -> ProposalGenerator:
    """Move each detector's coarse scales to a copy of it that rejects no window.

    Under a shared threshold, the many fine windows take the whole budget. The copy gets its own
    share, so it proposes large objects even at angles that the trees have not learned.
    """
    detectors = []
    for detector in generator.detectors:
        scale_indices = detector.scale_indices
        detectors.append(replace(detector, scale_indices=scale_indices[:_FINE_SCALE_COUNT]))
        if coarse_indices := scale_indices[_FINE_SCALE_COUNT:]:
            thresholds = np.full_like(detector.cascade.rejection_thresholds, NO_REJECTION_THRESHOLD)
            coarse_detector = replace(detector, scale_indices=coarse_indices)
            detectors.append(replace_thresholds(coarse_detector, thresholds))
    return replace(generator, detectors=tuple(detectors))


@dataclass(frozen=True)
class BudgetCalibrator:
    """Converts a budget to the last threshold of each cascade.

    Attributes:
        generator: The generator, before any budget is applied.
        background_scores: For each detector, the integer scores of its background proposals.
        image_count: The number of images that those are from.
    """

    generator: ProposalGenerator
    background_scores: Sequence[Array]
    image_count: int

    @classmethod
    def from_images(
        cls,
        generator: ProposalGenerator,
        sampler: AugmentationSampler,
        image_count: int,
        stage: ProgressStage,
    ) -> Self:
        """Scan `image_count` images of `sampler`, advancing `stage` by one step for each."""

        def find_background_proposals(image: AugmentedImage) -> Array:
            proposals = generator.generate_proposals(image.pyramid)
            ious, _ = find_max_iou(proposals["xyxy"], image.boxes)
            is_ignored = image.overlaps_ignore_region(proposals["xyxy"])
            return proposals[(ious < _MAX_BACKGROUND_IOU) & ~is_ignored]

        results = sampler.map_samples(find_background_proposals, image_count)
        batches = list(stage.iter_until_deadline(results, image_count, MIN_CALIBRATION_IMAGE_COUNT))
        background = np.concatenate(batches)
        scores = [
            _get_integer_scores(background[background["detector_index"] == index])
            for index in range(len(generator.detectors))
        ]
        return cls(generator, scores, len(batches))

    def compute_thresholds(self, budget: float) -> Array:
        """Return each detector's last threshold. `budget` is the mean for a single detector."""
        # The total over all detectors grows with the square root of their number.
        max_count = budget * self.image_count / len(self.background_scores) ** 0.5
        return np.array(
            [
                select_rejection_threshold(scores, np.ones(len(scores)), max_count)
                for scores in self.background_scores
            ]
        )

    def apply_budget(self, budget: float) -> ProposalGenerator:
        """Return the generator with each cascade's last threshold raised to meet `budget`."""
        detectors = []
        for detector, threshold in zip(
            self.generator.detectors, self.compute_thresholds(budget), strict=True
        ):
            thresholds = detector.cascade.rejection_thresholds.copy()
            thresholds[-1] = max(thresholds[-1], threshold)
            detectors.append(replace_thresholds(detector, thresholds))
        return replace(self.generator, detectors=tuple(detectors))

    def select_budget(
        self,
        default_budget: float,
        factors: Sequence[float],
        validation_sampler: AugmentationSampler,
        image_count: int,
        stage: ProgressStage,
    ) -> float | None:
        """Return `default_budget` times the one of `factors` that `select_by_recall` selects."""
        budgets = [default_budget * factor for factor in factors]
        thresholds_by_budget = [self.compute_thresholds(budget) for budget in budgets]

        def find_boxes(pyramid: Pyramid) -> list[Array]:
            proposals = self.generator.generate_proposals(pyramid)
            scores = _get_integer_scores(proposals)
            return [
                proposals["xyxy"][scores > thresholds[proposals["detector_index"]]]
                for thresholds in thresholds_by_budget
            ]

        penalties = _MIN_RECALL_GAIN_PER_DOUBLING * np.log2(factors)
        index = select_by_recall(find_boxes, penalties, validation_sampler, image_count, stage)
        return None if index is None else budgets[index]


def _get_integer_scores(proposals: Array) -> Array:
    return np.rint(proposals["score"] / SCORE_SCALE)
