"""CSV: one box in each row, with the columns identified from the header."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from fewparts.datasets.annotations import (
    DEFAULT_CLASS,
    Annotation,
    Box,
    ImageRecord,
    ImageSize,
    ParsedAnnotations,
    compute_bounding_box,
    xywh_to_box,
)
from fewparts.datasets.formats import measurement_tables, open_images
from fewparts.datasets.ignore_flags import has_ignore_flag, is_ignore_flag
from fewparts.datasets.parsing import MalformedDataError, parse_number, wrap_parse_errors
from fewparts.datasets.splits import parse_split_name, to_split_set
from fewparts.datasets.writers import CSV_COLUMNS
from fewparts.images.reading import is_image_file
from fewparts.io.tables import escape_formula
from fewparts.utils.text import format_count, format_truncated_list

# Column names are compared without case, spaces or punctuation. Each tuple is in priority order.
IMAGE_COLUMNS = (
    *("image", "filename", "file", "imagename", "imagepath", "filepath", "path", "imagefile"),
    *("imagefilename", "img", "imgname", "imgpath", "fname", "photo", "imageid", "frame"),
)
CLASS_COLUMNS = (
    *("class", "label", "classname", "labelname", "category", "categoryname", "classes"),
    *("labels", "classlabel", "cls", "species", "tag", "tags", "tagname", "objectclass"),
    *("objectname", "objecttype", "name", "classid", "categoryid", "labelid"),
)
SPLIT_COLUMNS = ("split", "subset", "set", "partition")
DIRECTORY_COLUMNS = ("folder", "directory", "dir")
PATH_COLUMNS = ("imagepath", "filepath", "imgpath", "path")
IMAGE_SIZE_COLUMNS = (("imagewidth", "imageheight"), ("imgwidth", "imgheight"), ("width", "height"))
CLASS_LIKE_PATTERN = re.compile("class|label|categor|target|kind|type|^object$")
METADATA_PATTERN = re.compile(
    "annotator|author|camera|comment|created|date|labell?e[dr]|note|pose|source|time|updated|url"
    "|user|video|^(u?u?id|occluded|truncated)$"
)
ANGLE_PATTERN = re.compile("(b?box)?(rotation|rot|angle|theta)(deg(rees)?|rad(ians)?)?")

# A box is two corners, or an origin (top left or center) and a size.
CORNER_COLUMNS = (
    ("xmin", "ymin", "xmax", "ymax"),
    ("x1", "y1", "x2", "y2"),
    ("left", "top", "right", "bottom"),
)
CENTER_COLUMNS = (
    ("cx", "cy"),
    ("xcenter", "ycenter"),
    ("centerx", "centery"),
    ("xcentre", "ycentre"),
    ("centrex", "centrey"),
)
BOX_PREFIXES = ("bbox", "box", "bb", "rect", "object", "obj")
# Beside a column that is named as a corner, `x` and `y` are a centroid. Beside one that is named as
# a center, they are the corner.
ORIGIN_COLUMNS = (
    *(("left", "top"), ("xmin", "ymin"), measurement_tables.IMAGEJ_CORNER_COLUMNS),
    *((f"{prefix}x", f"{prefix}y") for prefix in BOX_PREFIXES),
    *(("x", "y"), *CENTER_COLUMNS),
)
# `width` has the lowest priority: next to any other size column, it is the image's width.
BOX_SIZE_COLUMNS = (
    *(
        (prefix + width, prefix + height)
        for prefix in BOX_PREFIXES
        for width, height in (("w", "h"), ("width", "height"))
    ),
    *(("w", "h"), ("width", "height")),
)
BOX_COLUMNS = (
    *CORNER_COLUMNS,
    *(origin + size for origin in ORIGIN_COLUMNS for size in BOX_SIZE_COLUMNS),
)
# These two tools write no header. In both, the box is in the second to fifth columns.
RETINANET_COLUMNS = ("image", "x1", "y1", "x2", "y2", "class")
MAKESENSE_COLUMNS = ("class", "x", "y", "w", "h", "image", "imagewidth", "imageheight")

# How far into the file the header may be, below a title.
HEADER_SEARCH_CHARACTERS = 20_000
HEADER_SEARCH_LINES = 20
MAX_NORMALIZED_COORDINATE = 1.5  # If no coordinate is larger, they are fractions of the image size.
NUMBER_PATTERN = re.compile(r"[-+]?[\d.,]+(e[-+]?\d+)?", re.IGNORECASE)
NON_TEXT_VALUES = ("", "true", "false", "yes", "no", "nan", "na", "n/a", "null", "none")


@dataclass(frozen=True, kw_only=True)
class CsvTable:
    """The text of a CSV file and its detected layout.

    Attributes:
        text: The whole file.
        delimiter: The column separator.
        columns: The normalized column names.
        header_row_count: The rows up to and including the header; 0 if there is no header.
        box_columns: The four columns that define a box.
    """

    text: str
    delimiter: str
    columns: tuple[str, ...]
    header_row_count: int
    box_columns: tuple[str, ...]


class _Row(NamedTuple):
    line_number: int
    cells: dict[str, str]  # By column name. A short row lacks the last columns.


def _normalize_column_name(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()


def detect_csv_layout(text: str) -> CsvTable | None:
    """Return the table in `text`, or None if no early row identifies an image and a box."""
    first_lines = text[:HEADER_SEARCH_CHARACTERS].splitlines()[:HEADER_SEARCH_LINES]
    for delimiter in ",;\t|":
        rows = list(csv.reader(first_lines, delimiter=delimiter, skipinitialspace=True))
        for columns, header_row_count, box_columns in _iter_candidate_column_layouts(rows):
            return CsvTable(
                text=text,
                delimiter=delimiter,
                columns=columns,
                header_row_count=header_row_count,
                box_columns=box_columns,
            )
    return None


class _ColumnLayout(NamedTuple):
    columns: tuple[str, ...]
    header_row_count: int
    box_columns: tuple[str, ...]


def _iter_candidate_column_layouts(rows: list[list[str]]) -> Iterator[_ColumnLayout]:
    """Yield the layouts that fit `rows`, in priority order."""
    for row_number, row in enumerate(rows, 1):
        columns = tuple(map(_normalize_column_name, row))
        if measurement_tables.is_imagej_table(columns):
            columns = _rename_imagej_label(columns, rows[row_number : row_number + 1])
        box_columns = next((names for names in BOX_COLUMNS if set(names) <= set(columns)), None)
        if box_columns and set(IMAGE_COLUMNS) & set(columns):
            yield _ColumnLayout(columns, row_number, box_columns)
    first_row = next(filter(any, rows), [])
    for columns in (RETINANET_COLUMNS, MAKESENSE_COLUMNS):
        if len(first_row) == len(columns):
            cells = dict(zip(columns, map(str.strip, first_row), strict=True))
            box_columns = columns[1:5]
            is_numeric = all(NUMBER_PATTERN.fullmatch(cells[name] or "0") for name in box_columns)
            if is_numeric and is_image_file(Path(cells["image"])):
                yield _ColumnLayout(columns, 0, box_columns)


def _rename_imagej_label(columns: tuple[str, ...], first_rows: list[list[str]]) -> tuple[str, ...]:
    """Rename ImageJ's `Label` column if it holds image titles, which are not classes."""
    if set(IMAGE_COLUMNS).intersection(columns) <= {"frame"}:
        new_name = "image"
    else:
        labels = [dict(zip(columns, row, strict=False)).get("label", "") for row in first_rows]
        has_titles = any(
            is_image_file(Path(measurement_tables.parse_image_title(label))) for label in labels
        )
        new_name = "source" if has_titles else "label"
    return tuple(new_name if name == "label" else name for name in columns)


