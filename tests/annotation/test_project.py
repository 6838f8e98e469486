"""Saving, resuming and importing a labeling project."""

import json
import secrets
import shutil
import threading
from pathlib import Path

import pytest
from helpers.cli import run_cli
from helpers.files import save_coco, save_video
from helpers.labeling_projects import open_inputs, save_boxes
from helpers.synthetic_images import generate_noise, generate_shape_images
from PIL import Image
from pycocotools.coco import COCO

import fewparts
from fewparts.analytics.config import CountingConfig
from fewparts.annotation.outputs import OutputSuffix
from fewparts.annotation.project import RevisionConflictError
from fewparts.annotation.project_file import load_project_file
from fewparts.annotation.scene_export import find_scene_error
from fewparts.annotation.schemas import (
    IGNORE_CLASS_ID,
    BoxAnnotation,
    SceneDraft,
    SceneShape,
)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    """Provide four images in `photos/`, and another tool's labels for them in `external.json`."""
    monkeypatch.chdir(tmp_path)
    save_coco(Path("photos"), *generate_shape_images(4, 0)).rename("external.json")


@pytest.fixture
def closed_project():
    """A project with a finished, an unfinished and an empty finished image."""
    with open_inputs("photos") as project:
        car_id = project.add_class("car")
        boxes = [(1, 2, 30.5, 40, car_id), (50, 50, 70, 70, IGNORE_CLASS_ID)]
        save_boxes(project, 0, *boxes, rejected_boxes=((80, 9, 99, 30),))
        save_boxes(project, 1, (5, 5, 9, 9, car_id), is_finished=False)
        save_boxes(project, 2)
    return project


def test_project_file_exposes_only_finished_images(closed_project):
    labeled_image, empty_image = fewparts.read_labels("photos-labels.json").frames
    assert labeled_image.boxes.tolist() == [[1, 2, 30.5, 40]]
    assert labeled_image.ignore_region_classes == (None,)
    assert labeled_image.rejected_boxes.tolist() == [[80, 9, 99, 30]]
    assert empty_image.is_negative
    coco_names = [image["file_name"] for image in COCO("photos-labels.json").imgs.values()]
    assert coco_names == ["photos/0.png", "photos/2.png"]


def test_open_project_resumes_from_directory_or_project_file(closed_project):
    for input_path in ("photos", "photos-labels.json", Path("photos").absolute()):
        with open_inputs(input_path) as resumed:
            assert resumed.path == closed_project.path
            assert resumed.compute_label_digest() == closed_project.compute_label_digest()
            unfinished_boxes = resumed.state.annotations["photos/1.png"].boxes
            assert unfinished_boxes == (BoxAnnotation((5, 5, 9, 9), 1, "drawn"),)


def test_save_annotations_accepts_retry_and_rejects_stale_edit():
    with open_inputs("photos") as project:
        saved = save_boxes(project, 0, (1, 1, 9, 9, IGNORE_CLASS_ID))
        assert save_boxes(project, 0, base_revision="", revision=saved.revision) is saved
        with pytest.raises(RevisionConflictError):
            save_boxes(project, 0, base_revision="")


def test_save_annotations_keeps_externally_modified_file():
    with open_inputs("photos") as project:
        save_boxes(project, 0)
        modified_text = project.path.read_text() + " "
        project.path.write_text(modified_text)
        with pytest.raises(fewparts.InputError, match="another program"):
            save_boxes(project, 1)
        assert project.path.read_text() == modified_text
        assert len(project.state.annotations) == 1


def test_merge_class_redirects_edits_that_use_old_id():
    with open_inputs("photos") as project:
        first_id, second_id, third_id = (project.add_class(name) for name in "abc")
        save_boxes(project, 0, (1, 1, 9, 9, first_id))
        with pytest.raises(fewparts.InputError, match="in use"):
            project.merge_class(first_id, IGNORE_CLASS_ID)
        project.merge_class(first_id, second_id)
        project.merge_class(second_id, third_id)
        save_boxes(project, 1, (1, 1, 9, 9, first_id))
        assert project.add_class("a") not in (first_id, second_id, third_id)
    dataset = fewparts.read_labels(project.path)
    assert dataset.classes == ("c",)
    assert len(dataset.frames) == 2


@pytest.mark.parametrize(
    ("inputs", "label_path"),
    [(["photos"], "external.json"), (["photos", "external.json"], None)],
)
def test_open_project_imports_external_file_without_writing_it(inputs, label_path):
    original_content = Path("external.json").read_bytes()
    with open_inputs(*inputs, label_path=label_path) as project:
        assert len(project.list_finished_images()) == 4
        assert len(project.image_pool.images) == 4
        save_boxes(project, 0)
    with open_inputs(*inputs, label_path=label_path) as resumed:
        box_counts = [len(annotations.boxes) for _, annotations in resumed.list_finished_images()]
        assert box_counts == [0, 2, 2, 2]
    assert Path("external.json").read_bytes() == original_content
    assert resumed.path.name == "external-labels.json"


