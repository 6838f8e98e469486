"""Write the results of `count_images` as CSV tables, and total them."""

import contextlib
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from fewparts.errors import InputError
from fewparts.io.outputs import open_label_output
from fewparts.io.tables import CsvWriter
from fewparts.runners.image_counts import ImageCount
from fewparts.utils.warning_log import WarningLog

_OBJECT_COLUMNS = (
    *("image", "class", "confidence", "x1", "y1", "x2", "y2"),
    *("width", "height", "unit", "cut"),
)
_LENGTH_PATTERN = re.compile(r"(?P<value>\d*\.?\d+(?:e-?\d+)?) ?(?P<unit>[^\W\d_]+)")


def parse_length(text: str) -> tuple[float, str]:
    """Split text such as `0.65um` into its value and its unit."""
    match = _LENGTH_PATTERN.fullmatch(text.strip())
    if not match:
        raise InputError(f"--pixel-size must be a number and a unit, such as 0.65um, got {text!r}")
    return float(match["value"]), match["unit"]


def write_image_counts(
    results: Iterable[ImageCount],
    classes: Sequence[str],
    *,
    counts_path: Path | None,
    objects_path: Path | None,
    unit: str | None,
    overwrite: bool,
    warning_log: WarningLog,
) -> dict[str, Any]:
    """Write `results` as CSV files, and return their totals.

    Args:
        results: The output of `count_images`.
        classes: The model's class names.
        counts_path: Receives one row per image, unless it is None.
        objects_path: Receives one row per object, unless it is None.
        unit: The unit of `ImageCount.sizes` in the results that do not name one.
        overwrite: Whether to replace files that are not unmodified outputs of `count`.
        warning_log: Receives a warning if the sizes in `objects_path` differ in their unit.

    Returns:
        The number of `images` that have counts, the `total` number of objects, the `objects` by
        class, and the names of the `uncounted` and the `unfamiliar` images. If no image has counts,
        the total and each class's count are None.
    """
    class_totals = Counter(dict.fromkeys(classes, 0))
    image_count = 0
    uncounted_names = []
    unfamiliar_names = []
    first_image_by_unit: dict[str | None, str] = {}
    with contextlib.ExitStack() as stack:

        def open_writer(path: Path | None, header: Sequence[str]) -> CsvWriter | None:
            if path is None:
                return None
            return CsvWriter(
                stack.enter_context(open_label_output("count", path, overwrite)), header
            )

        counts_writer = open_writer(counts_path, ("image", *classes))
        objects_writer = open_writer(objects_path, _OBJECT_COLUMNS)
        for result in results:
            if result.problem:
                uncounted_names.append(result.image)
            else:
                class_totals.update(result.counts)
                image_count += 1
                first_image_by_unit.setdefault(result.unit, result.image)
            if result.is_unfamiliar:
                unfamiliar_names.append(result.image)
            if counts_writer:
                counts_writer.write_rows([(result.image, *result.counts.values())])
            if objects_writer:
                objects_writer.write_rows(_iter_object_rows(result, result.unit or unit))
    if objects_path and len(first_image_by_unit) > 1:
        examples = (f"{image} in {name}" for name, image in first_image_by_unit.items())
        warning_log.log_warning(
            f"Only some images state a pixel size, so `unit` varies: {', '.join(examples)}"
        )
    return {
        "images": image_count,
        "total": class_totals.total() if image_count else None,
        "objects": dict(class_totals) if image_count else dict.fromkeys(classes),
        "uncounted": uncounted_names,
        "unfamiliar": unfamiliar_names,
    }


def _iter_object_rows(result: ImageCount, unit: str | None) -> Iterator[Sequence[object]]:
    """Yield one row of `_OBJECT_COLUMNS` per object."""
    for class_name, confidence, box, size, is_truncated in zip(
        result.found.class_name,
        result.found.confidence.tolist(),
        result.found.xyxy.tolist(),
        result.sizes.tolist(),
        result.cut.tolist(),
        strict=True,
    ):
        yield (
            result.image,
            class_name,
            round(confidence, 4),
            *(round(coordinate, 1) for coordinate in box),
            *(float(f"{length:.4g}") for length in size),
            unit,
            int(is_truncated),
        )
