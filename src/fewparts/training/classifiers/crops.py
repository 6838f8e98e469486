"""Training of the default crop classifier: an ensemble of a bag-of-words MLP and a CNN."""

import copy
from collections.abc import Sequence
from typing import Self

import numpy as np

from fewparts.config import TrainingConfig
from fewparts.inference.classifiers import extract_full_image_samples, extract_roi_samples
from fewparts.inference.classifiers.bag_of_words import BagOfWordsClassifier
from fewparts.inference.classifiers.cnn import QuantizedCNN
from fewparts.inference.classifiers.codebook_encoder import (
    AUXILIARY_FEATURE_COUNT,
    CodebookEncoder,
    PoolingLevel,
    make_level_pattern,
)
from fewparts.inference.classifiers.ensemble import EnsembleClassifier
from fewparts.inference.classifiers.roi_align import NormalizedRoiSampler, mask_geometry_features
from fewparts.kernels.arrays import Array
from fewparts.training import stage_weights
from fewparts.training.augmentation import MAX_ROTATION_RADIANS
from fewparts.training.classifiers.codebook import learn_encoder
from fewparts.training.classifiers.conditional_augmentation import sample_conditional_augmentations
from fewparts.training.classifiers.crop_features import (
    extract_bag_features,
    is_roi_flipped,
    sample_jittered_rois,
)
from fewparts.training.interfaces import CropLoader
from fewparts.training.nn.architecture import (
    MAIN_CNN_GRID_SIZE,
    Architecture,
    make_deep_architecture,
    make_main_architecture,
)
from fewparts.training.nn.cnn import MIN_STEP_COUNT, TrainableCNN
from fewparts.training.nn.mlp import TrainableMLP
from fewparts.training.presets import TrainingPreset
from fewparts.training.samples import SampleBatch
from fewparts.utils.parallel import parallel_map
from fewparts.utils.progress import ProgressTracker

_DEFAULT_PARTS = 64
# Each pool is (size, stride) in tiles. Overlapping pools capture shape, and the pool over a whole
# level captures texture.
_POOLING_LEVELS = (
    PoolingLevel(tiles_per_side=8, pools=((4, 2), (8, 1))),
    PoolingLevel(tiles_per_side=4, pools=((2, 1), (4, 1))),
    PoolingLevel(tiles_per_side=2, pools=((1, 1), (2, 1))),
)
# Each thumbnail is (plane, size).
_GRAY_THUMBNAILS = ((0, 8),)
_COLOR_THUMBNAILS = (*_GRAY_THUMBNAILS, (1, 4), (2, 4))
_MAX_CODEBOOK_CROP_COUNT = 2000
_MAX_SAMPLE_COUNT_MULTIPLIER = 2  # Bounds the memory of a preset with a large budget.
_MAX_COPIES_PER_CROP = 200
_MAX_COPIES_PER_CROP_WITH_DEADLINE = 40
_MLP_HIDDEN_SIZE = 48  # Of each of the three heads.
_CNN_MAX_MIXUP_FRACTION = 0.4
# A crop has no context, so it needs fewer samples than a detector's ROI.
_DEEP_CNN_GRID_SIZE = 40
_CNN_LOGIT_WEIGHT = 0.55  # The CNN's weight in the ensemble. The MLP has the rest.
_LABEL_SMOOTHING = 0.2  # Keeps the networks learning after they fit the training crops.


