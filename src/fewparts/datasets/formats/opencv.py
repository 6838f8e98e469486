"""OpenCV's cascade training lists.

Each line of info.dat is `path count x y width height ...`. A bg.txt in the same directory lists
the background images.
"""

import itertools
import re
from pathlib import Path

from fewparts.datasets.annotations import (
    DEFAULT_CLASS,
    Annotation,
    ImageRecord,
    ParsedAnnotations,
    parse_coordinates,
    xywh_to_box,
)
from fewparts.datasets.parsing import (
    MalformedDataError,
    parse_integer,
    read_lines,
    wrap_parse_errors,
)

LINE_PATTERN = re.compile(
    r'"?(?P<path>.+?\.[A-Za-z]{3,4})"?\s+(?P<count>\d+)(?P<coordinates>(?:\s+[-\d.,]+)*)'
)
BACKGROUND_LIST_NAMES = ("bg.txt", "neg.txt", "negatives.txt")


def parse_opencv(path: Path, lines: list[tuple[int, str]]) -> ParsedAnnotations:
    """Parse the numbered `lines` of the list at `path`, and read the background lists beside it."""
    annotations_by_image: dict[str, list[Annotation]] = {}
    for line_number, line in lines:
        with wrap_parse_errors(path, f"line {line_number}"):
            image_name, annotations = _parse_line(line)
        annotations_by_image.setdefault(image_name, []).extend(annotations)
    records = {
        image_name: ImageRecord(image_name=image_name, label_path=path, annotations=annotations)
        for image_name, annotations in annotations_by_image.items()
    }
    for sibling in sorted(path.parent.iterdir()):
        if sibling.name.casefold() not in BACKGROUND_LIST_NAMES:
            continue
        for _, line in read_lines(sibling):
            image_name = line.strip('"')
            if image_name not in records:
                records[image_name] = ImageRecord(
                    image_name=image_name, label_path=sibling, annotations=[], is_negative=True
                )
    return ParsedAnnotations(records=list(records.values()))


def _parse_line(line: str) -> tuple[str, list[Annotation]]:
    """Return the image path and the annotations on one line."""
    match = LINE_PATTERN.fullmatch(line)
    values = match["coordinates"].split() if match else []
    if not match or len(values) != 4 * parse_integer(match["count"], "the box count"):
        raise MalformedDataError(
            "expected a path, a count, then x, y, width and height of each box"
        )
    return match["path"], [
        Annotation(DEFAULT_CLASS, xywh_to_box(*parse_coordinates(xywh, 4, "a coordinate")))
        for xywh in itertools.batched(values, 4, strict=True)
    ]
