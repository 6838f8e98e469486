"""Find and parse the label files at a path: one file, or all of those in an export's directory."""

from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

from fewparts.datasets.annotations import ParsedAnnotations
from fewparts.datasets.format_detection import (
    LabelFormat,
    UnsupportedFormatError,
    check_not_archive,
    detect_format,
)
from fewparts.datasets.formats import yolo_config, yolo_export
from fewparts.datasets.formats.coco import parse_coco
from fewparts.datasets.formats.csv_table import parse_csv
from fewparts.datasets.formats.cvat import parse_cvat
from fewparts.datasets.formats.dlib import parse_dlib
from fewparts.datasets.formats.instance_masks import read_instance_masks
from fewparts.datasets.formats.label_studio import parse_label_studio
from fewparts.datasets.formats.labelme import parse_labelme
from fewparts.datasets.formats.opencv import parse_opencv
from fewparts.datasets.formats.voc import parse_voc
from fewparts.datasets.image_lists import is_split_list, read_splits_from_lists
from fewparts.datasets.parsing import wrap_parse_errors
from fewparts.datasets.splits import infer_path_splits
from fewparts.errors import InputError
from fewparts.io.discovery import list_files
from fewparts.io.files import check_readable
from fewparts.utils.text import format_truncated_list

# Each takes a path and the content that `detect_format` returns. YOLO is absent because its files
# can only be parsed together.
PARSERS: dict[LabelFormat, Callable[[Path, Any], ParsedAnnotations]] = {
    LabelFormat.COCO: parse_coco,
    LabelFormat.CSV: parse_csv,
    LabelFormat.CVAT: parse_cvat,
    LabelFormat.DLIB: parse_dlib,
    LabelFormat.LABEL_STUDIO: parse_label_studio,
    LabelFormat.LABELME: parse_labelme,
    LabelFormat.OPENCV: parse_opencv,
    LabelFormat.VOC: parse_voc,
}
MAX_FORMATS_IN_MESSAGE = 5


def discover_annotations(
    path: Path, image_directory: Path | None = None
) -> tuple[LabelFormat, ParsedAnnotations] | None:
    """Return the format and the annotations at `path`; None for a directory with no label files.

    Raises:
        InputError: The labels are unreadable, malformed, or in an unsupported or mixed format.
    """
    if path.is_dir():
        return _read_directory(path, image_directory)
    check_readable(path)
    check_not_archive(path)
    if yolo_config.is_class_list(path) or yolo_config.is_config_file(path):
        config = yolo_config.read_yolo_config(path)
        export_paths = yolo_export.list_export_files(config)
        parsed = yolo_export.read_configured_export(config, export_paths)
        _infer_missing_splits(parsed, LabelFormat.YOLO, config.root_directory, export_paths)
        return LabelFormat.YOLO, parsed
    label_format, content = detect_format(path)
    if label_format is None:
        raise InputError(
            f"{path}: not a label file that fewparts knows; give COCO, YOLO, Pascal VOC, CVAT, "
            "LabelMe, Label Studio, dlib or OpenCV labels, or a CSV with the header "
            "image,class,xmin,ymin,xmax,ymax"
        )
    if label_format is LabelFormat.YOLO:
        return label_format, yolo_export.read_export_directory(path.parent, [path], [])
    return label_format, _parse_file(label_format, path, content)


def _parse_file(label_format: LabelFormat, path: Path, content: object) -> ParsedAnnotations:
    with wrap_parse_errors(path):
        return PARSERS[label_format](path, content)


def _read_directory(
    directory: Path, image_directory: Path | None
) -> tuple[LabelFormat, ParsedAnnotations] | None:
    paths = list_files(directory)
    files_by_format: dict[LabelFormat, dict[Path, ParsedAnnotations]] = defaultdict(dict)
    errors: dict[Path, InputError] = {}
    for path in paths:
        try:
            label_format, content = detect_format(path)
            if label_format is LabelFormat.YOLO:
                files_by_format[label_format][path] = ParsedAnnotations()  # Parsed together below.
            elif label_format is not None:
                parsed = _parse_file(label_format, path, content)
                files_by_format[label_format][path] = parsed
        except InputError as error:
            errors[path] = error
    if len(files_by_format) > 1:
        examples = [f"{name} ({next(iter(files))})" for name, files in files_by_format.items()]
        raise InputError(
            f"{directory}: it has labels as "
            f"{format_truncated_list(examples, MAX_FORMATS_IN_MESSAGE)}; give the file or "
            "directory of one format"
        )
    if not files_by_format:
        if masks := read_instance_masks(directory, paths, image_directory):
            return LabelFormat.MASKS, masks
        for path, read_error in errors.items():
            if path.suffix.lower() != ".txt":  # An unreadable text file may be just a README.
                raise read_error
        return None

    ((label_format, parsed_files),) = files_by_format.items()
    if label_format is LabelFormat.YOLO:
        label_paths = yolo_export.select_label_files(paths, parsed_files)
        parsed = yolo_export.read_export_directory(directory, label_paths, paths)
    else:
        parsed = _merge_files(label_format, parsed_files, errors)
    parsed.warnings += [
        str(error) for error in errors.values() if isinstance(error, UnsupportedFormatError)
    ]
    _infer_missing_splits(parsed, label_format, directory, paths)
    return label_format, parsed


def _merge_files(
    label_format: LabelFormat,
    parsed_files: dict[Path, ParsedAnnotations],
    errors: dict[Path, InputError],
) -> ParsedAnnotations:
    """Concatenate the label files of one format.

    A malformed file with the same suffix is a warning if it labels one image, and else an error.
    """
    suffixes = {path.suffix.lower() for path in parsed_files}
    label_errors = [
        error
        for path, error in errors.items()
        if path.suffix.lower() in suffixes and not isinstance(error, UnsupportedFormatError)
    ]
    if label_errors and not label_format.has_file_per_image:
        raise label_errors[0]
    merged = ParsedAnnotations(
        warnings=[f"{error} (its image is left out)" for error in label_errors]
    )
    use_file_splits = len({parsed.file_splits for parsed in parsed_files.values()}) > 1
    for parsed in parsed_files.values():
        if use_file_splits:
            for record in parsed.records:
                record.splits = record.splits or parsed.file_splits
        merged.extend(parsed)
    return merged


def _infer_missing_splits(
    parsed: ParsedAnnotations, label_format: LabelFormat, directory: Path, paths: list[Path]
) -> None:
    """Assign splits to the records that have none: from image lists, else from the label's path.

    Args:
        parsed: Modified in place.
        label_format: The format of `parsed`.
        directory: The export's directory.
        paths: All files of the export, which may include lists such as train.txt.
    """
    if all(record.splits for record in parsed.records):
        return
    label_paths = {record.label_path for record in parsed.records}
    has_file_per_image = label_format.has_file_per_image
    list_paths = []
    if has_file_per_image:
        list_paths = [path for path in paths if is_split_list(path) and path not in label_paths]
    parsed.auxiliary_paths += list_paths
    listed_splits = read_splits_from_lists(label_paths, list_paths)
    # A per-image label file is named after its image, so only its directory can name a split.
    relative_paths = {
        path: (path.parent if has_file_per_image else path).relative_to(directory)
        for path in label_paths
        if path.is_relative_to(directory)
    }
    path_splits = infer_path_splits(set(relative_paths.values()), are_files=not has_file_per_image)
    for record in parsed.records:
        record.splits = record.splits or listed_splits.get(record.label_path, frozenset())
        if not record.splits and record.label_path in relative_paths:
            record.splits = path_splits[relative_paths[record.label_path]]
