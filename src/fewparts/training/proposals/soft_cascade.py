"""Training of the default proposal generator: boosted soft cascades on channel features.

Each round mines windows with the trees so far, and then adds trees. After the last round, the box
regressors are fitted and the rejection thresholds are calibrated.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fewparts.config import TrainingConfig
from fewparts.inference.proposals.cascade import TREES_PER_STAGE, Cascade
from fewparts.inference.proposals.channel_features import ChannelFeatures
from fewparts.inference.proposals.generator import ProposalGenerator
from fewparts.inference.proposals.levels import compute_image_features
from fewparts.inference.proposals.window_detector import WindowDetector
from fewparts.training.augmentation import AugmentationSampler, AugmentedImage, TrainingImage
from fewparts.training.dataset_profile import DatasetProfile
from fewparts.training.presets import InferenceBudget, TrainingPreset
from fewparts.training.proposals.boosting import (
    SCORE_SCALE,
    DecisionTree,
    compute_leaf_indices,
    grow_tree,
)
from fewparts.training.proposals.box_regression import fit_box_regressor
from fewparts.training.proposals.budget import BudgetCalibrator, split_coarse_scales
from fewparts.training.proposals.grouping import ObjectGroup, group_by_similarity, make_single_group
from fewparts.training.proposals.layout import choose_feature_layout
from fewparts.training.proposals.mining import (
    SamplingQuota,
    WindowMiner,
    WindowSamples,
    concatenate_windows,
)
from fewparts.training.proposals.thresholds import (
    prune_cascades,
    select_rejection_threshold,
)
from fewparts.utils.parallel import parallel_map
from fewparts.utils.progress import ProgressStage, ProgressTracker

_BOOSTING_QUOTA = SamplingQuota(min_positive_iou=0.62, positive_count=60, negative_count=160)
_REGRESSION_QUOTA = SamplingQuota(min_positive_iou=0.45, positive_count=150, negative_count=0)
# With more images than this in a round, the quotas shrink in proportion, which bounds the memory.
_MAX_FULL_QUOTA_IMAGE_COUNT = 120
_MIN_MINING_IMAGE_COUNT = 16  # Mined in each round even after a time limit has passed.
_NEGATIVE_WEIGHT = 3  # The total weight of all background windows. The positives weigh 1.
# The tree evaluations that each doubling of the cascade's length may add to the mean cost of a
# background window. More keeps more objects, and makes detection slower.
_TREE_COST_PER_DOUBLING = 1.5
_LENIENT_TREE_COUNT = 16  # Up to about this many trees, a cascade is too weak to reject as much.


class SoftCascadeTrainer:
    """The `ProposalTrainer` of the default method."""

    use_color_jitter = True

    def __init__(
        self,
        profile: DatasetProfile,
        config: TrainingConfig,
        preset: TrainingPreset,
        inference_budget: InferenceBudget,
    ) -> None:
        self._profile = profile
        self._config = config
        self._preset = preset
        self._inference_budget = inference_budget
        self._proposal_budget: float = inference_budget.background_proposal_count

    def fit(
        self,
        sampler: AugmentationSampler,
        validation_images: Sequence[TrainingImage],
        progress: ProgressTracker,
        progress_weight: float,
        budget_fraction: float,
    ) -> ProposalGenerator:
        """Train one cascade for each group of similar objects, on shared features."""
        groups = self._group_objects(sampler.images)
        features, layouts = choose_feature_layout(
            [group.boxes for group in groups],
            has_color=self._profile.has_color,
            is_from_crops=self._profile.is_from_crops,
        )
        miners = [
            WindowMiner(layout, group, sampler.class_weights, sampler.rng)
            for layout, group in zip(layouts, groups, strict=True)
        ]
        trees_per_round = self._preset.cascade_trees_per_round
        image_count = max(round(self._preset.mining_image_count * budget_fraction), 2)
        calibration_image_count = image_count // 2
        # One step is one image or one tree. The box regressors take one more round of mining.
        step_count = (len(trees_per_round) + 1) * image_count
        step_count += 3 * calibration_image_count + sum(trees_per_round)
        stage = progress.start_stage("Boosting", progress_weight, step_count)

        detectors = _train_detectors(features, miners, trees_per_round, sampler, image_count, stage)
        budget = self._inference_budget
        generator = ProposalGenerator(
            features=features, detectors=detectors, nms_iou_threshold=budget.nms_iou_threshold
        )
        calibrator = BudgetCalibrator.from_images(
            split_coarse_scales(generator), sampler, calibration_image_count, stage
        )
        selected_budget = calibrator.select_budget(
            budget.background_proposal_count,
            budget.proposal_count_factors,
            replace(sampler, images=validation_images),
            calibration_image_count,
            stage,
        )
        self._proposal_budget = selected_budget or self._proposal_budget
        generator = calibrator.apply_budget(self._proposal_budget)
        return prune_cascades(
            generator, budget.pruned_fraction, sampler, calibration_image_count, stage
        )

    def _group_objects(self, images: Sequence[TrainingImage]) -> list[ObjectGroup]:
        class_count = len(self._profile.classes)
        if self._config.rotation == "any":  # A box's aspect ratio then depends on the angle.
            return [make_single_group(self._profile.boxes, class_count)]
        return group_by_similarity(images, class_count, self._preset.max_detector_count)


class _CascadeBuilder:
    """The trees of one detector so far, and the positives that they were trained on."""

    def __init__(self, miner: WindowMiner, rng: np.random.Generator) -> None:
        self.miner = miner
        self._rng = rng
        self._trees: list[DecisionTree] = []
        self._rejection_thresholds: list[int] = []
        self._previous_positives: WindowSamples | None = None

    def add_trees(self, samples: WindowSamples, window_count: int, tree_count: int) -> None:
        """Boost `tree_count` trees on `samples`, which were mined from `window_count` windows."""
        # A negative's weight becomes the fraction of all scanned windows that it represents.
        samples.weights[~samples.is_positive] /= window_count
        samples.weights[samples.is_positive] /= samples.weights[samples.is_positive].sum()
        if self._previous_positives is not None:
            samples = _append_positives(samples, self._previous_positives)
        features = samples.features
        is_positive = samples.is_positive
        self._previous_positives = samples.select_rows(is_positive)

        scores = np.zeros(len(features), np.int32)
        for tree in self._trees:
            leaf_indices = compute_leaf_indices(features, tree.columns, tree.thresholds)
            scores += tree.leaf_values[leaf_indices]
        weights = np.where(is_positive, samples.weights, samples.weights * _NEGATIVE_WEIGHT)
        weights = weights.astype(np.float32)
        for _ in range(tree_count):
            tree, tree_scores = grow_tree(features, is_positive, weights, scores, self._rng)
            self._trees.append(tree)
            scores += tree_scores
            if len(self._trees) % TREES_PER_STAGE == 0:
                threshold = select_rejection_threshold(
                    scores[~is_positive],
                    samples.weights[~is_positive],
                    _compute_max_pass_rate(len(self._trees)),
                )
                self._rejection_thresholds.append(threshold)

    @property
    def has_trees(self) -> bool:
        return bool(self._trees)

    def build_cascade(self) -> Cascade:
        columns = np.array([tree.columns for tree in self._trees])
        return Cascade(
            split_features=self.miner.cells[columns].astype(np.uint8),
            split_thresholds=np.array([tree.thresholds for tree in self._trees]),
            leaf_values=np.array([tree.leaf_values for tree in self._trees]),
            rejection_thresholds=np.array(self._rejection_thresholds, np.int16),
        )

    def build_detector(self, regression_samples: WindowSamples) -> WindowDetector:
        """Return the cascade with a box regressor that is fitted to `regression_samples`."""
        layout = self.miner.layout
        weights, bias = fit_box_regressor(regression_samples, layout, self.miner.cells)
        return WindowDetector(
            cascade=self.build_cascade(),
            score_scale=SCORE_SCALE,
            regression_weights=weights,
            regression_bias=bias,
            scale_indices=layout.scale_indices,
            window_offset=layout.window_offset,
            box_scale=layout.box_scale,
        )


class _MiningResult(NamedTuple):
    builder: _CascadeBuilder
    samples: WindowSamples
    window_count: int  # All windows that were scanned.


def _train_detectors(
    features: ChannelFeatures,
    miners: Sequence[WindowMiner],
    trees_per_round: Sequence[int],
    sampler: AugmentationSampler,
    image_count: int,
    stage: ProgressStage,
) -> tuple[WindowDetector, ...]:
    """Return one detector for each miner. Each round mines `image_count` images."""
    builders = list(map(_CascadeBuilder, miners, sampler.rng.spawn(len(miners)), strict=True))

    def run_boosting_round(tree_count: int) -> None:
        def add_trees(result: _MiningResult) -> None:
            result.builder.add_trees(result.samples, result.window_count, tree_count)

        results = _mine_windows(features, builders, _BOOSTING_QUOTA, sampler, image_count, stage)
        list(parallel_map(add_trees, results, sampler.thread_count))
        stage(tree_count)

    def build_detector(result: _MiningResult) -> WindowDetector:
        return result.builder.build_detector(result.samples)

    for tree_count in trees_per_round:
        run_boosting_round(tree_count)
    results = _mine_windows(features, builders, _REGRESSION_QUOTA, sampler, image_count, stage)
    return tuple(parallel_map(build_detector, results, sampler.thread_count))


def _mine_windows(
    features: ChannelFeatures,
    builders: Sequence[_CascadeBuilder],
    quota: SamplingQuota,
    sampler: AugmentationSampler,
    image_count: int,
    stage: ProgressStage,
) -> list[_MiningResult]:
    """Sample windows for every builder, computing each image's features once."""
    quota_scale = min(_MAX_FULL_QUOTA_IMAGE_COUNT / image_count, 1)
    quota = quota._replace(
        positive_count=round(quota.positive_count * quota_scale),
        negative_count=round(quota.negative_count * quota_scale),
    )
    cascades = [builder.build_cascade() if builder.has_trees else None for builder in builders]

    def mine_image(image: AugmentedImage) -> list[tuple[WindowSamples, int]]:
        feature_maps, levels = compute_image_features(features, image.pyramid)
        return [
            builder.miner.sample_windows(image, feature_maps, levels, cascade, quota)
            for builder, cascade in zip(builders, cascades, strict=True)
        ]

    results_by_image = stage.iter_until_deadline(
        sampler.map_samples(mine_image, image_count), image_count, _MIN_MINING_IMAGE_COUNT
    )
    return [
        _MiningResult(
            builder=builder,
            samples=concatenate_windows(samples for samples, _ in results),
            window_count=sum(window_count for _, window_count in results),
        )
        for builder, results in zip(builders, zip(*results_by_image, strict=True), strict=True)
    ]


def _append_positives(samples: WindowSamples, positives: WindowSamples) -> WindowSamples:
    """Add the `positives` of earlier rounds, which unlike negatives do not go out of date.

    The old and new positives share a total weight of 1, in proportion to their numbers.
    """
    combined = concatenate_windows([samples, positives])
    new_fraction = samples.is_positive.sum() / max(combined.is_positive.sum(), 1)
    new_count = len(samples.features)
    combined.weights[:new_count][samples.is_positive] *= new_fraction
    combined.weights[new_count:] *= 1 - new_fraction
    return combined


def _compute_max_pass_rate(tree_count: int) -> float:
    """Return the fraction of all background windows that may pass the first `tree_count` trees."""
    return _TREE_COST_PER_DOUBLING / tree_count * (1 + (_LENIENT_TREE_COUNT / tree_count) ** 2)
