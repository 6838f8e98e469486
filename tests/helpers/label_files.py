"""Label files for tests: one small dataset as each tool exports it, and minimal documents.

An export factory returns the text of each file by its relative path.
"""

import json

from PIL import Image

from fewparts import read_labels

IMAGE_SIZE = (200, 100)
LABELS = {
    "straße 1.JPG": [("car", 20, 10, 60, 50), ("vélo", 100, 40, 150, 90)],
    "b.png": [("car", 0, 0, 50, 25)],
}
CAR = ("car", 30, 30, 70, 70)  # The annotation that most of the minimal documents contain.


def make_coco_export():
    category_ids = {"car": 7, "vélo": 3}
    document = {
        "images": [
            {"id": index, "file_name": f"C:\\Users\\x\\images\\{name}", "width": 200, "height": 100}
            for index, name in enumerate(LABELS)
        ],
        "categories": [
            {"id": category_id, "name": name} for name, category_id in category_ids.items()
        ],
        "annotations": [
            {
                "image_id": index,
                "category_id": category_ids[name],
                "bbox": [x1, y1, x2 - x1, y2 - y1],
            }
            for index, boxes in enumerate(LABELS.values())
            for name, x1, y1, x2, y2 in boxes
        ],
    }
    return {"labels.json": json.dumps(document, indent=1)}


def make_yolo_export():
    files = {"data.yaml": "names:\n  0: car\n  1: vélo\n"}
    for image_name, boxes in LABELS.items():
        files[f"labels/{image_name[:-4]}.txt"] = "".join(
            f"{int(name != 'car')} {(x1 + x2) / 400} {(y1 + y2) / 200} {(x2 - x1) / 200} "
            f"{(y2 - y1) / 100}\n"
            for name, x1, y1, x2, y2 in boxes
        )
    return files


def make_voc_export():
    def format_object(name, x1, y1, x2, y2):
        edges = f"<xmin>{x1}</xmin><ymin>{y1}</ymin><xmax>{x2}</xmax><ymax>{y2}</ymax>"
        return f"<object><name>{name}</name><bndbox>{edges}</bndbox></object>\n"

    return {
        f"Annotations/{image_name[:-4]}.xml": f"<annotation><filename>{image_name}</filename>\n"
        f"{''.join(format_object(*box) for box in boxes)}</annotation>"
        for image_name, boxes in LABELS.items()
    }


def _format_image_elements(start_tag_template, format_box):
    return "".join(
        f"{start_tag_template.format(image_name)}\n"
        f"{''.join(format_box(*box) for box in boxes)}</image>\n"
        for image_name, boxes in LABELS.items()
    )


def make_cvat_export():
    def format_polygon(name, x1, y1, x2, y2):
        return f'<polygon label="{name}" points="{x1},{y1 + 5};{x2},{y1};{x1 + 9},{y2}"/>'

    images = _format_image_elements('<image name="{}" width="200" height="100">', format_polygon)
    return {"annotations.xml": f"<annotations><version>1.1</version>{images}</annotations>"}


def make_dlib_export():
    def format_box(name, x1, y1, x2, y2):
        attributes = f"top='{y1}' left='{x1}' width='{x2 - x1}' height='{y2 - y1}'"
        return f"<box {attributes}><label>{name}</label></box>"

    images = _format_image_elements("<image file='/home/x/images/{}'>", format_box)
    return {"set.xml": f"<dataset><images>{images}</images></dataset>"}


def make_labelme_export():
    files = {}
    for image_name, boxes in LABELS.items():
        document = {
            "shapes": [
                {"label": name, "points": [[x2, y2], [x1, y1]], "shape_type": "rectangle"}
                for name, x1, y1, x2, y2 in boxes
            ],
            "imagePath": f"..\\images\\{image_name}",
            "imageWidth": 200,
            "imageHeight": 100,
        }
        files[f"json/{image_name[:-4]}.json"] = json.dumps(document)
    return files


def make_label_studio_export():
    def make_result(name, x1, y1, x2, y2):
        value = {
            "x": x1 / 2,
            "y": y1,
            "width": (x2 - x1) / 2,
            "height": y2 - y1,
            "rectanglelabels": [name],
        }
        return {"original_width": 200, "original_height": 100, "value": value}

    tasks = [
        {
            "data": {"image": f"/data/upload/1/0a1b2c3d-{image_name}"},
            "annotations": [{"result": [make_result(*box) for box in boxes]}],
        }
        for image_name, boxes in LABELS.items()
    ]
    return {"export.json": json.dumps(tasks, indent=1)}


