import pytest
from helpers.label_files import (
    CAR,
    get_labels_by_path,
    make_csv_export,
    write_and_read_labels,
    write_export,
)

from fewparts import InputError, read_labels


@pytest.mark.parametrize(
    "text",
    [
        "filename,labels,xmin,ymin,xmax,ymax\na.jpg,car,30,30,70,70",
        "filename,width,height,class,xmin,ymin,xmax,ymax\na.jpg,200,100,car,30,30,70,70",
        "filename,width,height,class,xmin,ymin,xmax,ymax\na.jpg,40,40,car,30,30,70,70",
        "File,Tag,X,Y,W,H\nFile,Tag,X,Y,W,H\na.jpg,car,30,30,40,40",
        "image,class,x,y,w,h\na.jpg,car,30,30,40,40\nTotal,,30,30,40,40",
        "image,class,cx,cy,w,h\na.jpg,car,50,50,40,40",
        "a.jpg,30,30,70,70,car",
        "car,30,30,40,40,a.jpg,200,100",
        "ImageID,LabelName,XMin,XMax,YMin,YMax,IsGroupOf\na,car,.15,.35,.3,.7,0\na,car,0,1,0,1,1",
    ],
)
def test_read_labels_accepts_column_layouts(tmp_path, text):
    dataset = write_and_read_labels(tmp_path, "a.csv", text)
    assert get_labels_by_path(dataset, tmp_path) == {"a.jpg": [CAR]}
    assert dataset.problems == ()


@pytest.mark.parametrize("columns", ["x,y,box_width,box_height", "bbox_x,bbox_y,bbox_w,bbox_h"])
def test_read_labels_distinguishes_box_size_from_image_size(tmp_path, columns):
    text = f"image,class,{columns},width,height\na.jpg,car,10,10,40,40,200,100"
    (image,) = write_and_read_labels(tmp_path, "a.csv", text).frames
    assert image.boxes.tolist() == [[10, 10, 50, 50]]


@pytest.mark.parametrize("path_template", ["{}/b.jpg", "{}"])
def test_read_labels_uses_path_column_for_equal_file_names(tmp_path, path_template):
    rows = [f"b.jpg,{path_template.format(name)},car,1,1,9,9" for name in ("day", "night")]
    text = "\n".join(["filename,path,class,x1,y1,x2,y2", *rows])
    image_names = ["day/b.jpg", "night/b.jpg"]
    dataset = write_and_read_labels(tmp_path, "a.csv", text, image_names)
    assert list(get_labels_by_path(dataset, tmp_path)) == image_names


@pytest.mark.parametrize(
    ("columns", "values", "reported_column"),
    [
        ("class,angle_deg", "car,90", "angle"),
        ("name,type", "box1,car", "type"),
        ("Tierart", "Fuchs", "tierart"),
        ("target", "3", "target"),
        ("angle", "30", "angle"),
    ],
)
def test_read_labels_rejects_ambiguous_column(tmp_path, columns, values, reported_column):
    text = f"image,x1,y1,x2,y2,{columns}\na.jpg,1,1,9,9,{values}"
    with pytest.raises(InputError, match=reported_column):
        write_and_read_labels(tmp_path, "a.csv", text)


def test_read_labels_rejects_unquoted_decimal_commas(tmp_path):
    write_export(tmp_path, make_csv_export(), lambda text: text.replace(";", ","))
    with pytest.raises(InputError, match="decimal commas"):
        read_labels(tmp_path)


def test_read_labels_uses_default_class_without_class_column(tmp_path):
    text = "image,x,y,w,h,score,annotator\na.jpg,30,30,40,40,0.5,Kim"
    assert write_and_read_labels(tmp_path, "a.csv", text).classes == ("object",)
