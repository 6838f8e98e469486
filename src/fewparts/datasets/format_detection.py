"""Detect the label format of one file from its content."""

import enum
from pathlib import Path
from typing import NamedTuple

from fewparts.datasets.formats import csv_table, opencv, yolo, yolo_config
from fewparts.datasets.parsing import read_json, read_lines, read_text, read_xml, wrap_parse_errors
from fewparts.errors import InputError


class LabelFormat(enum.StrEnum):
    """A supported format of box labels. The values appear in the output of `fewparts check`."""

    COCO = "coco"
    CSV = "csv"
    CVAT = "cvat"
    DLIB = "dlib"
    LABEL_STUDIO = "label-studio"
    LABELME = "labelme"
    MASKS = "masks"
    OPENCV = "opencv"
    VOC = "voc"
    YOLO = "yolo"

    @property
    def has_file_per_image(self) -> bool:
        """Whether each image has its own label file."""
        return self in (LabelFormat.LABELME, LabelFormat.VOC, LabelFormat.YOLO)


class UnsupportedFormatError(InputError):
    """A valid file in a format that is recognized but not supported."""


class _JsonSignature(NamedTuple):
    keys: set[str]  # Of the document, or of its first item or value.
    format_name: str
    hint: str


FORMATS_BY_XML_ROOT = {
    "annotation": LabelFormat.VOC,
    "annotations": LabelFormat.CVAT,
    "dataset": LabelFormat.DLIB,
}
ARCHIVE_SUFFIXES = (".7z", ".bz2", ".gz", ".rar", ".tar", ".tgz", ".xz", ".zip")
IMAGEJ_TEXT_PREFIX = b" \tLabel\t"
EXPORT_COCO_HINT = "export the labels as COCO"
EXPORT_CSV_HINT = "export the labels as CSV"
EXPORT_JSON_HINT = "export the project as JSON"
UNSUPPORTED_JSON_SIGNATURES = (
    _JsonSignature({"annotation_id"}, "Label Studio's JSON-MIN", EXPORT_JSON_HINT),
    _JsonSignature({"annotator", "id"}, "Label Studio's JSON-MIN", EXPORT_JSON_HINT),
    _JsonSignature(
        {"image_id", "bbox"}, "a list of COCO results", "give the file that lists the images too"
    ),
    _JsonSignature({"image", "annotations"}, "Create ML's JSON", EXPORT_COCO_HINT),
    _JsonSignature({"imagefilename", "annotation"}, "Create ML's JSON", EXPORT_COCO_HINT),
    _JsonSignature({"_via_img_metadata"}, "VIA's JSON", EXPORT_COCO_HINT),
    _JsonSignature({"filename", "regions"}, "VIA's JSON", EXPORT_COCO_HINT),
    _JsonSignature({"asset", "regions"}, "VoTT's JSON", EXPORT_CSV_HINT),
    _JsonSignature({"assets", "tags"}, "VoTT's JSON", EXPORT_CSV_HINT),
    _JsonSignature({"items", "categories"}, "Datumaro's JSON", EXPORT_COCO_HINT),
    _JsonSignature({"objects", "size"}, "Supervisely's JSON", EXPORT_COCO_HINT),
)


def check_not_archive(path: Path) -> None:
    """Raise `InputError` if `path` has the suffix of an archive."""
    if path.suffix.lower() in ARCHIVE_SUFFIXES:
        raise InputError(f"{path}: this is an archive; unzip it, and give the directory")


def detect_format(path: Path) -> tuple[LabelFormat | None, object]:
    """Return the format of a file, or None if it has no labels, and the content for its parser.

    Raises:
        UnsupportedFormatError: The file has labels in a format that is not supported.
        InputError: The file is unreadable or has a syntax error.
    """
    suffix = path.suffix.lower()
    if suffix == ".json":
        return _detect_json_format(path, read_json(path))
    if suffix == ".xml":
        root = read_xml(path)
        return FORMATS_BY_XML_ROOT.get(root.tag), root
    if suffix in (".csv", ".tsv") or (suffix in (".txt", ".xls") and _is_imagej_text(path)):
        text = read_text(path)
        with wrap_parse_errors(path):
            table = csv_table.detect_csv_layout(text)
        if table:
            return LabelFormat.CSV, table
        if "annotation_id" in text.partition("\n")[0] and "original_width" in text:
            raise _make_unsupported_error(path, "Label Studio's CSV", EXPORT_JSON_HINT)
    elif suffix in (".txt", ".dat", ".info", ".lst") and not yolo_config.is_class_list(path):
        lines = read_lines(path)
        first_line = lines[0][1] if lines else ""
        if opencv.LINE_PATTERN.fullmatch(first_line):
            return LabelFormat.OPENCV, lines
        if suffix == ".txt" and yolo.LINE_PATTERN.fullmatch(first_line):
            return LabelFormat.YOLO, None
    return None, None


def _is_imagej_text(path: Path) -> bool:
    """Return whether a file starts as ImageJ's tab-separated results do, with an unnamed column."""
    with wrap_parse_errors(path), path.open("rb") as file:
        return file.read(len(IMAGEJ_TEXT_PREFIX)) == IMAGEJ_TEXT_PREFIX


def _detect_json_format(path: Path, document: object) -> tuple[LabelFormat | None, object]:
    first_object = document[0] if isinstance(document, list) and document else document
    if not isinstance(first_object, dict):
        return None, None
    keys = first_object.keys()
    if isinstance(document, list):
        if "data" in keys:
            return LabelFormat.LABEL_STUDIO, document
    elif "shapes" in keys:
        return LabelFormat.LABELME, document
    elif "data" in keys and keys & {"annotations", "completions"}:  # A single task.
        return LabelFormat.LABEL_STUDIO, [document]
    elif keys & {"images", "annotations"}:
        if path.name.startswith(("captions_", "image_info_")):
            raise _make_unsupported_error(
                path, "a COCO file without boxes", "give the instances file"
            )
        return LabelFormat.COCO, document
    for item in (first_object, next(iter(first_object.values()), None)):
        for signature in UNSUPPORTED_JSON_SIGNATURES:
            if isinstance(item, dict) and signature.keys <= item.keys():
                raise _make_unsupported_error(path, signature.format_name, signature.hint)
    return None, None


def _make_unsupported_error(path: Path, format_name: str, hint: str) -> UnsupportedFormatError:
    return UnsupportedFormatError(
        f"{path}: this is {format_name}, which fewparts does not read; {hint}"
    )
