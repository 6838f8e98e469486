"""The commands on images and datasets, and their handling of bad input."""

import csv
import io
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers.cli import run_cli
from helpers.files import save_coco, save_crops
from helpers.presets import use_fast_training
from helpers.synthetic_images import generate_shape_images, generate_vehicle_crops
from PIL import Image

import fewparts

IMAGE_COUNT = 3


@pytest.fixture
def labels_path(tmp_path, street_dataset, monkeypatch):
    """A COCO file beside its images in `data/`, below a new working directory."""
    monkeypatch.chdir(tmp_path)
    images, labels = street_dataset
    return save_coco(tmp_path / "data", images[:IMAGE_COUNT], labels[:IMAGE_COUNT])


def parse_csv_rows(text):
    return list(csv.DictReader(io.StringIO(text)))


def test_train_prints_progress_and_summary(tmp_path):
    labels_path = save_coco(tmp_path, *generate_shape_images(10, 0))
    with use_fast_training():
        result = run_cli("train", labels_path, "-o", tmp_path / "model")
    assert result.status == 0
    assert "s left" in result.stderr
    for fragment in ("ring", "AP50", "Threshold", "ms per frame", "only 10 examples"):
        assert fragment in result.stdout
    assert fewparts.load(tmp_path / "model").classes == ("cross", "ring")


def test_train_rejects_unwritable_output(labels_path):
    assert run_cli("train", labels_path, "-o", "data/0.png/model").has_error_line("cannot write")


def test_check_summarizes_dataset_and_draws_labels(labels_path, street_dataset):
    _, labels = street_dataset
    class_names = [name for boxes in labels[:IMAGE_COUNT] for *_, name in boxes]
    summary = run_cli("check", labels_path, "--json", "--draw", "drawn").json
    assert summary["format"] == "coco"
    assert summary["images"] == IMAGE_COUNT
    assert summary["problems"] == []
    assert summary["ignored"] == class_names.count("ignore")
    assert summary["boxes"] == len(class_names) - class_names.count("ignore")
    assert len(list(Path("drawn").iterdir())) == IMAGE_COUNT
    assert "median" in run_cli("check", labels_path).stdout


def test_evaluate_prints_json_or_table(labels_path, model_file):
    assert run_cli("evaluate", model_file, labels_path, "--json").json["map50"] > 0.9
    assert "AP50:95" in run_cli("evaluate", model_file, labels_path).stdout


def test_classify_and_evaluate_accept_class_directories(tmp_path, classifier):
    model_path = tmp_path / "model"
    classifier.save(model_path)
    crop_directory = save_crops(tmp_path / "crops", *generate_vehicle_crops(3, 1))
    (crop_directory / "bus/broken.png").write_text("no")
    result = run_cli("classify", model_path, crop_directory)
    assert result.has_error_line("broken.png")
    is_correct = [f"/{row['class']}/" in row["image"] for row in parse_csv_rows(result.stdout)]
    assert np.mean(is_correct) > 0.9
    metrics = run_cli("evaluate", model_path, crop_directory, "--json").json
    assert np.trace(metrics["confusion"]) > 10
    assert "predicted classes" in run_cli("evaluate", model_path, crop_directory).stdout


@pytest.mark.parametrize(
    ("output", "options"),
    [
        ("out.csv", ()),
        ("out.json", ()),
        ("out", ("--format", "yolo")),
        ("out", ("--format", "voc")),
    ],
)
def test_detect_output_reads_back_as_labels(
    labels_path, model, model_file, street_dataset, output, options
):
    assert run_cli("detect", model_file, "data", "-o", output, *options).status == 0
    dataset = fewparts.read_labels(output, "data")
    images, _ = street_dataset
    for annotated_image, image in zip(dataset.frames, images[:IMAGE_COUNT], strict=True):
        expected = model.detect(image)
        np.testing.assert_allclose(annotated_image.boxes, expected.xyxy, atol=0.51)
        class_names = [dataset.classes[class_id] for class_id in annotated_image.class_ids]
        assert class_names == expected.class_name


def test_detect_output_in_another_directory_resolves_its_images(labels_path, model_file):
    run_cli("detect", model_file, "data", "-o", "elsewhere/deep/labels.json")
    assert run_cli("check", "elsewhere/deep/labels.json", "--json").json["problems"] == []