def parse_csv(path: Path, table: CsvTable) -> ParsedAnnotations:
    """Parse `table`, the contents of the CSV file at `path`."""
    rows = list(_iter_rows(path, table))
    image_column = next(name for name in IMAGE_COLUMNS if name in table.columns)
    class_column = _find_class_column(table, rows)
    row_cells = [row.cells for row in rows]
    if measurement_tables.is_imagej_table(table.columns):
        for cells in row_cells:
            cells[image_column] = measurement_tables.parse_image_title(cells.get(image_column, ""))
            cells.pop("angle", None)  # That of the fitted ellipse; the rectangle is axis-aligned.
        measurement_tables.check_imagej_rows(row_cells, image_column)
    elif table.box_columns[:2] == ("x", "y") and table.header_row_count:
        size_columns = table.box_columns[2:]
        origin_columns = measurement_tables.select_origin_columns(
            table.columns, size_columns, row_cells
        )
        table = replace(table, box_columns=(*origin_columns, *size_columns))
    for name in (image_column, class_column, *table.box_columns):
        if name and table.columns.count(name) > 1:
            raise MalformedDataError(f"two columns are named {name}", "remove or rename one")
    # `fewparts detect` writes image paths relative to the working directory, not to the CSV file.
    is_detect_output = table.columns[: len(CSV_COLUMNS)] == CSV_COLUMNS
    base_directories = (path.parent, Path()) if is_detect_output else ()

    records: dict[tuple[str, str, frozenset[str]], ImageRecord] = {}
    unnamed_count = 0
    for line_number, cells in rows:
        with wrap_parse_errors(path, f"line {line_number}"):
            if not cells.get(image_column):
                raise MalformedDataError(f"column {image_column} is empty")
            # A column with no name, such as a row number, is not the class.
            class_name = cells.get(class_column) if class_column else None
            if cells[image_column].casefold() == "total" and not class_name:
                continue  # A spreadsheet's row of sums.
            directory, file_name = _get_image_directory_and_name(cells, image_column)
            splits = to_split_set(parse_split_name(_get_first_value(cells, SPLIT_COLUMNS)))
            record = records.get((directory, file_name, splits))
            if record is None:
                needs_directory = directory and Path(file_name).name == file_name
                record = ImageRecord(
                    image_name=f"{directory}/{file_name}" if needs_directory else file_name,
                    label_path=path,
                    annotations=[],
                    splits=splits,
                    base_directories=base_directories,
                    may_be_calibrated=measurement_tables.is_imagej_table(table.columns),
                )
                records[directory, file_name, splits] = record
            record.declared_size = _parse_image_size(cells, table) or record.declared_size
            # A row with no box lists an image with no objects.
            if record.annotations is not None and any(map(cells.get, table.box_columns)):
                box = _parse_box(cells, table)
                record.annotations.append(
                    Annotation(class_name or DEFAULT_CLASS, box, has_ignore_flag(cells))
                )
                if class_column and not class_name:
                    unnamed_count += 1

    parsed = ParsedAnnotations(records=list(records.values()))
    boxes = [annotation.box for record in parsed.records for annotation in record.annotations or ()]
    if boxes and max(map(max, boxes)) <= MAX_NORMALIZED_COORDINATE:
        for record in parsed.records:
            record.is_normalized = True
    open_images.resolve_class_names(path, parsed)
    if unnamed_count:
        parsed.warnings.append(
            f"{path}: {class_column} is empty for {format_count(unnamed_count, 'box')}, read as "
            f"{DEFAULT_CLASS}"
        )
    return parsed


