import pytest
from helpers.label_files import CAR, get_labels_by_path, write_files

from fewparts import InputError, read_labels

BOX_LINE = "0 0.25 0.5 0.2 0.4"
POLYGON_LINE = "0 0.15 0.3 0.35 0.3 0.35 0.7 0.15 0.7"


def make_labeled_images(*image_names, line=BOX_LINE):
    labels = {name.replace("images/", "labels/")[:-4] + ".txt": line for name in image_names}
    return dict.fromkeys(image_names) | labels


@pytest.mark.parametrize("relative_path", ["", "data.yaml"])
@pytest.mark.parametrize(
    "splits",
    [
        "train: fit.txt\nval: [hold.txt]",
        "train: [images/x, images/y]\nvalidation: images/z\ntest:",
        "path: /home/x/set\ntrain: [images/x, images/y]\nval: C:\\set\\images\\z",
        "train: [../images/x, ../images/y]\nval: null\ntest: moved.txt",
    ],
)
def test_read_labels_resolves_split_directories_and_lists(tmp_path, splits, relative_path):
    lists = {
        "fit.txt": "./images/x/0.png\nimages/y/0.png",
        "hold.txt": "./images/z/0.png",
        "moved.txt": "D:\\set\\images\\z\\0.png",
    }
    images = [f"images/{directory}/0.png" for directory in "xyz"]
    write_files(
        tmp_path, make_labeled_images(*images) | lists | {"data.yaml": f"{splits}\nnames: [car]"}
    )
    for split, expected in (("train", images[:2]), ("test", images[2:])):
        dataset = read_labels(tmp_path / relative_path, split=split)
        assert get_labels_by_path(dataset, tmp_path) == {path: [CAR] for path in expected}
        assert dataset.problems == ()


@pytest.mark.parametrize(
    ("config", "path"),
    [
        ("cars.yaml", "datasets/cars"),
        ("cars.yaml", "cars"),
        ("cars.yaml", "/content/datasets/cars"),
        ("config/cars.yaml", "../datasets/cars"),
    ],
)
def test_read_labels_excludes_exports_outside_configured_path(tmp_path, config, path):
    files = make_labeled_images(
        "datasets/cars/images/train/a.jpg", "datasets/birds/images/train/b.jpg"
    )
    write_files(tmp_path, files | {config: f"path: {path}\ntrain: images/train\nnames: [car]"})
    expected = {"datasets/cars/images/train/a.jpg": [CAR]}
    dataset = read_labels(tmp_path / config)
    assert get_labels_by_path(dataset, tmp_path) == expected
    assert dataset.problems == ()
    dataset = read_labels(tmp_path)
    assert get_labels_by_path(dataset, tmp_path) == expected
    assert "b.txt" in dataset.problems[0]


def test_read_labels_rejects_nonexistent_configured_path(tmp_path):
    config = {"a.yaml": "path: cars\ntrain: images/fit\nnames: [car]"}
    write_files(tmp_path, make_labeled_images("birds/images/fit/b.jpg") | config)
    with pytest.raises(InputError, match="path is 'cars'"):
        read_labels(tmp_path / "a.yaml")


def test_read_labels_warns_about_missing_list_and_overlapping_splits(tmp_path):
    config = {"data.yaml": "train: images\nval: images\ntest: gone.txt\nnc: 1"}
    dataset = read_labels(
        write_files(tmp_path, make_labeled_images("images/a.jpg") | config) / "data.yaml",
        None,
        "test",
    )
    assert dataset.classes == ("0",)
    assert "test: gone.txt" in dataset.problems[0]
    assert "train split too" in dataset.problems[1]


@pytest.mark.parametrize("relative_path", ["", "cfg/holes.data"])
def test_read_labels_follows_darknet_config_paths(tmp_path, relative_path):
    files = {
        "cfg/holes.data": "classes=1\ntrain= data/a.list\nvalid=data/b.list\nnames = data/o.names",
        "data/coco.names": "person",
        "data/o.names": "car",
        "data/a.list": "data/obj/a.jpg",
        "data/b.list": "data/obj/b.jpg",
    }
    write_files(tmp_path, make_labeled_images("data/obj/a.jpg", "data/obj/b.jpg") | files)
    assert get_labels_by_path(read_labels(tmp_path / relative_path, split="train"), tmp_path) == {
        "data/obj/a.jpg": [CAR]
    }


def test_read_labels_uses_class_list_of_nearest_export(tmp_path):
    names = {"one/classes.txt": "car", "two/data.yaml": "names: [bus]"}
    write_files(tmp_path, make_labeled_images("one/images/a.jpg", "two/images/a.jpg") | names)
    assert [
        boxes[0][0] for boxes in get_labels_by_path(read_labels(tmp_path), tmp_path).values()
    ] == [
        "car",
        "bus",
    ]
    with pytest.raises(InputError, match=r"classes.txt.*other.names"):
        read_labels(write_files(tmp_path, {"one/other.names": "person"}))


@pytest.mark.parametrize(
    "line",
    [
        *(
            f"{shape}{suffix}"
            for shape in (BOX_LINE, POLYGON_LINE)
            for suffix in ("", " 0.91", " 7", " 0.91 1")
        ),
        f"{BOX_LINE} 0.2 0.4 2",
        f"{BOX_LINE} 0.2 0.4 2.000000 0 0 0",
        "0 0.15 0.3 0.35 0.3 0.2 0.7",
    ],
)
def test_read_labels_skips_confidences_track_ids_and_keypoints(tmp_path, line):
    write_files(tmp_path, make_labeled_images("images/a.jpg", line=line) | {"classes.txt": "car"})
    assert get_labels_by_path(read_labels(tmp_path), tmp_path) == {"images/a.jpg": [CAR]}


def test_read_labels_keeps_polygon_that_ends_on_bottom_edge(tmp_path):
    write_files(
        tmp_path,
        make_labeled_images("images/a.jpg", line=f"{POLYGON_LINE}\n0 0.5 0.5 0.7 0.5 0.6 1"),
    )
    assert get_labels_by_path(read_labels(tmp_path), tmp_path)["images/a.jpg"][1] == (
        "0",
        100,
        50,
        140,
        100,
    )


def test_read_labels_applies_kpt_shape_next_to_class_list(tmp_path):
    files = {"classes.txt": "car", "data.yaml": "kpt_shape: [2, 2]\nnames: [car]"}
    write_files(
        tmp_path, make_labeled_images("images/a.jpg", line=f"{BOX_LINE} 0.2 0.4 0.3 0.6") | files
    )
    assert get_labels_by_path(read_labels(tmp_path), tmp_path) == {"images/a.jpg": [CAR]}


@pytest.mark.parametrize(
    ("line", "cause"),
    [(f"{BOX_LINE} 1.57", "four corners"), (BOX_LINE + " 0.2 0.4 0.9" * 3, "kpt_shape")],
)
def test_read_labels_rejects_ambiguous_columns(tmp_path, line, cause):
    with pytest.raises(InputError, match=cause):
        read_labels(write_files(tmp_path, make_labeled_images("images/a.jpg", line=line)))


def test_read_labels_keeps_class_names_that_look_like_yaml_scalars(tmp_path):
    files = make_labeled_images("images/a.jpg", line=f"{BOX_LINE}\n1 0.5 0.5 0.2 0.2")
    write_files(tmp_path, files | {"data.yaml": "names: [no, 010]"})
    assert read_labels(tmp_path).classes == ("no", "010")
