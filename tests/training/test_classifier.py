from dataclasses import replace

import pytest
from helpers.presets import FAST_PRESET
from helpers.synthetic_images import compute_score, generate_noise, generate_vehicle_crops
from PIL import Image

import fewparts


def test_any_rotation_improves_recall_on_rotated_crops(classifier):
    crops, class_names = generate_vehicle_crops(8, 1)
    rotated_crops = [
        Image.fromarray(crop).rotate(90 * (1 + index % 3), expand=True)
        for index, crop in enumerate(crops)
    ]
    # The `classifier` fixture is trained on the same crops, with the default rotation.
    model = fewparts.train(*generate_vehicle_crops(14, 0), rotation="any", effort=FAST_PRESET)
    recall = compute_score(model, rotated_crops, class_names)
    assert recall > 0.85
    assert recall > compute_score(classifier, rotated_crops, class_names)


@pytest.mark.parametrize("copies_per_crop", [1, 13, 14])
def test_classifier_trains_with_few_augmented_copies_per_crop(copies_per_crop):
    """A large dataset gets few copies of each crop, because the preset fixes their total."""
    crops, class_names = generate_vehicle_crops(6, 0)
    preset = replace(FAST_PRESET, crop_sample_count=copies_per_crop * len(crops))
    model = fewparts.train(crops, class_names, effort=preset)
    assert compute_score(model, crops, class_names) > 0.9


def test_classifier_training_rejects_single_class():
    with pytest.raises(fewparts.InputError, match="at least two classes"):
        fewparts.train([generate_noise(0, 32, 32)] * 3, ["car"] * 3, effort=FAST_PRESET)
