from helpers.label_files import (
    CAR,
    get_labels_by_path,
    make_voc_document,
    make_voc_export,
    write_and_read_labels,
    write_export,
)

from fewparts import read_labels

ATTRIBUTE = "<attributes><attribute><name>{}</name><value>{}</value></attribute></attributes>"


def test_read_labels_applies_rotation_attribute(tmp_path):
    document = make_voc_document(ATTRIBUTE.format("rotation", 90))
    dataset = write_and_read_labels(tmp_path, "a.xml", document)
    assert get_labels_by_path(dataset, tmp_path) == {"a.jpg": [("car", 90, 10, 110, 90)]}


def test_read_labels_applies_ignore_attribute(tmp_path):
    document = make_voc_document(ATTRIBUTE.format("is_crowd", True))
    dataset = write_and_read_labels(tmp_path, "a.xml", document)
    assert len(dataset.frames[0].ignore_regions) == 1
    assert dataset.classes == ()


def test_read_labels_ignores_difficult_objects_and_dont_care_class(tmp_path):
    def mark_ignored(text):
        difficult = "</name><difficult>1</difficult><bndbox><xmin>0"
        return text.replace("vélo", "DontCare").replace("</name><bndbox><xmin>0", difficult)

    dataset = read_labels(write_export(tmp_path, make_voc_export(), mark_ignored))
    assert dataset.classes == ("car",)
    assert [len(image.ignore_regions) for image in dataset.frames] == [1, 1]


def test_read_labels_reads_labelme_xml_polygons_except_deleted(tmp_path):
    polygon = "<polygon><pt><x>30</x><y>30</y></pt><pt><x>70</x><y>70</y></pt></polygon>"
    objects = "".join(
        f"<object><name>{name}</name><deleted>{deleted}</deleted>{polygon}</object>"
        for deleted, name in enumerate(("car", "bus"))
    )
    dataset = write_and_read_labels(tmp_path, "a.xml", f"<annotation>{objects}</annotation>")
    assert get_labels_by_path(dataset, tmp_path) == {"a.jpg": [CAR]}
