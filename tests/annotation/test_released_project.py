"""Compatibility with a project that release 0.2 saved."""

import json
import shutil
import threading
from pathlib import Path

import pytest

from fewparts.annotation.project_loading import open_project
from fewparts.annotation.scene_export import write_scene_file
from fewparts.annotation.schemas import IGNORE_CLASS_ID, BoxAnnotation, ImageAnnotations
from fewparts.annotation.stopping import compute_stopping_status

RELEASED_DIRECTORY = Path(__file__).parents[1] / "released" / "0.2-project"
FINISHED_FRAME_NAME = "road-frames/road-6929-000000320ms.jpg"
UNFINISHED_FRAME_NAME = "road-frames/road-6929-000000120ms.jpg"


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(RELEASED_DIRECTORY, tmp_path / "project"))
    inputs = [Path("images"), Path("road.mp4"), Path("imported.json")]
    with open_project(inputs, Path("road-labels.json"), None) as project:
        yield project


def read_without_record_ids(path):
    """Read a project file, replacing the image and box IDs, which every session assigns anew."""
    document = json.loads(path.read_text())
    for section in (document, document["fewparts"]):
        names_by_id = {image.pop("id"): image["file_name"] for image in section["images"]}
        for annotation in section["annotations"]:
            del annotation["id"]
            annotation["image_id"] = names_by_id[annotation["image_id"]]
    return document


def test_open_project_restores_classes_and_inputs(project):
    assert project.path.name == "road-labels.json"
    assert project.warnings.lines == []
    assert project.state.class_names == {1: "car", 3: "vélo", 4: "truck"}
    assert project.state.merged_class_ids == {2: 4, 5: IGNORE_CLASS_ID}
    assert project.state.input_names == ("imported.json", "images", "road.mp4")


def test_open_project_restores_annotations_in_finishing_order(project):
    finished_names = [image.name for image, _ in project.list_finished_images()]
    expected_names = [f"images/{index}.png" for index in (4, 2, 0, 1)]
    assert finished_names == [*expected_names, FINISHED_FRAME_NAME]
    assert project.state.annotations["images/2.png"].boxes == (
        BoxAnnotation((6, 6, 22, 22), 1, "drawn"),
        BoxAnnotation((36.25, 20.5, 56.13, 40), 4, "clicked"),
        BoxAnnotation((0, 30, 20, 48), IGNORE_CLASS_ID, "drawn"),
    )
    assert project.state.annotations["images/3.png"] == ImageAnnotations(
        size=(64, 48),
        boxes=(
            BoxAnnotation((7, 6, 23, 22), 3, "drawn"),
            BoxAnnotation((30, 0, 64, 10), IGNORE_CLASS_ID, "drawn"),
        ),
        rejected_boxes=((1.5, 30, 12, 44),),
        is_finished=False,
        revision="r4",
    )


def test_open_project_restores_edit_counts(project):
    finished = [annotations for _, annotations in project.list_finished_images()]
    status = compute_stopping_status(finished, project.state.class_names)
    history = [(counts.edit_count, counts.object_count) for counts in status.history]
    assert history == [(2, 2), (2, 2), (1, 0), (0, 2)]
    assert status.box_counts == {1: 4, 3: 1, 4: 2}


def test_label_digest_matches_stored_digest(project):
    assert project.compute_label_digest() == project.state.trained_digest


def test_sample_video_frames_reuses_saved_frame_names(project):
    project.image_pool.sample_video_frames(threading.Event())
    frames = [image for image in project.image_pool.images if "frames" in image.name]
    assert {image.name for image in frames} == {FINISHED_FRAME_NAME, UNFINISHED_FRAME_NAME}
    assert {project.image_pool.find_source_video(image) for image in frames} == {Path("road.mp4")}


def test_save_state_keeps_file_content(project):
    project.path.unlink()
    project.save_state()
    expected = read_without_record_ids(RELEASED_DIRECTORY / "road-labels.json")
    assert read_without_record_ids(project.path) == expected


def test_write_scene_file_reproduces_released_file(project):
    path = write_scene_file(project.state.scene_draft, project.outputs)
    assert path.name == "road-scene-2.yaml"  # This copy of the project did not write the first.
    assert path.read_bytes() == (RELEASED_DIRECTORY / "road-scene.yaml").read_bytes()