def make_opencv_export():
    lines = [
        f"images\\{image_name} {len(boxes)} "
        + " ".join(f"{x1} {y1} {x2 - x1} {y2 - y1}" for _, x1, y1, x2, y2 in boxes)
        for image_name, boxes in LABELS.items()
    ]
    return {"info.dat": "\n".join(lines)}


def make_csv_export():
    rows = [
        f"{image_name};{name};" + ";".join(f"{coordinate},0" for coordinate in box)
        for image_name, boxes in LABELS.items()
        for name, *box in boxes
    ]
    return {"boxes.csv": "\n".join(["File name;Label;xmin;ymin;xmax;ymax", *rows])}


# Exports of `LABELS`, by format name.
EXPORT_FACTORIES = {
    "coco": make_coco_export,
    "csv": make_csv_export,
    "cvat": make_cvat_export,
    "dlib": make_dlib_export,
    "label-studio": make_label_studio_export,
    "labelme": make_labelme_export,
    "opencv": make_opencv_export,
    "voc": make_voc_export,
    "yolo": make_yolo_export,
}


def make_rich_coco_export():
    image = {"id": "a", "file_name": "b.png", "width": "200", "height": 100, "split": "train"}
    image["fewparts"] = {"finished": True, "rejected": [[1, 1, 9, 9]]}
    lvis_image = {"id": 2, "coco_url": "http://x/straße 1.JPG", "width": 200, "height": 100}
    lvis_image |= {"not_exhaustive_category_ids": [1], "neg_category_ids": []}
    annotations = [
        {"bbox": ["30", "30,5", 40, 40], "iscrowd": None, "area": float("nan")},
        {"bbox": [30, 30, 70, 70], "bbox_mode": 0, "is_crowd": "true"},
        {"bbox": [80, 40, 40, 20], "attributes": {"rotation": 30, "occluded": False}},
        {"bbox": [], "segmentation": [[10, 10, 20, 10, 15, 20], [5, 5, 6, 6, 7, 5]]},
        {"bbox": None, "segmentation": [90, 30, 130, 30, 110, 70]},
        {"segmentation": {"size": [100, 200], "counts": [3030, 40, 60, 40, 16830]}},
        {"segmentation": {"size": [100, 200], "counts": "fn2X1l1" + "0" * 77 + "Ze<"}},
        {"segments_info": [{"category_id": 1, "bbox": [150, 30, 40, 40]}]},
    ]
    document = {
        "info": {"image_folder": "images"},
        "images": [image, lvis_image],
        "categories": [{"id": 1, "name": "car"}],
        "annotations": [{"image_id": "a", "category_id": "1"} | fields for fields in annotations],
    }
    return {"labels.json": json.dumps(document)}


def make_rich_labelme_export():
    shapes = [
        {"label": "car", "points": [[50, 50], [60, 50]], "shape_type": "circle", "flags": []},
        {"label": 7, "points": [[1, 1], [9, 1], ["5", 9]], "group_id": 1, "flags": None},
        {"label": 7, "points": [[20, 1], [29, 9]], "group_id": "1", "flags": {"ignore": False}},
        {"points": [[3, 3]], "shape_type": "point"},
    ]
    document = {"shapes": shapes, "imagePath": "images/b.png", "imageData": None}
    missing_image = {"shapes": [], "imagePath": "missing.png", "imageData": "bm8="}
    return {"b.json": json.dumps(document), "missing.json": json.dumps(missing_image)}


def make_rich_label_studio_export():
    size = {"original_width": 200, "original_height": 100, "to_name": "image", "item_index": 0}
    results = [
        {"id": "a", "value": {"x": 40, "y": 30, "width": 20, "height": 20, "rotation": 30}},
        {"id": "a", "from_name": "type", "value": {"taxonomy": [["vehicle", "car"]]}},
        {"id": "b", "value": {"x": 20, "y": 50, "radiusX": 5, "radiusY": 9, "choices": ["bus"]}},
        {"id": "c", "value": {"points": [[1, 1], [9, 1], [5, 9]], "polygonlabels": ["car"]}},
        {"id": "d", "value": {"x": 5, "y": 5, "keypointlabels": ["wheel"]}},
    ]
    submissions = [
        {"result": [size | result for result in results], "updated_at": "2024-02-01"},
        {"result": [], "updated_at": "2024-01-01", "ground_truth": False},
        {"result": None, "was_cancelled": True},
    ]
    tasks = [
        {"data": {"image": ["/data/local-files/?d=b.png"]}, "annotations": submissions},
        {"data": {"image": "straße 1.JPG", "split": "val"}, "completions": [], "predictions": [1]},
    ]
    return {"export.json": json.dumps(tasks)}