def test_open_project_treats_file_with_added_fields_as_external():
    with open_inputs("photos", "external.json") as project:
        document = json.loads(project.path.read_text())
    document["annotations"][0]["segmentation"] = [[1, 1, 5, 1, 5, 5]]
    project.path.write_text(json.dumps(document))
    with open_inputs("photos", label_path=project.path) as reopened:
        assert reopened.path != project.path
        assert len(reopened.list_finished_images()) == 4


def test_open_project_imports_directory_labels_and_separates_same_named_directories():
    save_coco(Path("other/photos"), *generate_shape_images(2, 1))
    with (
        open_inputs("other/photos") as labeled_project,
        open_inputs("other/../photos", label_path="x.json"),
    ):
        assert len(labeled_project.list_finished_images()) == 2
    with open_inputs("photos") as unlabeled_project:
        assert unlabeled_project.path.name == "photos-2-labels.json"
        assert not unlabeled_project.list_finished_images()


def test_open_project_imports_detect_output_as_unfinished(model_file, sample_image):
    Image.fromarray(sample_image).save("street.png")
    assert run_cli("detect", model_file, "street.png", "-o", "predicted.json").status == 0
    with open_inputs("predicted.json") as project:
        assert project.state.annotations["street.png"].boxes
        assert not project.list_finished_images()


def test_open_project_keeps_labels_of_missing_image():
    with open_inputs("photos", "external.json") as project:
        Path("photos/3.png").unlink()
    with open_inputs("photos", label_path=project.path) as resumed:
        save_boxes(resumed, 0)
    assert "photos/3.png" in load_project_file(project.path).annotations
    assert "3.png" in resumed.warnings.lines[0]


def test_save_annotations_writes_only_edited_video_frames():
    for directory in ("north", "south"):
        save_video(Path(directory, "road.mp4"), [generate_noise(ord(directory[0]), 48, 64, 3)] * 20)
    Path("south/broken.mp4").write_bytes(b"no video")
    with open_inputs("north/road.mp4", "south") as project:
        project.image_pool.sample_video_frames(threading.Event())
        save_boxes(project, 0)
        save_boxes(project, -1)
        finished = project.list_finished_images()
        videos = [project.image_pool.find_source_video(image) for image, _ in finished]
    assert [video.parent.name for video in videos] == ["north", "south"]
    assert len(list(Path("road-frames").iterdir())) == 2
    assert len(project.warnings.lines) == 1
    shutil.rmtree("north")
    assert all(record.image for record in fewparts.read_labels("road-labels.json").frames)


def make_line(name):
    points = ((0, 5), (90, 5))
    return SceneShape(shape_type="line", name=name, points=points, world_meters=(None, None))


def save_shapes(project, *shapes):
    draft = SceneDraft(shapes=shapes, anchor="feet", revision=secrets.token_hex())
    project.save_scene_draft(draft, project.state.scene_draft.revision)


def test_save_scene_draft_exports_only_complete_scene():
    point = SceneShape(shape_type="ground", name="", points=((3, 4),), world_meters=(None, None))
    with open_inputs("photos") as project:
        scene_path = project.outputs.find_path(OutputSuffix.SCENE)
        save_shapes(project, make_line("no"), point)
        assert "meters" in find_scene_error(project.state.scene_draft)
        assert not scene_path.exists()
        save_shapes(project, make_line("no"))
        assert CountingConfig.from_options(scene_path=scene_path).lines[0].name == "no"


def test_save_scene_draft_keeps_scene_file_that_user_edited():
    with open_inputs("photos") as project:
        save_shapes(project, make_line("first"))
        edited_path = project.outputs.find_path(OutputSuffix.SCENE)
        edited_path.write_text("lines: {mine: [1, 1, 9, 9]}")
        save_shapes(project, make_line("gate"))
        assert "mine" in edited_path.read_text()
        assert "gate" in project.outputs.find_path(OutputSuffix.SCENE).read_text()


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        (["nowhere"], "no such file"),
        (["empty"], "no images"),
        (["broken.mp4"], "not a video"),
        (["photos", "--labels", "new.xml"], ".json"),
        (["photos", "--labels", "broken.json"], "broken.json"),
    ],
)
def test_label_command_reports_bad_input_in_one_line(arguments, expected_text):
    Path("empty").mkdir()
    for name in ("broken.mp4", "broken.json"):
        Path(name).write_text("{")
    assert run_cli("label", *arguments, "--no-browser").has_error_line(expected_text)
    assert Path("broken.json").read_text() == "{"