def _iter_rows(path: Path, table: CsvTable) -> Iterator[_Row]:
    """Yield the non-empty data rows."""
    reader = csv.reader(io.StringIO(table.text), delimiter=table.delimiter, skipinitialspace=True)
    first_box_column = table.box_columns[0]
    for row_number, row in enumerate(reader, 1):
        cells = dict(zip(table.columns, map(_unescape_cell, row), strict=False))
        # Concatenated files repeat the header.
        is_header = _normalize_column_name(cells.get(first_box_column, "")) == first_box_column
        if row_number <= table.header_row_count or is_header or not any(cells.values()):
            continue
        if any(value.strip() for value in row[len(table.columns) :]):
            with wrap_parse_errors(path, f"line {reader.line_num}"):
                raise MalformedDataError("more values than columns", "put decimal commas in quotes")
        yield _Row(reader.line_num, cells)


def _unescape_cell(value: str) -> str:
    """Remove the apostrophe that escapes a spreadsheet formula, or else surrounding whitespace."""
    return value[1:] if escape_formula(value[1:]) == value else value.strip()


def _get_first_value(cells: dict[str, str], columns: tuple[str, ...]) -> str:
    return next((cells[name] for name in columns if cells.get(name)), "")


def _get_image_directory_and_name(cells: dict[str, str], image_column: str) -> tuple[str, str]:
    """Return the directory (empty if there is none) and the name of a row's image."""
    file_name = cells[image_column]
    # Next to a file name column, a path column holds the file's path or its directory's.
    path = ""
    if image_column not in PATH_COLUMNS:
        path = _get_first_value(cells, PATH_COLUMNS).replace("\\", "/")
    if path.endswith(file_name):
        return _get_first_value(cells, DIRECTORY_COLUMNS), path
    return path or _get_first_value(cells, DIRECTORY_COLUMNS), file_name


