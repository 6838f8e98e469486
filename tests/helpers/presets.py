"""A training preset that is small enough for tests."""

import contextlib
from dataclasses import replace
from unittest import mock

from fewparts.training.presets import TRAINING_PRESETS, TrainingPreset

# Pass it as `effort=` to `fewparts.train` or `fewparts.Trainer`.
FAST_PRESET = TrainingPreset(
    augmented_image_count=160,
    prefilter_step_count=300,
    cnn_step_count=500,
    rescorer_step_count=None,
    cnn_width_multiplier=0.5,
    mining_image_count=48,
    max_detector_count=2,
    cascade_trees_per_round=(8, 8, 16),
    micro_batch_count=4,
    max_mixup_fraction=0.1,
    strong_augmentation=False,
    crop_sample_count=2000,
    crop_mlp_step_count=200,
    crop_cnn_step_count=50,
    deep_crop_cnn=False,
    codebook_patch_count=4000,
    tree_codebook_size=200,
    tree_image_count=40,
    histogram_image_count=40,
)


RESCORER_PRESET = replace(FAST_PRESET, cnn_step_count=300, rescorer_step_count=200)

# For tests that need a model to exist, whatever its accuracy.
MINIMAL_PRESET = replace(
    FAST_PRESET,
    augmented_image_count=40,
    prefilter_step_count=100,
    cnn_step_count=150,
    mining_image_count=16,
    crop_sample_count=500,
    crop_mlp_step_count=50,
    tree_image_count=12,
    histogram_image_count=12,
)


@contextlib.contextmanager
def use_fast_training(preset=FAST_PRESET):
    """Make `effort="default"` select `preset`.

    This is for code that cannot be passed a preset: the command line and the docs' examples.
    """
    with mock.patch.dict(TRAINING_PRESETS, default=preset):
        yield
