import pytest
from helpers.label_files import (
    CAR,
    get_labels_by_path,
    write_and_read_labels,
    write_files,
)

from fewparts import InputError, read_labels

RECTANGLE = {"x": 15, "y": 30, "width": 20, "height": 40}


def make_tasks(data, *results):
    size = {"original_width": 200, "original_height": 100}
    return [{"data": data, "annotations": [{"result": [size | result for result in results]}]}]


@pytest.mark.parametrize(
    ("data", "targets"),
    [
        ({"left": "a.jpg", "right": "b.jpg"}, ({"to_name": "left"}, {"to_name": "right"})),
        ({"pages": ["a.jpg", "b.jpg"]}, ({"item_index": 0}, {"item_index": 1})),
    ],
)
def test_read_labels_assigns_regions_to_their_images(tmp_path, data, targets):
    results = [
        {"value": RECTANGLE | {"rectanglelabels": [name]}, "image_rotation": 90} | target
        for name, target in zip(("car", "bus"), targets, strict=True)
    ]
    tasks = make_tasks(data, *results)
    dataset = write_and_read_labels(tmp_path, "e.json", tasks, ("a.jpg", "b.jpg"))
    assert get_labels_by_path(dataset, tmp_path) == {"a.jpg": [CAR], "b.jpg": [("bus", *CAR[1:])]}


@pytest.mark.parametrize("value", [{"choices": ["car"]}, {"taxonomy": [["vehicle", "car"]]}])
def test_read_labels_uses_region_choice_as_class(tmp_path, value):
    region_results = {"id": "a", "value": RECTANGLE}, {"id": "a", "value": value}
    image_result = {"id": "b", "value": {"choices": ["night"]}}
    tasks = make_tasks({"image": "a.jpg"}, *region_results, image_result)
    dataset = write_and_read_labels(tmp_path, "e.json", tasks)
    assert get_labels_by_path(dataset, tmp_path) == {"a.jpg": [CAR]}


@pytest.mark.parametrize(
    ("selected_fields", "other_fields"),
    [
        ({"updated_at": "2024-02-01"}, {"updated_at": "2024-01-01"}),
        ({"updated_at": "2024-01-01", "ground_truth": True}, {"updated_at": "2024-02-01"}),
        ({"updated_at": 1700000000}, {"updated_at": 900000000}),
        ({}, {"was_cancelled": True, "result": None}),
    ],
)
def test_read_labels_selects_ground_truth_else_newest(tmp_path, selected_fields, other_fields):
    selected = {"result": [{"value": RECTANGLE | {"rectanglelabels": ["car"]}}]} | selected_fields
    task = {"data": {"image": "a.jpg"}, "annotations": [selected, {"result": []} | other_fields]}
    dataset = write_and_read_labels(tmp_path, "e.json", [task])
    assert get_labels_by_path(dataset, tmp_path) == {"a.jpg": [CAR]}


@pytest.mark.parametrize(
    ("data", "result", "cause"),
    [
        ({"l": "a.jpg", "r": "b.jpg"}, {"to_name": "one", "value": RECTANGLE}, "to_name"),
        ({"l": "a.jpg"}, {"item_index": 1, "value": RECTANGLE}, "item_index"),
        ({"l": "a.jpg"}, {"value": RECTANGLE | {"choices": ["car", "red"]}}, "choices"),
        ({"video": "a.mp4"}, {"value": {"sequence": []}}, "sequence"),
    ],
)
@pytest.mark.parametrize("relative_path", ["", "e.json"])
def test_read_labels_rejects_ambiguous_result(tmp_path, relative_path, data, result, cause):
    write_files(tmp_path, {"e.json": make_tasks(data, result), "images/a.jpg": None})
    with pytest.raises(InputError, match=cause):
        read_labels(tmp_path / relative_path)