class EnsembleTrainer:
    """The `CropClassifierTrainer` of the default method.

    It keeps the codebook, each crop's augmented samples and the float networks between calls.
    """

    def __init__(
        self,
        crops: Sequence[CropLoader],
        parts: int | None,
        max_rotation_radians: float,
        rng: np.random.Generator,
        thread_count: int,
        preset: TrainingPreset,
    ) -> None:
        """Learn a codebook of `parts` codewords from `crops`. `parts` also scales the CNN."""
        self._parts = parts or _DEFAULT_PARTS
        self._max_rotation_radians = max_rotation_radians
        self._rng = rng
        self._thread_count = thread_count
        self._preset = preset
        codebook_indices = rng.permutation(len(crops))[:_MAX_CODEBOOK_CROP_COUNT]
        codebook_samples = extract_full_image_samples(
            make_level_pattern(_POOLING_LEVELS), (crops[index]() for index in codebook_indices)
        )
        has_color = crops[0]().plane_count == 3
        self._encoder = learn_encoder(
            codebook_samples,
            codeword_count=self._parts,
            patch_count=preset.codebook_patch_count,
            levels=_POOLING_LEVELS,
            thumbnails=_COLOR_THUMBNAILS if has_color else _GRAY_THUMBNAILS,
            rng=rng,
        )
        self._is_cnn_deep = preset.deep_crop_cnn and self._parts >= _DEFAULT_PARTS
        self._roi_sampler = NormalizedRoiSampler(
            grid_size=_DEEP_CNN_GRID_SIZE if self._is_cnn_deep else MAIN_CNN_GRID_SIZE,
            has_color=has_color,
            size_range=(1.0, 1.0),
        )
        self._crops: Sequence[CropLoader] = ()
        self._features_by_crop: dict[CropLoader, Array] = {}
        self._mlp: TrainableMLP | None = None
        self._cnn: TrainableCNN | None = None

    def copy(self) -> Self:
        """Return a trainer with its own networks, which shares the codebook and the samples."""
        clone = copy.copy(self)
        clone._mlp = copy.deepcopy(self._mlp)
        clone._cnn = copy.deepcopy(self._cnn)
        return clone

    def set_crops(
        self, crops: Sequence[CropLoader], progress: ProgressTracker, progress_weight: float
    ) -> None:
        """Replace the crops to train on, and extract augmented samples from the new ones."""
        multiplier = min(self._preset.crop_budget_multiplier, _MAX_SAMPLE_COUNT_MULTIPLIER)
        sample_count = self._preset.crop_sample_count * multiplier
        max_copy_count = (
            _MAX_COPIES_PER_CROP_WITH_DEADLINE if progress.has_deadline else _MAX_COPIES_PER_CROP
        )
        copy_count = int(np.clip(sample_count / len(crops), 1, max_copy_count))
        self._features_by_crop = {
            crop: self._features_by_crop[crop][:copy_count]
            for crop in crops
            if crop in self._features_by_crop
        }
        new_crops = [crop for crop in crops if crop not in self._features_by_crop]
        stage = progress.start_stage("Extracting features", progress_weight, len(new_crops))
        jobs = zip(new_crops, self._rng.spawn(len(new_crops)), strict=True)
        results = parallel_map(
            lambda job: self._extract_features(*job, copy_count), jobs, self._thread_count
        )
        for crop, features in zip(new_crops, results, strict=True):
            self._features_by_crop[crop] = features
            stage()
        self._crops = crops

    def _extract_features(
        self, load_crop: CropLoader, rng: np.random.Generator, copy_count: int
    ) -> Array:
        """Return one row for each augmented copy: the MLP's inputs, followed by the CNN's."""
        crop = load_crop()
        rois = sample_jittered_rois(crop, copy_count, self._max_rotation_radians, rng)
        mlp_inputs = extract_bag_features(self._encoder, crop, rois)
        is_flipped = is_roi_flipped(rois)
        augmentations = sample_conditional_augmentations(
            copy_count, rng, is_strong=self._preset.strong_augmentation
        )
        augmentations.transform_rois(rois)
        cnn_inputs = extract_roi_samples(self._roi_sampler, crop, rois)
        for row in cnn_inputs:
            mask_geometry_features(row)
        augmentations.augment_colors_and_set_flags(self._roi_sampler, cnn_inputs, is_flipped)
        return np.hstack([mlp_inputs, cnn_inputs])

    def fit(
        self, labels: Array, train_mask: Array, progress: ProgressTracker, progress_weight: float
    ) -> EnsembleClassifier:
        """Continue training both networks on the crops that `train_mask` selects."""
        samples = self._build_samples(labels, train_mask)
        mlp_weight = progress_weight * stage_weights.ENSEMBLE_MLP_FRACTION
        bag_of_words = self._fit_bag_of_words(samples, progress, mlp_weight)
        cnn = self._fit_cnn(
            samples, progress, progress_weight * stage_weights.ENSEMBLE_CNN_FRACTION
        )
        return EnsembleClassifier(bag_of_words=bag_of_words, cnn=cnn, cnn_weight=_CNN_LOGIT_WEIGHT)

    def _build_samples(self, labels: Array, train_mask: Array) -> SampleBatch:
        """Return the selected crops' samples, weighted so that all classes are equally likely."""
        crop_indices = np.flatnonzero(train_mask)
        features = [self._features_by_crop[self._crops[index]] for index in crop_indices.tolist()]
        source_indices = crop_indices.repeat([len(rows) for rows in features])
        class_ids = labels[source_indices]
        class_count = int(labels.max()) + 1
        targets = np.eye(class_count) * (1 - _LABEL_SMOOTHING) + _LABEL_SMOOTHING / class_count
        no_boxes = np.empty((len(source_indices), 0), np.float32)
        return SampleBatch(
            features=np.vstack(features),
            class_targets=targets.astype(np.float32)[class_ids],
            box_targets=no_boxes,
            weights=1 / np.bincount(class_ids)[class_ids],
            source_keys=source_indices,
            source_boxes=no_boxes,
        )

    def _fit_bag_of_words(
        self, samples: SampleBatch, progress: ProgressTracker, progress_weight: float
    ) -> BagOfWordsClassifier:
        encoder = self._encoder
        if self._mlp is None:
            head_masks = _build_head_masks(encoder)
            self._mlp = TrainableMLP(
                samples, encoder.chroma_mask, head_masks, _MLP_HIDDEN_SIZE, self._rng
            )
        step_count = round(self._preset.crop_mlp_step_count * self._preset.crop_budget_multiplier)
        stage = progress.start_stage("Training the MLP", progress_weight, step_count)
        self._mlp.fit(samples, stage, self._rng)
        class_count = samples.class_targets.shape[1]
        return BagOfWordsClassifier(encoder, self._mlp.quantize_weights(), class_count)

    def _make_cnn_architecture(self, class_count: int) -> Architecture:
        first_column = self._encoder.feature_count
        if self._is_cnn_deep:
            return make_deep_architecture(
                self._roi_sampler, class_count=class_count, first_feature_column=first_column
            )
        return make_main_architecture(
            self._roi_sampler,
            parts_ratio=self._parts / _DEFAULT_PARTS,
            width_multiplier=self._preset.cnn_width_multiplier,
            class_count=class_count,
            first_feature_column=first_column,
        )

    def _fit_cnn(
        self, samples: SampleBatch, progress: ProgressTracker, progress_weight: float
    ) -> QuantizedCNN:
        preset = self._preset
        if self._cnn is None:
            architecture = self._make_cnn_architecture(samples.class_targets.shape[1])
            self._cnn = TrainableCNN(architecture, preset.micro_batch_count, self._rng)
        step_count = round(preset.crop_cnn_step_count * preset.crop_budget_multiplier)
        stage = progress.start_stage("Training the CNN", progress_weight, step_count)
        self._cnn.fit(
            samples,
            rate_scales=(1 - fraction for fraction in stage.iter_progress(MIN_STEP_COUNT)),
            max_mixup_fraction=_CNN_MAX_MIXUP_FRACTION,
            rng=self._rng,
            thread_count=self._thread_count,
        )
        return self._cnn.quantize_weights(samples.features)


