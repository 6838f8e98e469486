from dataclasses import replace

import pytest
from helpers.presets import FAST_PRESET
from helpers.synthetic_images import compute_score, generate_shape_images

import fewparts

TEST_DATA = generate_shape_images(10, 1)


def test_histogram_detector_works_with_class_tree(histogram_tree_model):
    assert compute_score(histogram_tree_model, *TEST_DATA) > 0.7


@pytest.mark.parametrize("detector", ["histogram", "intersection"])
def test_paper_detector_works_with_default_classifier(detector):
    model = fewparts.train(*generate_shape_images(8, 0), detector=detector, effort=FAST_PRESET)
    assert compute_score(model, *TEST_DATA) > 0.7


def test_histogram_trainer_fits_one_detector_per_class(histogram_tree_model):
    detectors = histogram_tree_model.pipeline.proposal_generator.detectors
    assert len(detectors) == len(histogram_tree_model.classes)


def test_histogram_trainer_fixes_no_class_when_sizes_are_similar(histogram_tree_model):
    detectors = histogram_tree_model.pipeline.proposal_generator.detectors
    assert [detector.class_id for detector in detectors] == [None, None]


def test_histogram_trainer_fixes_class_with_unique_size():
    images, labels = generate_shape_images(8, 0)
    for image, image_labels in zip(images, labels, strict=True):
        image[:12, 74:86] = 0
        image_labels.append((74, 0, 86, 12, "spot"))
    model = fewparts.train(
        images, labels, detector="histogram", categoriser="tree", parts=30, effort=FAST_PRESET
    )
    generator = model.pipeline.proposal_generator
    (spot_detector,) = (
        detector for detector in generator.detectors if detector.class_id is not None
    )
    spot_generator = replace(generator, detectors=(spot_detector,))
    spot_pipeline = replace(model.pipeline, proposal_generator=spot_generator)
    detections = replace(model, predictor=spot_pipeline).detect(images[0], 0)
    assert set(detections.class_id) == {model.classes.index("spot")}
