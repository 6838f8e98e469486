import numpy as np
import pytest
import tifffile
from helpers.label_files import list_labels, write_and_read_labels

from fewparts import InputError, read_labels

IMAGEJ_HEADER = " ,Label,Area,Mean,X,Y,BX,BY,Width,Height,Major,Minor,Angle,Slice\n"


def read_boxes(directory, text):
    dataset = write_and_read_labels(directory, "labels.csv", text)
    return list_labels(dataset, dataset.frames[0])


@pytest.mark.parametrize(
    "corner", ["left,top", "xmin,ymin", "BX,BY", "bbox_x,bbox_y", "roi_x,roi_y", "x0,y0"]
)
def test_csv_prefers_corner_to_centroid(tmp_path, corner):
    text = f"image,class,x,y,{corner},width,height\na.jpg,cell,48,41,30,20,40,40\n"
    assert read_boxes(tmp_path, text) == [("cell", 30, 20, 70, 60)]


@pytest.mark.parametrize("centroid", ["cx,cy", "centroid_x,centroid_y"])
def test_csv_reads_x_and_y_as_corner_beside_named_centroid(tmp_path, centroid):
    text = f"image,x,y,w,h,area,{centroid}\na.jpg,30,20,40,40,900,48,41\n"
    assert read_boxes(tmp_path, text) == [("object", 30, 20, 70, 60)]


@pytest.mark.parametrize("label", ["a.jpg", "a.jpg:0001-0041", "a"])
def test_csv_reads_imagej_results(tmp_path, label):
    text = f"{IMAGEJ_HEADER}1,{label},900,88.2,48.3,41.7,30,20,40,40,44.1,31.0,37.5,1\n"
    assert read_boxes(tmp_path, text) == [("object", 30, 20, 70, 60)]


def test_csv_does_not_read_imagej_label_as_class(tmp_path):
    text = "image,Label,BX,BY,Width,Height\na.jpg,a.jpg:0001-0041,30,20,40,40\n"
    assert read_boxes(tmp_path, text) == [("object", 30, 20, 70, 60)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("image,Area,Mean,X,Y,Width,Height\na.jpg,900,88,48,41,40,40\n", "centroid or a corner"),
        (IMAGEJ_HEADER + "1,a.jpg,9,8,4.8,4.1,3.25,2.6,4.55,3.9,4,3,0,1\n", "not in pixels"),
        (
            IMAGEJ_HEADER + "".join(f"1,a.jpg,9,8,5,4,3,2,4,4,4,3,0,{z}\n" for z in (1, 2)),
            "several slices",
        ),
    ],
)
def test_csv_refuses_ambiguous_measurements(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_boxes(tmp_path, text)


def test_csv_does_not_read_unnamed_index_column_as_class(tmp_path):
    assert read_boxes(tmp_path, ",image,x,y,w,h\n7,a.jpg,30,20,40,40\n")[0][0] == "object"


@pytest.mark.parametrize("name", ["Results.txt", "Results.xls"])
def test_read_labels_reads_tab_separated_imagej_results(tmp_path, name):
    text = " \tLabel\tBX\tBY\tWidth\tHeight\n1\ta.jpg\t30\t20\t40\t40\n"
    assert write_and_read_labels(tmp_path, name, text).frames[0].boxes.tolist() == [
        [30, 20, 70, 60]
    ]


def test_read_labels_refuses_whole_micrometers_but_not_pixels(tmp_path):
    calibration = {"imagej": True, "resolution": (0.5, 0.5), "metadata": {"unit": "um"}}
    tifffile.imwrite(tmp_path / "a.tif", np.zeros((99, 99), np.uint8), **calibration)
    path = tmp_path / "results.csv"
    path.write_text("Label,BX,BY,Width,Height\na.tif,31,20,40,30\n")
    assert read_labels(path).frames[0].boxes.tolist() == [[31, 20, 71, 50]]
    path.write_text("Label,BX,BY,Width,Height\na.tif,30,20,40,30\n")
    with pytest.raises(InputError, match="2 µm per pixel"):
        read_labels(path)
