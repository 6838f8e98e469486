"""Open Images writes each class as a machine ID, which a separate CSV file maps to its name."""

import csv
import io
import re
from pathlib import Path

from fewparts.datasets.annotations import ParsedAnnotations
from fewparts.datasets.parsing import read_text, wrap_parse_errors
from fewparts.utils.text import format_truncated_list

_MACHINE_ID_PATTERN = re.compile(r"/[mg]/\w+")
# Such as class-descriptions-boxable.csv, or FiftyOne's metadata/classes.csv.
_DESCRIPTION_FILE_PATTERNS = ("*class-descriptions*.csv", "classes.csv")
_MAX_PARENT_LEVELS = 2


def resolve_class_names(path: Path, parsed: ParsedAnnotations) -> None:
    """Replace the machine IDs in `parsed`, the contents of `path`, by their display names."""
    class_names = {
        annotation.class_name
        for record in parsed.records
        for annotation in record.annotations or ()
    }
    machine_ids = set(filter(_MACHINE_ID_PATTERN.fullmatch, class_names))
    display_names: dict[str, str] = {}
    for description_path in _list_description_files(path) if machine_ids else ():
        with wrap_parse_errors(description_path):
            for row in csv.reader(io.StringIO(read_text(description_path))):
                if len(row) > 1 and row[0] in machine_ids:
                    display_names.setdefault(row[0], row[1].strip())
        parsed.auxiliary_paths.append(description_path)
    if unknown_ids := sorted(machine_ids - display_names.keys()):
        parsed.warnings.append(
            f"{path}: the classes {format_truncated_list(unknown_ids)} have no names; put Open "
            "Images' class-descriptions file beside it"
        )
    for record in parsed.records:
        if display_names and record.annotations:
            record.annotations = [
                annotation._replace(class_name=display_names[annotation.class_name])
                if annotation.class_name in display_names
                else annotation
                for annotation in record.annotations
            ]


def _list_description_files(path: Path) -> list[Path]:
    """Return the class description files near the label file `path`, nearest first."""
    return [
        description_path
        for parent in path.absolute().parents[:_MAX_PARENT_LEVELS]
        for directory in (parent, parent / "metadata")
        for pattern in _DESCRIPTION_FILE_PATTERNS
        for description_path in sorted(directory.glob(pattern))
    ]
