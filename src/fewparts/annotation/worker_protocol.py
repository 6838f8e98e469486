"""The messages that the server and its worker process exchange.

The server sends a job. The worker replies with any number of `ProgressMessage`s and then exactly
one `ResultMessage`, `ErrorMessage` or `CrashMessage`. Meanwhile the server may send a
`CancelMessage`.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, NamedTuple

import msgspec

from fewparts.config import EffortName
from fewparts.datasets.types import AnnotatedImage
from fewparts.errors import Cancelled, InputError
from fewparts.model import Model


class Job[Result]:
    """A request whose `ResultMessage` holds a `Result`.

    Attributes:
        name: Identifies the job to the page while it runs.
    """

    name: ClassVar[str]


class WarmUpJob(Job[None]):
    """Load or compile the kernels while the user labels the first image."""

    name = "warm_up"


class VersionedImage(NamedTuple):
    """A labeled image, with the revision by which the worker detects that it was edited."""

    revision: str
    record: AnnotatedImage


@dataclass(frozen=True, kw_only=True)
class SuggestionTrainingJob(Job[Model]):
    """Continue training the suggestion model on exactly these images."""

    name = "suggestion_training"

    images: list[VersionedImage]
    class_names: tuple[str, ...]


class TrainingResult(NamedTuple):
    """The final model and its training warnings, which a pickled model does not keep."""

    model: Model
    warnings: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class FinalTrainingJob(Job[TrainingResult]):
    """Train the model that `fewparts train` would train on the project file."""

    name = "final_training"

    label_path: Path
    channel: int | str | None
    effort: EffortName


class ZoneVisits(msgspec.Struct, frozen=True):
    """The visits of one class to one zone."""

    entry_count: int = msgspec.field(name="entered")


class CountTotals(msgspec.Struct, frozen=True, kw_only=True):
    """The part of `Counting.totals()` that the page shows, under the same keys.

    Attributes:
        crossing_counts: By line, direction and class.
        zone_visits: By zone and class.
        object_counts: By class.
    """

    crossing_counts: dict[str, dict[str, dict[str, int]]] = msgspec.field(name="lines")
    zone_visits: dict[str, dict[str, ZoneVisits]] = msgspec.field(name="visits")
    object_counts: dict[str, int] = msgspec.field(name="objects")


class CountingResult(NamedTuple):
    """The totals of a count, its report and its warnings."""

    totals: CountTotals
    report_html: str
    warnings: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class CountingJob(Job[CountingResult]):
    """Count the objects in videos, as `fewparts count` does."""

    name = "counting"

    model_path: Path
    videos: list[Path]
    scene_path: Path


class CancelMessage:
    """Stop the running job at its next progress report."""


@dataclass(frozen=True)
class ProgressMessage:
    """The running job's stage, and the completed fraction of the whole job."""

    stage: str
    fraction: float


@dataclass(frozen=True)
class ResultMessage:
    """The job succeeded."""

    result: object


@dataclass(frozen=True)
class ErrorMessage:
    """The job was cancelled or its input was invalid. The worker remains usable."""

    error: Cancelled | InputError


@dataclass(frozen=True, kw_only=True)
class CrashMessage:
    """The job raised an unexpected exception. The worker must be restarted."""

    summary: str
    traceback: str
    is_out_of_memory: bool
