import json
import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers.synthetic_images import compute_score, generate_vehicle_crops
from PIL import Image

import fewparts
from fewparts.demo import street
from fewparts.ops.boxes import find_max_iou

TIMEOUT_SECONDS = 120


def assert_detections_equal(actual, expected):
    np.testing.assert_array_equal(actual.xyxy, expected.xyxy)
    np.testing.assert_array_equal(actual.confidence, expected.confidence)
    np.testing.assert_array_equal(actual.class_id, expected.class_id)


def assert_matches_serial_detection(results, model, images):
    for detections, image in zip(results, images, strict=True):
        assert_detections_equal(detections, model.detect(image))


@pytest.fixture
def sample_path(sample_image, tmp_path):
    path = tmp_path / "frame.png"
    Image.fromarray(sample_image).save(path)
    return path


def test_demo_detects_and_counts_vehicles(demo):
    assert demo.map50 > 0.95
    assert demo.counts == (12, 12)
    assert all(path.stat().st_size > 1000 for path in demo.files)


def test_detect_returns_documented_arrays(model, sample_image):
    detections = model.detect(sample_image, 0)
    assert detections.classes == ("car", "truck", "bus")
    assert detections.xyxy.shape == (len(detections), 4)
    assert detections.xyxy.dtype == np.float32
    assert detections.xyxy.flags.c_contiguous
    assert detections.class_id.dtype == np.int64
    assert (np.diff(detections.confidence) <= 0).all()
    assert detections.confidence.max() <= 1


def test_detect_defaults_to_model_threshold(model, sample_image):
    all_detections = model.detect(sample_image, 0)
    expected = all_detections[all_detections.confidence >= model.threshold]
    assert_detections_equal(model.detect(sample_image), expected)


def test_detect_accepts_paths_pil_images_and_arrays(model, sample_image, sample_path):
    expected = model.detect(sample_image)
    rgba = np.dstack([sample_image, np.full(sample_image.shape[:2], 255, np.uint8)])
    for image in (sample_path, str(sample_path), Image.open(sample_path), rgba, sample_image / 255):
        assert_detections_equal(model.detect(image), expected)


def test_detect_converts_file_bytes_to_json(model, sample_image, sample_path):
    expected = model.detect(sample_image)
    response = json.loads(model.detect(sample_path.read_bytes()).to_json())
    assert (response["height"], response["width"]) == expected.shape
    assert [box["class"] for box in response["boxes"]] == expected.class_name
    np.testing.assert_allclose(
        [box["xyxy"] for box in response["boxes"]], expected.xyxy, atol=0.006
    )


@pytest.mark.parametrize("byte_count", [0, 200])
def test_detect_rejects_truncated_file_bytes(model, sample_path, byte_count):
    with pytest.raises(fewparts.InputError, match=r"the image: .*; save"):
        model.detect(sample_path.read_bytes()[:byte_count])


def test_color_model_detects_in_gray_images(model, street_dataset):
    images, labels = street_dataset
    gray_images = [np.asarray(Image.fromarray(image).convert("L")) for image in images]
    assert compute_score(model, gray_images, labels) > 0.85


@pytest.mark.parametrize(
    "shape", [(1, 1), (3, 500), (500, 2, 3), (17, 31, 4), (320, 480, 3), (700, 900)]
)
@pytest.mark.parametrize("gray_level", [0, 255])
def test_model_handles_blank_images_of_any_size(model, histogram_tree_model, shape, gray_level):
    image = np.full(shape, gray_level, np.uint8)
    assert model.detect(image).xyxy.shape == (0, 4)
    assert len(histogram_tree_model.detect(image[:130, :170], scale="native")) == 0
    assert model.classify([image])[0] in model.classes


def test_detect_finds_truncated_objects_and_unseen_sizes(model):
    rng = np.random.default_rng(0)
    vehicles = [
        street.Vehicle("bus", 3, 20, 1.0, (200, 40, 40)),
        street.Vehicle("truck", 2, 300, 1.5, (40, 40, 200)),
        street.Vehicle("car", 0, 120, 0.38, (230, 230, 40)),
    ]
    image, labels = street.render_frame(street.draw_background(rng), vehicles, rng)
    ious, _ = find_max_iou(np.array([label[:4] for label in labels]), model.detect(image).xyxy)
    assert (ious > 0.5).all()


def test_detect_is_independent_of_thread_count(model, sample_image):
    mosaic = np.tile(sample_image, (5, 5, 1))
    assert_detections_equal(model.detect(mosaic, threads=3), model.detect(mosaic, threads=1))


def test_model_is_shared_between_threads(model, street_dataset):
    images = street_dataset[0] * 4
    with ThreadPoolExecutor(4) as executor:
        results = list(executor.map(model.detect, images, timeout=TIMEOUT_SECONDS))
    assert_matches_serial_detection(results, model, images)


def test_model_is_shared_with_forked_processes(model, street_dataset):
    images, _ = street_dataset
    model.detect(images[0])  # Compile once, before forking.
    with multiprocessing.get_context("fork").Pool(2) as pool:
        results = pool.map_async(model.detect, images).get(TIMEOUT_SECONDS)
    assert_matches_serial_detection(results, model, images)


def test_unpickled_model_gives_same_detections(model, street_dataset):
    images, _ = street_dataset
    results = pickle.loads(pickle.dumps(model)).detect_many(images)
    assert_matches_serial_detection(results, model, images)


@pytest.mark.parametrize("fixture_name", ["model", "classifier"])
def test_detector_and_classifier_classify_crops(request, fixture_name):
    crops, class_names = generate_vehicle_crops(14, 1)
    assert compute_score(request.getfixturevalue(fixture_name), crops, class_names) > 0.9


def test_classify_is_independent_of_batching(classifier):
    crops, _ = generate_vehicle_crops(14, 1)
    expected = [classifier.classify([crop])[0] for crop in crops]
    assert classifier.classify(iter(crops * 3)) == expected * 3


def test_classify_accepts_no_crops(classifier):
    assert classifier.classify([]) == []
    assert classifier.scores([]).shape == (0, len(classifier.classes))


def test_classification_model_refuses_to_detect(classifier, sample_image):
    with pytest.raises(fewparts.InputError, match="--task detect"):
        classifier.require_detector()
    with pytest.raises(fewparts.InputError, match="--task detect"):
        classifier.detect(sample_image)


@pytest.mark.parametrize(
    ("make_call", "remedy"),
    [
        (lambda model, image: model.classify(image), "give a list"),
        (lambda model, image: model.detect_many(image), "give a list"),
        (lambda model, image: model.detect(image, 50), "from 0 to 1"),
        (lambda model, image: model.detect(image, scale="big"), "auto, fit, native"),
        (lambda model, image: model.detect(image, scale=1e4), "smaller factor"),
        (lambda model, image: model.detect(image.transpose(2, 0, 1)), "height, width"),
        (lambda model, image: model.detect(None), "an array"),
    ],
)
def test_model_error_gives_remedy_for_invalid_argument(model, sample_image, make_call, remedy):
    with pytest.raises(fewparts.InputError, match=remedy):
        make_call(model, sample_image)
