from pathlib import Path
from unittest import mock

import pytest
from helpers.label_files import (
    get_labels_by_path,
    make_coco_document,
    make_voc_document,
    write_and_read_labels,
    write_files,
)

from fewparts import read_labels
from fewparts.datasets import image_resolver


@pytest.mark.parametrize(
    ("reference", "file_name"),
    [
        ("/data/upload/1/0a1b2c3d-a.jpg", "a.jpg"),
        ("images/12345678-road_cam_1.jpg", "road cam (1).jpg"),
        ("images/0a1b2c3d__road%20cam.jpg", "road cam.jpg"),
        ("images/road\N{NO-BREAK SPACE}cam.jpg", "road cam.jpg"),
    ],
)
def test_find_image_matches_upload_to_original_name(tmp_path, reference, file_name):
    files = {
        f"yolo/labels/{Path(reference).stem}.txt": "0 0.5 0.5 0.2 0.2",
        "coco.json": make_coco_document([reference]),
        f"photos/{file_name}": None,
    }
    write_files(tmp_path, files)
    for export_name in ("yolo", "coco.json"):
        dataset = read_labels(tmp_path / export_name, tmp_path / "photos")
        assert list(get_labels_by_path(dataset, tmp_path)) == [f"photos/{file_name}"]
        assert dataset.problems == ()


def test_find_image_does_not_strip_date_prefix(tmp_path):
    write_files(tmp_path, {"a.json": make_coco_document(["20240131-cam.jpg"]), "cam.jpg": None})
    assert read_labels(tmp_path).frames[0].image is None


def test_find_image_prefers_images_argument_then_declared_directory(tmp_path):
    document = make_coco_document(["sub/a.jpg"], info={"image_folder": "../frames"})
    write_files(tmp_path, {"out/a.json": document, "frames/sub/a.jpg": None, "out/sub/a.jpg": None})
    for image_directory, expected in ((None, "frames"), (tmp_path / "out", "out")):
        dataset = read_labels(tmp_path / "out/a.json", image_directory)
        assert dataset.frames[0].image.samefile(tmp_path / expected / "sub/a.jpg")


def test_find_image_resolves_detect_csv_against_working_directory(tmp_path, monkeypatch):
    text = "image,class,confidence,xmin,ymin,xmax,ymax\nframes/a.jpg,car,0.9,3,3,9,9"
    write_files(tmp_path, {"out/a.csv": text, "frames/a.jpg": None, "images/a.jpg": None})
    monkeypatch.chdir(tmp_path)
    assert read_labels("out/a.csv").frames[0].image == Path("frames/a.jpg")


def test_find_image_uses_coco_subset_name_for_equal_file_names(tmp_path):
    for subset in ("day", "night"):
        label_file = {f"annotations/instances_{subset}.json": make_coco_document()}
        write_files(tmp_path, label_file | {f"images/{subset}/a.jpg": None})
    labels = get_labels_by_path(read_labels(tmp_path), tmp_path)
    assert list(labels) == ["images/day/a.jpg", "images/night/a.jpg"]


def test_find_image_reports_ambiguous_name(tmp_path):
    dataset = write_and_read_labels(
        tmp_path, "a.json", make_coco_document(), ["x/a.jpg", "y/a.jpg"]
    )
    assert dataset.frames[0].image is None
    assert "matches several files" in dataset.problems[0]


def test_find_image_takes_linear_time_for_equal_file_names(tmp_path, monkeypatch):
    normalize_name = mock.Mock(wraps=image_resolver.normalize_name)
    monkeypatch.setattr(image_resolver, "normalize_name", normalize_name)
    call_counts = []
    for image_count in (20, 80):
        directory = tmp_path / str(image_count)
        for index in range(image_count):
            files = {f"{index}/xml/0.xml": make_voc_document(), f"{index}/jpg/0.jpg": None}
            write_files(directory, files)
        normalize_name.reset_mock()
        assert read_labels(directory).problems == ()
        call_counts.append(normalize_name.call_count)
    assert call_counts[1] < 5 * call_counts[0]
