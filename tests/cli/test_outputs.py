"""Overwrite protection, standard output, and the compatibility of label outputs."""

import json
import os
import subprocess
from pathlib import Path

import filelock
import numpy as np
import pytest
import supervision as sv
from helpers.cli import COMMAND, SUBPROCESS_TIMEOUT_SECONDS, run_cli
from helpers.files import save_coco, save_video
from PIL import Image

import fewparts

LINE = "240,0,240,320"
# Command lines, and the file that each one writes.
LABEL_OUTPUTS = {
    "detect MODEL data -o out.json": "out.json",
    "detect MODEL data -o out.csv": "out.csv",
    "classify MODEL data -o out.csv": "out.csv",
    "track MODEL a.mp4 -o out.txt": "out.txt",
}
ALL_OUTPUTS = LABEL_OUTPUTS | {
    "detect MODEL data/0.png --draw out": "out/0.png",
    "track MODEL a.mp4 --draw out.mp4": "out.mp4",
    f"count MODEL a.mp4 --line {LINE} -o out.csv": "out.csv",
    f"count MODEL a.mp4 --line {LINE} --totals out.jsonl": "out.jsonl",
    "preview a.mp4 -o out.png": "out.png",
    "check data/labels.json --draw out": "out/0.jpg",
    "explain MODEL -o out.html": "out.html",
    "evaluate MODEL data/labels.json --report out.html": "out.html",
}
USER_CSV = "image,class\na.jpg,car\n"


@pytest.fixture
def run_command(tmp_path, monkeypatch, street_dataset, video_frames, model_file):
    """A function that runs a command line in a directory that holds `data/` and `a.mp4`."""
    monkeypatch.chdir(tmp_path)
    images, labels = street_dataset
    save_coco(tmp_path / "data", images[:2], labels[:2])
    save_video(tmp_path / "a.mp4", video_frames[40:50])

    def run_command_line(command_line):
        arguments = command_line.split()
        return run_cli(*(model_file if argument == "MODEL" else argument for argument in arguments))

    return run_command_line


def create_existing_output(command_line, content):
    path = Path(ALL_OUTPUTS[command_line])
    path.parent.mkdir(exist_ok=True)
    path.write_text(content)
    return path


@pytest.mark.parametrize("command_line", ALL_OUTPUTS)
@pytest.mark.parametrize("content", [USER_CSV, '{"images": []}', "1,1,5,5,9,9,1,-1,-1,-1\n"])
def test_command_keeps_file_that_it_did_not_write(run_command, command_line, content):
    path = create_existing_output(command_line, content)
    assert run_command(command_line).has_error_line(path, "--overwrite")
    assert path.read_text() == content


@pytest.mark.parametrize("command_line", ALL_OUTPUTS)
def test_command_replaces_file_with_overwrite_and_then_reruns(run_command, command_line):
    path = create_existing_output(command_line, USER_CSV)
    assert run_command(f"{command_line} --overwrite").status == 0
    assert run_command(command_line).status == 0
    assert USER_CSV.encode() not in path.read_bytes()
    assert list(Path().glob(".*")) == []  # No temporary or lock file remains.


@pytest.mark.parametrize("command_line", LABEL_OUTPUTS)
def test_command_keeps_its_labels_once_edited(run_command, command_line):
    run_command(command_line)
    path = Path(LABEL_OUTPUTS[command_line])
    edited_content = path.read_text().replace("1", "2", 1)
    path.write_text(edited_content)
    assert run_command(command_line).has_error_line("not an unmodified output")
    assert path.read_text() == edited_content


def test_detect_keeps_labels_edited_during_run(run_command, monkeypatch):
    run_command("detect MODEL data -o out.csv")
    original_detect = fewparts.Model.detect

    def edit_output_and_detect(*arguments, **options):
        Path("out.csv").write_text("corrected")
        return original_detect(*arguments, **options)

    monkeypatch.setattr(fewparts.Model, "detect", edit_output_and_detect)
    assert run_command("detect MODEL data -o out.csv --fresh").status != 0
    assert Path("out.csv").read_text() == "corrected"


def test_command_keeps_output_of_another_command(run_command):
    run_command("detect MODEL data -o out.csv")
    assert run_command("classify MODEL data -o out.csv").has_error_line("out.csv")
    assert run_command("train data/labels.json -o out.csv").has_error_line("not a model")


