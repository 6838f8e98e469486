from helpers.label_files import write_export

from fewparts import read_labels


def test_read_labels_marks_background_list_as_negative(tmp_path):
    files = {"info.dat": "images\\b.png 1 0 0 9 9\r\n", "bg.txt": "images\\straße 1.JPG\r\n"}
    images = read_labels(write_export(tmp_path, files)).frames
    assert [(len(image.boxes), image.is_negative) for image in images] == [(1, False), (0, True)]
