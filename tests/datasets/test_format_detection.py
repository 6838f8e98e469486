import pytest
from helpers.label_files import (
    write_files,
)

from fewparts import InputError, read_labels


@pytest.mark.parametrize(
    ("document", "format_name"),
    [
        ([{"image": "a.jpg", "label": [{"x": 15}], "annotation_id": 1}], "JSON-MIN"),
        ([{"image": "a.jpg", "annotations": []}], "Create ML"),
        ({"a.jpg1": {"filename": "a.jpg", "regions": []}}, "VIA"),
    ],
)
@pytest.mark.parametrize("relative_path", ["", "e.json"])
def test_read_labels_names_unsupported_format(tmp_path, relative_path, document, format_name):
    write_files(tmp_path, {"e.json": document, "images/a.jpg": None})
    with pytest.raises(InputError, match=format_name):
        read_labels(tmp_path / relative_path)


@pytest.mark.parametrize("name", ["export.zip", "export.tar.gz"])
def test_read_labels_rejects_archive(tmp_path, name):
    write_files(tmp_path, {name: "PK"})
    for path in (tmp_path, tmp_path / name):
        with pytest.raises(InputError, match="unzip it"):
            read_labels(path)
