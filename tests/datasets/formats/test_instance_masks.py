import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import fewparts

BOXES = [[5, 4, 15, 12], [15, 4, 27, 14], [30, 20, 38, 28]]  # The first two touch.


def draw_mask(values=(1, 2, 3), boxes=BOXES, dtype=np.uint16):
    mask = np.zeros((32, 48, *np.shape(values)[1:]), dtype)
    for value, (x1, y1, x2, y2) in zip(values, boxes, strict=True):
        mask[y1:y2, x1:x2] = value
    return mask


def draw_photo(seed=0):
    return np.random.default_rng(seed).integers(1, 256, (32, 48), np.uint8)


def write_images(directory, pixels_by_name):
    for name, pixels in pixels_by_name.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(directory / name)
    return directory


def write_pairs(directory, image_pattern, mask_pattern, mask=None):
    for index in range(3):
        files = {image_pattern.format(index): draw_photo(index)}
        files[mask_pattern.format(index)] = draw_mask() if mask is None else mask
        write_images(directory, files)
    return directory


@pytest.mark.parametrize(
    ("image_pattern", "mask_pattern"),
    [
        ("images/{}.tif", "masks/{}.tif"),
        ("train/images/{}.jpg", "train/masks/{}.png"),
        ("images/day/{}.png", "labels/day/{}.png"),
        ("img/{}.png", "ground_truth/{}_mask.tif"),
        ("nuclei/{}.png", "masks/{}.png"),
        ("X/{}.png", "Y/{}.png"),
        ("{}.tif", "{}_masks.tif"),
        ("{}_img.png", "{}_masks.png"),
        ("plate/{}.tif", "plate/{}_cp_masks.png"),
        ("{}.tif", "masks/{}.png"),
    ],
)
def test_read_labels_pairs_masks_with_images(tmp_path, image_pattern, mask_pattern):
    dataset = fewparts.read_labels(write_pairs(tmp_path, image_pattern, mask_pattern))
    assert dataset.classes == ("object",)
    assert dataset.problems == ()
    assert [frame.image for frame in dataset.frames] == [
        tmp_path / image_pattern.format(index) for index in range(3)
    ]
    assert [frame.boxes.tolist() for frame in dataset.frames] == [BOXES] * 3


@pytest.mark.parametrize(
    ("mask_directory", "image_directory", "is_given"),
    [("masks-train", "train", True), ("masks-train", "train", False), ("a", "b", True)],
)
def test_read_labels_finds_images_of_mask_directory(
    tmp_path, mask_directory, image_directory, is_given
):
    write_pairs(tmp_path, image_directory + "/{}.jpg", mask_directory + "/{}.png")
    images = tmp_path / image_directory if is_given else None
    dataset = fewparts.read_labels(tmp_path / mask_directory, images)
    assert dataset.frames[2].image == tmp_path / image_directory / "2.jpg"
    assert dataset.frames[2].boxes.tolist() == BOXES


def test_read_labels_selects_split_of_masks(tmp_path):
    for split in ("train", "test"):
        write_pairs(tmp_path, split + "/images/{}.png", split + "/masks/{}.png")
    dataset = fewparts.read_labels(tmp_path, split="test")
    assert {frame.image.parent for frame in dataset.frames} == {tmp_path / "test/images"}


@given(values=st.lists(st.integers(1, 2**31 - 1), min_size=3, max_size=3, unique=True))
def test_read_labels_accepts_any_instance_ids(tmp_path_factory, values):
    files = {"a.png": draw_photo(), "a_masks.tif": draw_mask(values, dtype=np.int32)}
    dataset = fewparts.read_labels(write_images(tmp_path_factory.mktemp("masks"), files))
    assert sorted(dataset.frames[0].boxes.tolist()) == BOXES


def test_read_labels_reads_color_coded_instances(tmp_path):
    mask = draw_mask([(9, 0, 0), (0, 9, 0), (0, 0, 9)], dtype=np.uint8)
    dataset = fewparts.read_labels(write_pairs(tmp_path, "{}.png", "{}_masks.png", mask))
    assert dataset.frames[0].boxes.tolist() == BOXES


def test_read_labels_splits_binary_mask_into_regions(tmp_path):
    mask = draw_mask([255] * 3, dtype=np.uint8)
    dataset = fewparts.read_labels(write_pairs(tmp_path, "{}.png", "{}_masks.png", mask))
    assert dataset.frames[0].boxes.tolist() == [[5, 4, 27, 14], BOXES[2]]
    assert dataset.problems[0].startswith("binary masks")


def test_read_labels_reads_negative_pixels_as_ignore_regions(tmp_path):
    mask = draw_mask([1, 2, -1], dtype=np.int32)
    frame = fewparts.read_labels(write_pairs(tmp_path, "{}.png", "{}_masks.tif", mask)).frames[0]
    assert frame.boxes.tolist() == BOXES[:2]
    assert frame.ignore_regions.tolist() == BOXES[2:]


def test_read_labels_reads_one_mask_file_per_object(tmp_path):
    for name in ("a", "b"):
        files = {f"{name}/images/{name}.png": draw_photo()}
        for index, box in enumerate(BOXES):
            files[f"{name}/masks/{name}{index}.png"] = draw_mask([255], [box], np.uint8)
        write_images(tmp_path, files)
    assert [frame.boxes.tolist() for frame in fewparts.read_labels(tmp_path).frames] == [BOXES] * 2


def test_read_labels_reports_unpaired_files_and_skips_cellpose_flows(tmp_path):
    write_pairs(tmp_path, "{}.png", "{}_masks.png")
    extra_files = {"7.png": draw_photo(), "8_masks.png": draw_mask(), "0_flows.tif": draw_photo()}
    dataset = fewparts.read_labels(write_images(tmp_path, extra_files))
    assert len(dataset.frames) == 3
    assert dataset.problems == (
        f"masks with no image, left out: 1 ({tmp_path / '8_masks.png'})",
        f"images with no mask, left out: 1 ({tmp_path / '7.png'})",
    )


@pytest.mark.parametrize("class_names", [("mask", "no_mask"), ("hat", "mask"), ("cat", "dog")])
def test_read_labels_keeps_photos_as_class_directories(tmp_path, class_names):
    first, second = (name + "/{}.png" for name in class_names)
    dataset = fewparts.read_labels(write_pairs(tmp_path, first, second, draw_photo(9)))
    assert dataset.classes == class_names


CLASS_MASK = draw_mask([1, 2] * 4, [[6 * x, 2, 6 * x + 4, 9] for x in range(8)])


@pytest.mark.parametrize(
    ("image_pattern", "mask", "message"),
    [
        ("images/{}.png", draw_photo(), "not a label image"),
        ("images/{}.png", CLASS_MASK, "may be classes"),
        ("images/other{}.png", None, "no image has the name"),
    ],
)
def test_read_labels_refuses_unusable_masks(tmp_path, image_pattern, mask, message):
    with pytest.raises(fewparts.InputError, match=message):
        fewparts.read_labels(write_pairs(tmp_path, image_pattern, "masks/{}.png", mask))


def test_read_labels_refuses_cellpose_pickles(tmp_path):
    write_images(tmp_path, {"day/a.png": draw_photo(), "night/a.png": draw_photo()})
    np.save(tmp_path / "day/a_seg.npy", np.zeros(1))
    with pytest.raises(fewparts.InputError, match=r"a_seg\.npy.*PNG or TIFF"):
        fewparts.read_labels(tmp_path)
