import pytest
from helpers.label_files import write_files

from fewparts import read_labels

FILES = {
    "labels/boxes.csv": "ImageID,LabelName,XMin,XMax,YMin,YMax\na,/m/0k4j,0.1,0.5,0.2,0.6\n",
    "images/a.jpg": None,
}


@pytest.mark.parametrize(
    "name",
    [
        "labels/class-descriptions-boxable.csv",
        "oidv7-class-descriptions.csv",
        "metadata/classes.csv",
    ],
)
def test_open_images_classes_get_display_names(tmp_path, name):
    write_files(tmp_path, FILES | {name: "/m/01g317,Person\n/m/0k4j,Car\n"})
    assert read_labels(tmp_path).classes == ("Car",)
    assert read_labels(tmp_path / "labels/boxes.csv").classes == ("Car",)


def test_open_images_warns_without_class_descriptions(tmp_path):
    (problem,) = read_labels(write_files(tmp_path, FILES)).problems
    assert "class-descriptions" in problem
