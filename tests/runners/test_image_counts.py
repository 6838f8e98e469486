import csv
from dataclasses import replace

import numpy as np
import pytest
import tifffile
from helpers.cli import run_cli
from helpers.files import save_coco
from PIL import Image

import fewparts
from fewparts.datasets.in_memory import build_in_memory_dataset
from fewparts.inference.drift import DriftDetector


@pytest.fixture
def image_directory(street_dataset, tmp_path):
    """Three street images, and then a gray one with sensor noise."""
    images, labels = street_dataset
    gray_image = np.random.default_rng(0).integers(89, 92, (320, 480, 3), np.uint8)
    save_coco(tmp_path / "in", [*images[:3], gray_image], [*labels[:3], []]).unlink()
    return tmp_path / "in"


def test_count_writes_row_for_every_image_including_empty_ones(model, model_file, image_directory):
    header, *rows = csv.reader(run_cli("count", model_file, image_directory).stdout.splitlines())
    assert header == ["image", *model.classes]
    assert rows[3][1:] == ["0"] * len(model.classes)
    for image_path, *counts in rows:
        class_names = model.detect(image_path).class_name
        assert list(map(int, counts)) == [class_names.count(name) for name in model.classes]


def test_count_converts_sizes_and_flags_truncated_objects(
    model, model_file, sample_image, tmp_path
):
    x1, _, x2, _ = model.detect(sample_image).xyxy[0]
    image_path = tmp_path / "truncated.png"
    Image.fromarray(sample_image[:, : int(x2 - (x2 - x1) / 6)]).save(image_path)
    options = ["--objects", "-", "--pixel-size", "0.5 µm", "--scale", "native"]
    rows = csv.DictReader(run_cli("count", model_file, image_path, *options).stdout.splitlines())
    rightmost = max(rows, key=lambda row: float(row["x2"]))
    assert rightmost["cut"] == "1"
    assert rightmost["unit"] == "µm"
    width_in_pixels = float(rightmost["x2"]) - float(rightmost["x1"])
    assert float(rightmost["width"]) == pytest.approx(width_in_pixels / 2, abs=0.1)


def test_count_images_numbers_arrays_and_leaves_whole_objects_unflagged(model, sample_image):
    [result] = fewparts.count_images(model, [sample_image])
    assert result.image == "frames 1"
    assert not result.cut.all()


def test_count_images_deduplicates_secondary_class_boxes(model, sample_image):
    [result] = fewparts.count_images(model, [sample_image], min_confidence=0)
    distinct_boxes = np.unique(model.detect(sample_image, 0).xyxy, axis=0)
    assert sum(result.counts.values()) == len(distinct_boxes)


def test_count_skips_and_reports_corrupt_image(model_file, image_directory):
    (image_directory / "1.png").write_bytes(b"junk")
    result = run_cli("count", model_file, image_directory)
    assert result.status == 1
    assert "1.png" in result.stderr
    _, *rows = csv.reader(result.stdout.splitlines())
    assert [set(counts) == {""} for _, *counts in rows] == [False, True, False, False]


def test_count_images_keeps_numbers_around_unreadable_images(model, sample_image):
    results = fewparts.count_images(model, [b"junk", sample_image, b"junk"])
    expected = [("frames 1", "unreadable"), ("frames 2", None), ("frames 3", "unreadable")]
    assert [(result.image, result.problem) for result in results] == expected


def generate_blank_image(level, noise_levels=0, dtype=np.uint8):
    noise = np.random.default_rng(0).integers(0, noise_levels + 1, (320, 480))
    return (level + noise).astype(dtype)


@pytest.mark.parametrize(
    "arguments",
    [(0,), (255,), (90,), (2, 6), (252, 3), (0, 0, np.uint16), (4095, 0, np.uint16)],
)
def test_count_images_gives_blank_image_no_counts(model, arguments):
    [result] = fewparts.count_images(model, [generate_blank_image(*arguments)])
    assert result.counts == dict.fromkeys(model.classes)
    assert result.problem == "blank"


def test_count_images_gives_saturated_16_bit_image_with_dead_pixels_no_counts(model):
    image = generate_blank_image(4095, 0, np.uint16)
    image[::40, ::40] = 300
    [result] = fewparts.count_images(model, [image])
    assert result.problem == "blank"


def test_count_images_counts_zero_in_dark_field_like_training_images(model):
    image = generate_blank_image(2, 6)
    dark_field_model = replace(model, drift_detector=DriftDetector.from_images([image]))
    [result] = fewparts.count_images(dark_field_model, [image])
    assert result.counts == dict.fromkeys(model.classes, 0)


def test_count_leaves_blank_image_out_of_totals(model, model_file, sample_image, tmp_path):
    black_path = tmp_path / "black.png"
    Image.new("RGB", (480, 320)).save(black_path)
    assert run_cli("count", model_file, black_path, "--json").json["total"] is None
    Image.fromarray(sample_image).save(tmp_path / "street.png")
    for _ in ("computed", "cached"):
        totals = run_cli("count", model_file, tmp_path, "--json").json
        assert (totals["images"], totals["total"]) == (1, len(model.detect(sample_image)))
        assert totals["uncounted"] == [str(black_path)]