def create_ensemble_trainer(
    crops: Sequence[CropLoader],
    config: TrainingConfig,
    preset: TrainingPreset,
    rng: np.random.Generator,
    thread_count: int,
    progress: ProgressTracker,
) -> EnsembleTrainer:
    """Create an `EnsembleTrainer`. This is the default `CropClassifierTrainerFactory`."""
    progress.start_stage("Learning the codebook", stage_weights.CROP_CODEBOOK, 1)
    max_rotation_radians = MAX_ROTATION_RADIANS[config.rotation]
    return EnsembleTrainer(crops, config.parts, max_rotation_radians, rng, thread_count, preset)


def _build_head_masks(encoder: CodebookEncoder) -> Array:
    """Return the features that each of the MLP's three heads reads, bool (3, feature_count).

    One head reads the global pools (texture), one reads all pools, and one also reads the
    thumbnails. Each is the best on some datasets, and a few dozen crops per class are too few to
    select one by validation.
    """
    pooled_count = encoder.pooled_feature_count
    all_features = np.ones(encoder.feature_count, bool)
    all_pools = all_features.copy()
    all_pools[pooled_count:-AUXILIARY_FEATURE_COUNT] = False
    global_pools = all_pools.copy()
    global_pools[:pooled_count] = encoder.global_pool_mask[:pooled_count]
    return np.stack([global_pools, all_pools, all_features])
