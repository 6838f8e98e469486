from dataclasses import replace

import pytest
from helpers.presets import FAST_PRESET
from helpers.synthetic_images import generate_shape_images, generate_vehicle_crops

import fewparts
from fewparts.serialization.model_file import compute_model_hash


@pytest.mark.parametrize(
    "data", [generate_shape_images(6, 0), generate_vehicle_crops(4, 0)], ids=["boxes", "crops"]
)
def test_train_depends_on_seed_but_not_on_threads_or_image_cache(data):
    def train_and_hash(**options):
        return compute_model_hash(fewparts.train(*data, **options))

    expected = train_and_hash(effort=FAST_PRESET, threads=1)
    uncached_preset = replace(FAST_PRESET, image_cache_bytes=0)
    assert train_and_hash(effort=uncached_preset, threads=3) == expected
    assert train_and_hash(effort=uncached_preset, seed=1) != expected


@pytest.mark.parametrize(
    ("options", "expected_classes"),
    [
        ({"rename": {"bus": "big", "truck": "big"}}, ("big", "car")),
        ({"keep": ["truck", "car"]}, ("truck", "car")),
    ],
)
def test_train_merges_and_filters_classes(options, expected_classes):
    model = fewparts.train(*generate_vehicle_crops(4, 0), parts=16, effort=FAST_PRESET, **options)
    assert model.classes == expected_classes


def test_train_rejects_unknown_class_in_keep():
    with pytest.raises(fewparts.InputError, match="no class is named Car"):
        fewparts.train(*generate_vehicle_crops(4, 0), keep=["Car"])
