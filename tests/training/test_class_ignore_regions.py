"""An ignore region of one class hides only that class from the classifier's training."""

from dataclasses import replace

import numpy as np
import pytest
from helpers.synthetic_images import generate_shape_images

from fewparts.datasets.in_memory import build_in_memory_dataset
from fewparts.training.augmentation import AugmentationSampler
from fewparts.training.classifiers.roi_sampling import sample_training_rois
from fewparts.training.image_cache import ImageCache
from fewparts.training.nn.losses import compute_loss_gradients
from fewparts.training.prepared_images import DatasetPreparer
from fewparts.utils.progress import ProgressTracker


def sample_background_targets(model, hidden_class):
    """Return the distinct class targets of background samples in an image that a region covers."""
    dataset = build_in_memory_dataset(*generate_shape_images(1, 0))
    image = replace(
        dataset.frames[0],
        ignore_regions=np.float32([[-200, -200, 400, 400]]),
        ignore_region_classes=(hidden_class,),
    )
    preparer = DatasetPreparer(ImageCache(), rotation="upright", trust_empty=False, thread_count=1)
    prepared = preparer.prepare_dataset(replace(dataset, frames=(image,)), ProgressTracker())
    sampler = AugmentationSampler(
        images=[prepared.images[0].training_image],
        class_weights=np.ones(2),
        max_rotation_radians=0,
        use_color_jitter=False,
        rng=np.random.default_rng(0),
        thread_count=1,
    )
    (augmented,) = sampler.map_samples(lambda sample: sample, 1)
    targets = sample_training_rois(
        augmented,
        generator=model.pipeline.proposal_generator,
        mining_model=None,
        roi_samplers=[model.classifier.sampler],
        context_scale=1.5,
        class_weights=np.ones(2),
        use_strong_augmentation=False,
    ).class_targets
    return {tuple(row) for row in np.nan_to_num(targets[targets[:, -1] == 1], nan=-1).tolist()}


@pytest.mark.parametrize(
    ("hidden_class", "expected"),
    [(None, set()), ("cross", {(-1, 0, 1)}), ("ring", {(0, -1, 1)}), ("unknown", {(0, 0, 1)})],
)
def test_sample_training_rois_hides_only_class_of_region(model, hidden_class, expected):
    assert sample_background_targets(model, hidden_class) == expected


@pytest.mark.parametrize(
    ("partner_index", "expected"),
    [(0, [0, 1 / 2, -1 / 2]), (1, [0, 1 / 4, -1 / 4]), (2, [1 / 12, 1 / 3, -5 / 12])],
)
def test_compute_loss_gradients_excludes_class_with_nan_target(partner_index, expected):
    class_targets = np.float32([[np.nan, 0, 1], [0, 1, 0], [1, 0, 0]])
    gradients = np.zeros((1, 3), np.float32)
    compute_loss_gradients(
        np.zeros((1, 3), np.float32),
        class_targets,
        np.empty((3, 0), np.float32),
        np.array([0]),
        np.array([partner_index]),
        np.float32([0.25]),
        gradients,
    )
    np.testing.assert_allclose(gradients[0], expected, atol=1e-6)
