import re

import numpy as np
import pytest
from helpers.browsers import parametrize_browsers
from helpers.presets import use_fast_training
from helpers.synthetic_images import generate_shape_images, generate_vehicle_crops

import fewparts
from fewparts.datasets.in_memory import build_in_memory_dataset


@parametrize_browsers
def test_explain_shows_all_detector_sections(
    open_report, rename_first_class, model, sample_image, street_dataset
):
    html = fewparts.explain(
        rename_first_class(model),
        sample_image,
        boxes=[(5, 5, 9, 9)],
        data=build_in_memory_dataset(*street_dataset),
    )
    page = open_report(html)
    text = page.inner_text("body")
    assert "too small" in text
    assert "If there is an object here" in text
    assert "Features of the proposal stage" in text
    assert "Precision and recall" in text
    assert "Confusion matrix" in text
    assert "log odds" not in text
    assert "--min-confidence" not in text
    assert page.locator(".prediction-details").count() == len(model.detect(sample_image))
    assert page.locator(".part.small").count() > 50


def test_explain_shows_no_training_patches_without_data(open_report, rename_first_class, model):
    page = open_report(fewparts.explain(rename_first_class(model)))
    assert page.locator(".part.small").count() == 0


@pytest.mark.parametrize(("fixture_name", "node_count"), [("classifier", 0), ("tree_model", 2)])
def test_explain_shows_crop_classification(
    open_report, rename_first_class, request, fixture_name, node_count
):
    crops, class_names = generate_vehicle_crops(2, 1)
    model = rename_first_class(request.getfixturevalue(fixture_name))
    dataset = build_in_memory_dataset(crops, class_names)
    page = open_report(fewparts.explain(model, crops[0], data=dataset))
    assert re.search(r"confidence [01]\.", page.inner_text("body"))
    assert page.locator(".contribution").count() > 0
    assert page.locator(".tree-node").count() == node_count


def test_explain_shows_haar_features_and_class_tree(
    open_report, rename_first_class, histogram_tree_model
):
    (image,), _ = generate_shape_images(1, 1)
    model = rename_first_class(histogram_tree_model)
    page = open_report(fewparts.explain(model, image, boxes=[(0, 0, 30, 30)]))
    assert "Haar features" in page.inner_text("body")
    assert page.locator(".tree-node").count() == 2


def test_explain_shows_histogram_intersection_detector():
    with use_fast_training():
        model = fewparts.train(
            *generate_shape_images(6, 0), detector="intersection", categoriser="tree", parts=10
        )
    assert "the intersection of its histogram" in fewparts.explain(model)


def test_explain_reports_image_rescaling(model, sample_image):
    assert "0.50 × 0.50" in fewparts.explain(model, sample_image, scale=0.5)


def test_explain_shows_image_without_detections(model):
    assert "0 detections" in fewparts.explain(model, np.zeros((320, 480, 3), np.uint8))


def test_explain_shows_out_of_distribution_crop(classifier):
    black_image = np.zeros((64, 64, 3), np.uint8)
    assert classifier.classify([black_image]) == [""]
    assert "Unlike any trained class" in fewparts.explain(classifier, black_image)


def test_explain_rejects_box_outside_image(model, sample_image):
    with pytest.raises(fewparts.InputError, match="the box 900,0,950,50 is empty, or outside"):
        fewparts.explain(model, sample_image, boxes=[(5, 5, 50, 50), (900, 0, 950, 50)])


@pytest.mark.parametrize("box", ["60,40,10,10", (50, 10, 30, 40)])
def test_explain_refuses_reversed_box(model, sample_image, box):
    with pytest.raises(fewparts.InputError, match="X1 < X2"):
        fewparts.explain(model, sample_image, boxes=[box])


@pytest.mark.parametrize(("amplitude", "reason"), [(0, "It is blank"), (1, "times as far")])
def test_explain_gives_reason_and_nearest_classes_of_rejected_crop(classifier, amplitude, reason):
    checkerboard = np.indices((60, 60)).sum(axis=0) // 2 % 2
    report = fewparts.explain(classifier, np.uint8(200 * amplitude * checkerboard))
    assert reason in report
    assert "The nearest classes are" in report
    assert "Evidence for each prediction" not in report


def test_explain_attributes_detections_to_rescorer(rescored_model, sample_image):
    assert rescored_model.classifier is rescored_model.pipeline.rescorer.classifier
    html = fewparts.explain(rescored_model, sample_image, boxes=[(5, 5, 9, 9)])
    assert 'class="contribution' in html
    assert "too small" in html