def test_count_rejects_locked_log(run_command):
    with filelock.FileLock(".out.csv.lock"):
        result = run_command(f"count MODEL a.mp4 --line {LINE} -o out.csv")
    assert result.has_error_line("another run")
    assert not Path("out.csv").exists()


@pytest.mark.parametrize(
    ("command_line", "expected_prefix"),
    [
        ("detect MODEL data -o -", "image,class"),
        ("detect MODEL data --format coco -o -", '{"info"'),
        ("classify MODEL data -o -", "image,class"),
        ("track MODEL a.mp4 -o -", "4,1,"),
        (f"count MODEL a.mp4 --line {LINE} -o -", "time,seconds"),
        (f"count MODEL a.mp4 --line {LINE} --totals -", "start,end"),
        ("explain MODEL -o -", "<!doctype"),
        ("evaluate MODEL data/labels.json --report -", "<!doctype"),
    ],
)
def test_dash_output_is_stdout_without_summary(run_command, command_line, expected_prefix):
    result = run_command(command_line)
    assert result.status == 0
    assert result.stdout.startswith(expected_prefix)
    assert not Path("-").exists()
    for summary_fragment in ("Saved", "Total", "precision and recall at"):
        assert summary_fragment not in result.stdout


@pytest.mark.parametrize(
    "command_line", ["frames a.mp4 -o -", "demo -o -", "detect MODEL data --draw -"]
)
def test_dash_output_is_rejected_as_directory(run_command, command_line):
    assert run_command(command_line).has_error_line("pass a directory")
    assert not Path("-").exists()


def test_redirected_stdout_is_utf8_or_raw_bytes(run_command, model_file):
    Path("data/0.png").rename("Straße.png")

    def capture_stdout(*arguments):
        return subprocess.run(
            [*COMMAND, *arguments],
            capture_output=True,
            env=os.environ | {"PYTHONIOENCODING": "cp1252"},  # As on Windows.
            timeout=SUBPROCESS_TIMEOUT_SECONDS,
        ).stdout

    assert "Straße.png" in capture_stdout("detect", model_file, "Straße.png").decode()
    assert capture_stdout("preview", "a.mp4", "-o", "-").endswith(b"IEND\xaeB`\x82")


@pytest.mark.parametrize("command", ["detect", "classify"])
def test_command_reads_or_reports_every_image_in_directory(run_command, sample_image, command):
    Image.fromarray(sample_image).save("data/b.avif")
    Image.fromarray(sample_image).save("data/no suffix", "PNG")
    Path("data/c.heic").write_bytes(b"\0\0\0\x18ftypheic")
    result = run_command(f"{command} MODEL data")
    assert result.status == 1  # The HEIF photo is an image that could not be read.
    assert "b.avif" in result.stdout
    assert "no suffix" in result.stdout
    assert "c.heic" in result.stderr
    assert "labels.json" not in result.stderr


@pytest.mark.parametrize("inputs", ["data", "{directory}/data", "data/0.png data/1.png"])
def test_detect_coco_output_loads_in_supervision(run_command, model, street_dataset, inputs):
    run_command(f"detect MODEL {inputs.format(directory=Path.cwd())} -o out.json")
    image_records = json.loads(Path("out.json").read_text())["images"]
    assert [record["file_name"] for record in image_records] == ["0.png", "1.png"]
    _, loaded_image, annotations = sv.DetectionDataset.from_coco("data", "out.json")[0]
    images, _ = street_dataset
    assert loaded_image.shape == images[0].shape
    np.testing.assert_allclose(annotations.xyxy, model.detect(images[0]).xyxy, atol=0.02)


def test_detect_yolo_and_voc_outputs_load_in_supervision(run_command, model, street_dataset):
    for label_format in ("yolo", "voc"):
        run_command(f"detect MODEL data -o {label_format} --format {label_format}")
    Path("data/labels.json").unlink()
    images, _ = street_dataset
    expected = model.detect(images[0])
    for dataset in (
        sv.DetectionDataset.from_yolo("data", "yolo", "yolo/data.yaml"),
        sv.DetectionDataset.from_pascal_voc("data", "voc"),
    ):
        annotations = dataset.annotations["data/0.png"]
        class_names = [dataset.classes[class_id] for class_id in annotations.class_id]
        assert class_names == expected.class_name
        # supervision takes VOC coordinates to start at 1.
        np.testing.assert_allclose(annotations.xyxy, expected.xyxy, atol=1.51)