def test_count_uses_pixel_size_of_each_file(model, model_file, sample_image, tmp_path):
    metadata = {"PhysicalSizeX": 500, "PhysicalSizeY": 250}
    metadata |= {"PhysicalSizeXUnit": "nm", "PhysicalSizeYUnit": "nm"}
    tifffile.imwrite(tmp_path / "a.ome.tif", sample_image, photometric="rgb", metadata=metadata)
    Image.fromarray(sample_image).save(tmp_path / "b.png", dpi=(72, 72))
    calibrated, plain = fewparts.count_images(model, iter(sorted(tmp_path.iterdir())))
    assert (calibrated.unit, plain.unit) == ("µm", "px")
    np.testing.assert_allclose(calibrated.sizes, plain.sizes * (0.5, 0.25), rtol=1e-6)
    for options, expected in (((), {"µm", "px"}), (("--pixel-size", "1mm"), {"mm"})):
        result = run_cli("count", model_file, tmp_path, "--objects", "-", *options)
        assert {row["unit"] for row in csv.DictReader(result.stdout.splitlines())} == expected
    for result in fewparts.count_images(model, tmp_path, pixel_size=2):
        np.testing.assert_allclose(result.sizes, plain.sizes * 2)


def test_runners_read_channel_of_model_unless_overridden(model, sample_image, tmp_path):
    gray_image = np.asarray(Image.fromarray(sample_image).convert("L"))
    empty_image = generate_blank_image(89, 2)
    expected = len(model.detect(gray_image))
    assert expected
    directory = tmp_path / "in"
    directory.mkdir()
    # The files order their channels differently, so only the name finds the right one.
    planes = {"DAPI": gray_image, "GFP": empty_image}
    for index, names in enumerate((["GFP", "DAPI"], ["DAPI", "GFP"])):
        metadata = {"axes": "CYX", "Channel": {"Name": names}}
        pixels = np.stack([planes[name] for name in names])
        tifffile.imwrite(directory / f"{index}.ome.tif", pixels, metadata=metadata)
    dapi_model = replace(model, channel="DAPI")
    model_path = tmp_path / "dapi.fewparts"
    dapi_model.save(model_path)
    assert run_cli("count", model_path, directory, "--json").json["total"] == 2 * expected
    assert run_cli("count", model_path, directory, "--json", "--channel", "GFP").json["total"] == 0
    assert len(run_cli("detect", model_path, directory).stdout.splitlines()) == 1 + 2 * expected
    by_number = run_cli("count", model_path, directory, "--json", "--channel", 1)
    assert by_number.json["total"] == expected
    for source in (directory, directory / "0.ome.tif"):
        assert {len(moment.found) for moment in fewparts.watch(dapi_model, source)} == {expected}
    [result] = fewparts.count_images(model, [fewparts.Channel(directory / "0.ome.tif", "DAPI")])
    assert len(result.found) == expected


def test_runners_apply_value_range_of_model(model, sample_image, tmp_path):
    pixels = sample_image.astype(np.uint16) * 4 + 1000
    tifffile.imwrite(tmp_path / "a.tif", pixels, photometric="rgb")
    absolute_model = replace(model, value_range=(1000.0, 2020.0))
    for source in (tmp_path / "a.tif", [pixels]):
        [moment] = fewparts.watch(absolute_model, source)
        np.testing.assert_array_equal(moment.image, sample_image)


@pytest.mark.parametrize(
    ("options", "message_fragment"),
    [
        (("-o", "counts.jsonl"), ".csv"),
        (("--events", "-"), "--fps"),
        (("--draw", "a.mp4"), "detect --draw"),
        (("--scale", "big"), "--scale is 'big'"),
        (("--objects", "-", "--pixel-size", "big"), "0.65um"),
        (("--objects", "-", "--pixel-size", "0mm"), "above zero"),
        (("--pixel-size", "1mm"), "--objects"),
    ],
)
def test_count_rejects_invalid_options(model_file, image_directory, options, message_fragment):
    assert run_cli("count", model_file, image_directory, *options).has_error_line(message_fragment)


def test_count_output_never_replaces_input(model_file, image_directory):
    image_path = image_directory / "0.png"
    content = image_path.read_bytes()
    result = run_cli("count", model_file, image_directory, "-o", image_path, "--overwrite")
    assert result.has_error_line("input")
    assert image_path.read_bytes() == content


def test_evaluate_reports_count_error_and_bias_per_class(model, sample_image):
    detections = model.detect(sample_image)
    labels = [
        (*box, name)
        for box, name in zip(detections.xyxy.tolist(), detections.class_name, strict=True)
    ]
    class_name = detections.class_name[0]
    detected_count = detections.class_name.count(class_name)
    undetected_labels = [(1, 1, 9, 9 + index, class_name) for index in range(3)]
    # The model counts one object too many in the first image, and three too few in the second.
    dataset = build_in_memory_dataset([sample_image] * 2, [labels[1:], labels + undetected_labels])
    metrics = fewparts.evaluate(model, dataset).as_dict()["classes"][class_name]
    assert metrics["count_error"] == pytest.approx(2)
    assert metrics["count_bias"] == pytest.approx(-2 / (2 * detected_count + 2))