def make_rich_cvat_export():
    text = """<annotations><meta><task><id>1</id><labels><label><name>car</name></label></labels>
    <original_size><width>200</width><height>100</height></original_size></task></meta>
    <image name="b.png" width="200" height="100">
    <box label="car" xtl="80" ytl="40" xbr="120" ybr="60" rotation="30"/>
    <ellipse label="car" cx="30" cy="30" rx="9" ry="5" rotation="10"/>
    <mask label="car" left="1" top="60" width="9" height="9" group_id="2"/>
    <points label="car" points="1,1"/></image>
    <track label="car" task_id="1"><box frame="3" outside="0" xtl="1" ytl="1" xbr="9" ybr="9">
    <attribute name="ignore">true</attribute></box></track></annotations>"""
    return {"annotations.xml": text}


def make_rich_voc_export():
    text = """<annotation><size><width>200</width><height>100</height></size>
    <object><name>car</name><robndbox><cx>50</cx><cy>50</cy><w>20</w><h>10</h><angle>0.5</angle>
    </robndbox></object><object><name>bus</name><attributes>rotation=10, ignore=0</attributes>
    <polygon><pt><x>90</x><y>30</y></pt><pt><x>120</x><y>70</y></pt></polygon></object>
    </annotation>"""
    return {"b.xml": text}


def make_rich_yolo_export():
    return {
        "data.yaml": "path: .\ntrain: [images]\nval: val.txt\nnc: 2\nnames: obj.names\n",
        "obj.names": "car\nbus\n",
        "val.txt": "images/b.png\n",
        "labels/b.txt": "0 0.25 0.5 0.2 0.4 0.9\n1 0.15 0.3 0.35 0.3 0.2 0.7\n",
    }


def make_rich_csv_export():
    rows = [
        "filename,folder,split,class,cx,cy,w,h,width,height,angle,difficult",
        "b.png,images,train,car,50,50,40,40,200,100,0,0",
        "straße 1.JPG,images,val,,,,,,,,,",
    ]
    return {"boxes.csv": "\n".join(rows)}


# Exports that use the optional fields and the less common shapes of their format.
RICH_EXPORT_FACTORIES = {
    "rich-coco": make_rich_coco_export,
    "rich-csv": make_rich_csv_export,
    "rich-cvat": make_rich_cvat_export,
    "rich-label-studio": make_rich_label_studio_export,
    "rich-labelme": make_rich_labelme_export,
    "rich-voc": make_rich_voc_export,
    "rich-yolo": make_rich_yolo_export,
}


def write_export(directory, files, transform_text=str):
    """Write label `files`, the images of `LABELS`, and a file manager's hidden files."""
    for name, text in (files | {".DS_Store": "\0", "images/Thumbs.db": "\0"}).items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(transform_text(text).encode())
    for name in LABELS:
        Image.new("RGB", IMAGE_SIZE).save(directory / "images" / name)
    return directory


def write_files(directory, files):
    """Write `files` by name: a blank image for None, text for a string, and otherwise JSON."""
    for name, content in files.items():
        path = directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            Image.new("RGB", IMAGE_SIZE).save(path)
        else:
            path.write_text(content if isinstance(content, str) else json.dumps(content), "utf-8")
    return directory


def write_and_read_labels(directory, name, content, image_names=("a.jpg",), split="all"):
    """Write one label file and blank images, and return the dataset that is read from the file."""
    write_files(directory, {name: content} | dict.fromkeys(image_names))
    return read_labels(directory / name, split=split)


def list_labels(dataset, image):
    """Return (class name, x1, y1, x2, y2) for each box of `image`, rounded to whole pixels."""
    return [
        (dataset.classes[class_id], *box.round().tolist())
        for class_id, box in zip(image.class_ids, image.boxes, strict=True)
    ]


def get_labels_by_path(dataset, directory):
    """Return the result of `list_labels` by each image's path relative to `directory`."""
    return {
        annotated.image.relative_to(directory).as_posix(): list_labels(dataset, annotated)
        for annotated in dataset.frames
    }


def make_voc_document(object_children=""):
    """Return VOC XML with one car at (60, 40, 140, 60), and `object_children` in its element."""
    box = "<bndbox><xmin>60</xmin><ymin>40</ymin><xmax>140</xmax><ymax>60</ymax></bndbox>"
    return f"<annotation><object><name>car</name>{box}{object_children}</object></annotation>"


def make_coco_document(image_names=("a.jpg",), annotations=({"bbox": [30, 30, 40, 40]},), **fields):
    """Return a COCO document in which every image has all `annotations`, of the class car."""
    return {
        "images": [{"id": index, "file_name": name} for index, name in enumerate(image_names)],
        "categories": [{"id": 1, "name": "car"}],
        "annotations": [
            {"image_id": index, "category_id": 1} | annotation
            for index in range(len(image_names))
            for annotation in annotations
        ],
    } | fields