def _find_class_column(table: CsvTable, rows: list[_Row]) -> str:
    """Return the name of the class column, or an empty string if there is none.

    Raises:
        MalformedDataError: A column with an unknown name may hold the class.
    """
    class_column = next((name for name in CLASS_COLUMNS if name in table.columns), None)
    has_class_like_column = any(
        CLASS_LIKE_PATTERN.search(name) and not METADATA_PATTERN.search(name)
        for name in table.columns
        if name not in CLASS_COLUMNS
    )
    # Next to a column such as `type`, `name` may identify the box instead of its class.
    if class_column and not (class_column == "name" and has_class_like_column):
        return class_column

    known_columns = (*IMAGE_COLUMNS, *SPLIT_COLUMNS, *DIRECTORY_COLUMNS, *table.box_columns)
    candidates = [
        name or "with no name"
        for name in table.columns
        if not (name in known_columns or METADATA_PATTERN.search(name) or is_ignore_flag(name))
        and (
            CLASS_LIKE_PATTERN.search(name)
            or any(_is_text_value(row.cells.get(name, "")) for row in rows)
        )
    ]
    if candidates:
        raise MalformedDataError(
            f"no column is named class, but the column {format_truncated_list(candidates)} may "
            "hold it",
            "rename that to class, or remove it if all boxes are of one class",
        )
    return ""


def _is_text_value(value: str) -> bool:
    return value.casefold() not in NON_TEXT_VALUES and not NUMBER_PATTERN.fullmatch(value)


def _parse_image_size(cells: dict[str, str], table: CsvTable) -> ImageSize | None:
    for width_column, height_column in IMAGE_SIZE_COLUMNS:
        if width_column in table.box_columns:
            continue
        if not (cells.get(width_column) and cells.get(height_column)):
            continue
        size = (
            parse_number(cells[width_column], width_column),
            parse_number(cells[height_column], height_column),
        )
        # Next to two corners, `width` and `height` may be the size of the box itself.
        is_ambiguous = width_column == "width" and table.box_columns in CORNER_COLUMNS
        if not (is_ambiguous and _is_box_size(size, cells, table.box_columns)):
            return size
    return None


def _is_box_size(size: ImageSize, cells: dict[str, str], corner_columns: tuple[str, ...]) -> bool:
    """Return whether `size` is the box's, to within a pixel: some tools count both edges."""
    x1, y1, x2, y2 = (parse_number(cells.get(name) or 0, name) for name in corner_columns)
    return abs(abs(x2 - x1) - size[0]) <= 1 and abs(abs(y2 - y1) - size[1]) <= 1


def _parse_box(cells: dict[str, str], table: CsvTable) -> Box:
    for name in filter(ANGLE_PATTERN.fullmatch, cells):
        if cells[name] and parse_number(cells[name], name):
            raise MalformedDataError(
                f"{name} is {cells[name]}, but its unit and pivot are unknown",
                "give axis-aligned boxes and remove the column",
            )
    coordinates = [parse_number(cells.get(name), name) for name in table.box_columns]
    if table.box_columns in CORNER_COLUMNS:
        x1, y1, x2, y2 = coordinates
        if not table.header_row_count and (x2 < x1 or y2 < y1):
            raise MalformedDataError(
                "with no header, a row must be image,x1,y1,x2,y2,class", "add a header"
            )
        return compute_bounding_box(((x1, y1), (x2, y2)))
    x, y, width, height = coordinates
    if table.box_columns[:2] in CENTER_COLUMNS:
        return xywh_to_box(x - width / 2, y - height / 2, width, height)
    return xywh_to_box(x, y, width, height)
