"""Write detections as CSV, COCO, YOLO or VOC labels, which `train` and other tools can read."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, TextIO
from xml.etree import ElementTree

from fewparts.detections import Detections
from fewparts.errors import InputError
from fewparts.io import tables
from fewparts.io.files import get_relative_path, is_pipe_or_device, write_file
from fewparts.utils.text import escape_control_characters

OUTPUT_FORMATS = ("csv", "coco", "yolo", "voc")
CSV_COLUMNS = ("image", "class", "confidence", "xmin", "ymin", "xmax", "ymax")
CSV_VIDEO_COLUMNS = ("frame", "seconds")
PER_IMAGE_SUFFIXES = {"yolo": ".txt", "voc": ".xml"}
# This identifies the COCO files that users already have as fewparts's output. Do not reword it.
COCO_DESCRIPTION = "Model-labelled by fewparts"
COORDINATE_DECIMALS = 2
CONFIDENCE_DECIMALS = 4
TIMESTAMP_DECIMALS = 3


class ImageResult(NamedTuple):
    """The detections in one image or video frame.

    Attributes:
        source: The path or name of the image or video.
        output_name: A relative path without a suffix, unique among the inputs.
        detections: The detected objects.
        frame_number: The position in a video, counted from 1.
        timestamp: The time from the start of a video, in seconds.
    """

    source: str
    output_name: Path
    detections: Detections
    frame_number: int | None = None
    timestamp: float | None = None


def _iter_rounded_detections(detections: Detections) -> Iterator[tuple[list[float], float, int]]:
    """Iterate over (xyxy box, confidence, class ID), as rounded Python numbers."""
    return zip(
        detections.xyxy.astype(float).round(COORDINATE_DECIMALS).tolist(),
        detections.confidence.astype(float).round(CONFIDENCE_DECIMALS).tolist(),
        detections.class_id.tolist(),
        strict=True,
    )


def write_csv(results: Iterable[ImageResult], file: TextIO, has_video: bool = False) -> None:
    """Write one row for each detection. `has_video` adds the `frame` and `seconds` columns."""

    def iter_rows() -> Iterator[list[object]]:
        for result in results:
            video_cells: list[object] = []
            if has_video:
                seconds = result.timestamp
                if seconds is not None:
                    seconds = round(seconds, TIMESTAMP_DECIMALS)
                video_cells = [result.frame_number, seconds]
            classes = result.detections.classes
            for box, confidence, class_id in _iter_rounded_detections(result.detections):
                yield [result.source, classes[class_id], confidence, *box, *video_cells]

    header = CSV_COLUMNS + CSV_VIDEO_COLUMNS if has_video else CSV_COLUMNS
    tables.write_csv(file, header, iter_rows())


def write_coco(
    results: Iterable[ImageResult],
    file: TextIO,
    classes: tuple[str, ...],
    image_directory: Path,
    output_path: Path | None,
) -> None:
    """Write one COCO document.

    Args:
        results: One for each image or frame.
        file: The open output.
        classes: The model's class names. Category IDs count from 1.
        image_directory: What `file_name` is relative to, as labeling tools expect.
        output_path: The final path of `file`, to which `info.image_folder` is relative.
    """
    images = []
    annotations: list[dict[str, object]] = []
    for image_id, result in enumerate(results, 1):
        images.append(_make_coco_image(image_id, result, image_directory))
        for (x1, y1, x2, y2), confidence, class_id in _iter_rounded_detections(result.detections):
            width = round(x2 - x1, COORDINATE_DECIMALS)
            height = round(y2 - y1, COORDINATE_DECIMALS)
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    "image_id": image_id,
                    "category_id": class_id + 1,
                    "bbox": [x1, y1, width, height],
                    "area": round(width * height, COORDINATE_DECIMALS),
                    "segmentation": [],
                    "iscrowd": 0,
                    "score": confidence,
                }
            )
    info = {"description": COCO_DESCRIPTION}
    if output_path and not is_pipe_or_device(output_path):
        info["image_folder"] = get_relative_path(
            image_directory.resolve(), output_path.resolve().parent
        )
    document = {
        "info": info,
        "images": images,
        "annotations": annotations,
        "categories": [{"id": index, "name": name} for index, name in enumerate(classes, 1)],
    }
    print(json.dumps(document), file=file)


def _make_coco_image(
    image_id: int, result: ImageResult, image_directory: Path
) -> dict[str, object]:
    file_name = result.source
    if Path(result.source).is_file():
        file_name = get_relative_path(Path(result.source), image_directory)
    height, width = result.detections.shape
    image: dict[str, object] = {
        "id": image_id,
        "file_name": file_name,
        "width": width,
        "height": height,
    }
    if result.frame_number is not None:
        image["frame"] = result.frame_number
        image["seconds"] = result.timestamp
    image["scaling"] = result.detections.scaling
    return image


def write_per_image_labels(
    results: Iterable[ImageResult],
    label_format: str,
    output_directory: Path,
    classes: tuple[str, ...],
    overwrite: bool,
) -> list[Path]:
    """Write one label file for each image, in the `label_format` `yolo` or `voc`.

    Returns:
        The existing files that were kept because `overwrite` is false. They may have been edited.

    Raises:
        InputError: `output_directory` has a YOLO class list with other classes.
    """
    if label_format == "yolo":
        _write_yolo_class_files(output_directory, classes)
    format_labels = _format_yolo_labels if label_format == "yolo" else _format_voc_labels
    kept_paths = []
    for result in results:
        path = output_directory / f"{result.output_name}{PER_IMAGE_SUFFIXES[label_format]}"
        if path.exists() and not overwrite:
            kept_paths.append(path)
        else:
            write_file(path, format_labels(result))
    return kept_paths


def _write_yolo_class_files(output_directory: Path, classes: tuple[str, ...]) -> None:
    class_list_path = output_directory / "classes.txt"
    text = "".join(f"{escape_control_characters(name)}\n" for name in classes)
    if class_list_path.exists() and class_list_path.read_bytes().split() != text.encode().split():
        raise InputError(
            f"{class_list_path}: it lists other classes than the model's; choose another directory"
        )
    write_file(class_list_path, text)
    config_path = output_directory / "data.yaml"  # supervision reads the names from this file.
    if not config_path.exists():
        write_file(config_path, f"names: {json.dumps(classes, ensure_ascii=False)}\n")


def _format_yolo_labels(result: ImageResult) -> str:
    height, width = result.detections.shape
    return "".join(
        f"{class_id} {(x1 + x2) / 2 / width:.6f} {(y1 + y2) / 2 / height:.6f} "
        f"{(x2 - x1) / width:.6f} {(y2 - y1) / height:.6f}\n"
        for (x1, y1, x2, y2), _, class_id in _iter_rounded_detections(result.detections)
    )


def _format_voc_labels(result: ImageResult) -> str:
    root = ElementTree.Element("annotation")
    _add_text_elements(
        root,
        {
            "folder": result.output_name.parent.name,
            "filename": Path(result.source).name,
            "segmented": 0,
        },
    )
    height, width = result.detections.shape
    _add_text_elements(
        ElementTree.SubElement(root, "size"), {"width": width, "height": height, "depth": 3}
    )
    for box, _, class_id in _iter_rounded_detections(result.detections):
        element = ElementTree.SubElement(root, "object")
        class_name = result.detections.classes[class_id]
        _add_text_elements(
            element, {"name": class_name, "pose": "Unspecified", "truncated": 0, "difficult": 0}
        )
        x1, y1, x2, y2 = map(round, box)
        _add_text_elements(
            ElementTree.SubElement(element, "bndbox"),
            {"xmin": x1, "ymin": y1, "xmax": x2, "ymax": y2},
        )
    ElementTree.indent(root)
    return ElementTree.tostring(root, "unicode") + "\n"


def _add_text_elements(parent: ElementTree.Element, values_by_tag: dict[str, object]) -> None:
    for tag, value in values_by_tag.items():
        ElementTree.SubElement(parent, tag).text = escape_control_characters(value)
