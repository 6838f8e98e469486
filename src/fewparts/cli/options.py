"""Arguments and options that several commands share."""

import re
from pathlib import Path
from typing import Annotated, Any, TypedDict

from typer import Argument, BadParameter, Option

from fewparts.errors import InputError
lazy from fewparts.images.references import parse_channel
lazy from fewparts.model import check_scale

_SECONDS_PER_UNIT = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
# The shortest reporting interval, and the longest interval or duration.
_MIN_INTERVAL_SECONDS = 0.1
_MAX_DURATION_SECONDS = 1e9


def parse_duration(text: str) -> float:
    """Convert text such as `90s`, `15m` or `8h` to seconds. A bare number is in seconds."""
    match = re.fullmatch(r"(?P<amount>\d+(?:\.\d+)?) ?(?P<unit>|s|m|min|h|d)", text.strip())
    if not match:
        raise InputError(f"{text} is not a duration; use a form such as 90s, 15m or 8h")
    return float(match["amount"]) * _SECONDS_PER_UNIT[match["unit"]]


def _validate_duration(text: str | None) -> str | None:
    """Return `text` if it is a valid duration. Typer adds the option's name to the error."""
    if text is None:
        return None
    try:
        seconds = parse_duration(text)
    except InputError as error:
        raise BadParameter(str(error)) from error
    if not 0 < seconds < _MAX_DURATION_SECONDS:
        raise BadParameter(f"it must be above zero and below 1e9 s, got {text}")
    return text


def _validate_interval(text: str) -> str:
    _validate_duration(text)
    if parse_duration(text) < _MIN_INTERVAL_SECONDS:
        raise BadParameter(f"it must be at least {_MIN_INTERVAL_SECONDS} s, got {text}")
    return text


def _parse_channel(text: str) -> int | str:
    return parse_channel(text)


def _validate_scale(text: str) -> str:
    check_scale(text, "--scale")
    return text


ModelArgument = Annotated[
    Path, Argument(metavar="MODEL", help="A model file that `fewparts train` saved.")
]
DataArgument = Annotated[
    Path,
    Argument(metavar="DATA", help="A label file, an exported dataset, or one directory per class."),
]
VideosArgument = Annotated[
    list[str],
    Argument(
        metavar="VIDEO...",
        help="The files of one recording, a directory, a stream URL or a webcam index.",
    ),
]

ImagesOption = Annotated[
    Path | None,
    Option(
        "--images", metavar="DIR", help="The image directory, if it is not found automatically."
    ),
]
ChannelOption = Annotated[
    Any,  # `int | str | None`, but Typer supports no unions.
    Option(
        "--channel",
        metavar="CHANNEL",
        parser=_parse_channel,
        help="Read only this channel of each image: its name, or its number from 1. By default, "
        "a model reads the one that it was trained on.",
    ),
]
JsonOption = Annotated[bool, Option("--json", help="Print the result as one JSON object.")]
ThreadsOption = Annotated[
    int | None,
    Option("--threads", metavar="N", help="The number of threads. By default, all usable cores."),
]
SeedOption = Annotated[
    int,
    Option(
        "--seed", metavar="N", help="The random seed. The same data and seed give the same result."
    ),
]
OverwriteOption = Annotated[
    bool,
    Option("--overwrite", help="Replace an existing file even if this command did not write it."),
]

MinConfidenceOption = Annotated[
    float | None,
    Option(
        "--min-confidence",
        metavar="P",
        help="The confidence threshold. By default, the one that training selected.",
    ),
]
ScaleOption = Annotated[
    str,
    Option(
        "--scale",
        metavar="SCALE",
        callback=_validate_scale,
        help="How to handle images that differ in size from the training images: auto, "
        "fit (resize), native (do not resize) or a scale factor.",
    ),
]
RoiOption = Annotated[
    str | None,
    Option("--roi", metavar="X1,Y1,X2,Y2", help="Detect only within this region of interest."),
]
ClusterOption = Annotated[
    str | None,
    Option("--cluster", metavar="ADDRESS", help="Distribute the files over this Dask cluster."),
]
FreshOption = Annotated[
    bool, Option("--fresh", help="Ignore the cached results of earlier runs on the same files.")
]
DurationOption = Annotated[
    str | None,
    Option(
        "--duration",
        metavar="TIME",
        callback=_validate_duration,
        help="Stop after this much of a video or stream, such as 90s, 15m or 8h.",
    ),
]
IntervalOption = Annotated[
    str,
    Option(
        "--interval",
        metavar="TIME",
        callback=_validate_interval,
        help="The reporting interval, such as 90s, 15m or 1h.",
    ),
]
StartOption = Annotated[
    str | None,
    Option(
        "--start",
        metavar="2027-01-31T08:00:00",
        help="The clock time of the first frame. By default, from file names or metadata.",
    ),
]
TimezoneOption = Annotated[
    str | None,
    Option(
        "--timezone",
        metavar="ZONE",
        help="The time zone of the camera and of all clock times, such as Europe/Berlin or +02:00.",
    ),
]
FpsOption = Annotated[
    float | None,
    Option(
        "--fps",
        metavar="N",
        help="The real frame rate. It overrides a file's own timing; images need it for speeds.",
    ),
]

LinesOption = Annotated[
    list[str] | None,
    Option("--line", metavar="[NAME=]X1,Y1,X2,Y2", help="A counting line. Repeatable."),
]
ZonesOption = Annotated[
    list[str] | None,
    Option(
        "--zone", metavar="[NAME=]X1,Y1,X2,Y2,X3,Y3...", help="A polygon to count in. Repeatable."
    ),
]
GroundOption = Annotated[
    list[str] | None,
    Option(
        "--ground",
        metavar="X,Y=EAST,NORTH",
        help="A pixel and its ground position in meters. Four or more enable speeds.",
    ),
]
SceneOption = Annotated[
    Path | None,
    Option(
        "--scene",
        metavar="FILE",
        help="A YAML or JSON file of lines, zones, direction names and ground points.",
    ),
]
OverlayOption = Annotated[
    Path | None,
    Option("--draw", metavar="FILE.mp4", help="Write a video with the tracks drawn on it."),
]


class DetectionOptions(TypedDict):
    """The keyword arguments that `track`, `count` and `count_images` have in common."""

    min_confidence: float | None
    roi: str | None
    scale: str
    threads: int | None
    cluster: str | None
    fresh: bool


def make_output_option(metavar: str, help_text: str) -> Any:
    """Return the Typer declaration of a command's `--output` / `-o` option."""
    return Option("--output", "-o", metavar=metavar, help=help_text)