def test_detect_keeps_existing_yolo_labels(labels_path, model_file):
    arguments = ("detect", model_file, "data", "-o", "out", "--format", "yolo")
    run_cli(*arguments)
    Path("out/1.txt").write_text("corrected")
    assert "Kept 3" in run_cli(*arguments).stderr
    assert Path("out/1.txt").read_text() == "corrected"


def test_detect_reports_and_skips_damaged_image(labels_path, model_file):
    image_path = Path("data/1.png")
    image_path.write_bytes(image_path.read_bytes()[:999])
    assert run_cli("detect", model_file, "data", "-o", "out.json").has_error_line("1.png")
    assert len(json.loads(Path("out.json").read_text())["images"]) == 2
    # A run in which no input is readable keeps the earlier output.
    assert run_cli("detect", model_file, image_path, "gone.png", "-o", "out.json").status != 0
    assert len(json.loads(Path("out.json").read_text())["images"]) == 2


def test_detect_separates_outputs_of_inputs_with_same_stem(labels_path, model_file, sample_image):
    for path in map(Path, ("a/x.png", "b/x.png", "b/x.jpg", "b/x.bmp")):
        path.parent.mkdir(exist_ok=True)
        Image.fromarray(sample_image).save(path)
    options = ("--draw", "drawn", "-o", "out", "--format", "voc")
    assert run_cli("detect", model_file, "a", "b", *options).status == 0
    assert len(list(Path("drawn").glob("*/*"))) == 4
    assert len(list(Path("out").glob("*/*"))) == 4


def test_detect_reports_scaling(labels_path, model_file, sample_image):
    Image.fromarray(sample_image).resize((960, 480)).save("wide.png")
    assert "resized by 0.50 × 0.67" in run_cli("detect", model_file, "wide.png").stderr
    result = run_cli("detect", model_file, "wide.png", "--scale", "native")
    assert "at their own size" in result.stderr


@pytest.mark.parametrize(
    "content", [None, b"", b"\xff\xd8 not what it should be"], ids=["missing", "empty", "damaged"]
)
@pytest.mark.parametrize(
    "command_line",
    [
        "detect bad.fewparts data/0.png",
        "detect MODEL bad.jpg",
        "classify MODEL bad.jpg",
        "explain MODEL bad.jpg -o page.html",
        "train bad.json -o model",
        "check bad.xml",
        "evaluate MODEL bad.csv",
        "study bad.json -o page.html",
        "track MODEL bad.mp4 -o tracks.txt",
        "count MODEL bad.mp4 --line 0,9,99,9 -o crossings.csv",
        "frames bad.mp4",
        "preview bad.mp4",
    ],
)
def test_command_gives_one_line_and_no_output_for_bad_input(
    labels_path, model_file, command_line, content
):
    arguments = command_line.split()
    bad_name = next(argument for argument in arguments if argument.startswith("bad"))
    if content is not None:
        Path(bad_name).write_bytes(content)
    result = run_cli(*(model_file if argument == "MODEL" else argument for argument in arguments))
    assert result.has_error_line(bad_name), result
    assert result.stdout == ""
    assert {path.name for path in Path().iterdir()} <= {"data", bad_name}


def test_command_never_overwrites_its_input(labels_path, model_file):
    contents = {path: path.read_bytes() for path in (*labels_path.parent.iterdir(), model_file)}
    Path("link.json").symlink_to(labels_path)
    for arguments in (
        ("train", labels_path, "-o", "link.json"),
        ("train", labels_path, "-o", "data/0.png"),
        ("detect", model_file, "data", "--draw", "data"),
        ("detect", model_file, "data", "-o", model_file, "--format", "csv"),
        ("explain", model_file, "-o", model_file),
        ("evaluate", model_file, labels_path, "--report", labels_path),
    ):
        assert run_cli(*arguments).has_error_line("also an input"), arguments
    assert {path: path.read_bytes() for path in contents} == contents


def test_command_escapes_formulas_and_control_characters(labels_path, model):
    replace(model, classes=("=1+1", "\x1b[2J", "../../x")).save("model")
    image_name = "@x\x1b.png"
    Path("data/0.png").rename(image_name)
    rows = parse_csv_rows(run_cli("detect", "model", image_name, "data", "--draw", "drawn").stdout)
    assert rows[0]["image"].startswith("'@")
    assert "'=1+1" in {row["class"] for row in rows}
    assert "\x1b" not in run_cli("detect", "model", "gone\x1b.png").stderr
    assert "\x1b" not in run_cli("classify", "model", image_name, terminal=True).stdout
