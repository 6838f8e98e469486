"""Progress reporting, time budgets and cancellation for long jobs."""

import contextlib
import math
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator

lazy from rich import console, progress

from fewparts.errors import Cancelled

# Takes the current stage's name and the completed fraction of the whole job, from 0 to 1.
ProgressCallback = Callable[[str, float], None]

# Without a terminal, the minimum time between two progress lines of one stage.
_LOG_INTERVAL_SECONDS = 10
# Below this completed fraction, an estimate of the remaining time is too noisy to show.
_MIN_FRACTION_FOR_ESTIMATE = 0.1


class ProgressTracker:
    """The progress of a job that consists of consecutive stages.

    Attributes:
        has_deadline: Whether the job has a time budget.
    """

    def __init__(
        self,
        callback: ProgressCallback | None = None,
        budget_seconds: float | None = None,
        cancel_event: threading.Event | None = None,
    ) -> None:
        """Start the job's clock.

        Args:
            callback: Called at the start of each stage and after each step.
            budget_seconds: The target duration of the whole job, or None for no limit.
            cancel_event: Once it is set, the next step raises `Cancelled`.
        """
        self._callback = callback
        self._cancel_event = cancel_event
        self._started_weight = 0.0
        self.has_deadline = budget_seconds is not None
        self._deadline = time.monotonic() + (math.inf if budget_seconds is None else budget_seconds)

    @property
    def remaining_seconds(self) -> float:
        """The time that is left of the budget, which is infinite without one."""
        return max(self._deadline - time.monotonic(), 1e-9)

    def start_stage(self, name: str, weight: float, step_count: int) -> ProgressStage:
        """Start the next stage.

        Args:
            name: The stage's name, as shown to the user.
            weight: The stage's fraction of the whole job. The remaining time is divided between
                this stage and the later ones in proportion to their weights.
            step_count: The number of steps in the stage.
        """
        start_fraction = self._started_weight
        self._started_weight += weight

        def report_progress(stage_fraction: float) -> None:
            if self._cancel_event and self._cancel_event.is_set():
                raise Cancelled
            if self._callback:
                self._callback(name, min(start_fraction + weight * stage_fraction, 1))

        report_progress(0)
        remaining_weight = max(1 - start_fraction, weight, 1e-9)
        budget_seconds = self.remaining_seconds * max(weight, 1e-9) / remaining_weight
        return ProgressStage(report_progress, step_count, budget_seconds)


class ProgressStage:
    """One stage of a job. Call it after each step, or use one of its iterators."""

    def __init__(
        self, report_progress: Callable[[float], None], step_count: int, budget_seconds: float
    ) -> None:
        self._report_progress = report_progress
        self._step_count = max(step_count, 1)
        self._budget_seconds = budget_seconds
        self._completed_steps = 0
        self._start_time = time.monotonic()

    def __call__(self, step_count: int = 1) -> None:
        """Record `step_count` completed steps. Raises `Cancelled` if the job was cancelled."""
        self._completed_steps += step_count
        self._report_progress(min(self._completed_steps / self._step_count, 1))

    def iter_until_deadline[Item](
        self, items: Iterable[Item], item_count: int, min_count: int
    ) -> Iterator[Item]:
        """Yield `items`, one step each, and stop early once their part of the budget is spent.

        Args:
            items: The items to yield.
            item_count: The number of `items`. This many steps count as completed afterwards.
            min_count: The number of items to yield regardless of the time.
        """
        end_step = self._completed_steps + item_count
        for yielded_count, item in enumerate(items, 1):
            yield item
            self()
            if (
                yielded_count >= min_count
                and self._get_spent_budget_fraction() >= end_step / self._step_count
            ):
                break
        self._completed_steps = end_step

    def iter_progress(self, min_steps: int) -> Iterator[float]:
        """Yield the stage's completed fraction, in [0, 1), before each step.

        The fraction is that of the steps or of the time budget, whichever is larger, so a schedule
        that is based on it completes within the budget. It takes at least `min_steps` to reach 1.
        """
        while self._completed_steps < self._step_count:
            step_fraction = self._completed_steps / self._step_count
            time_fraction = min(
                self._get_spent_budget_fraction(), self._completed_steps / min_steps
            )
            fraction = max(step_fraction, time_fraction)
            if fraction >= 1:
                return
            yield fraction
            self()

    def _get_spent_budget_fraction(self) -> float:
        return (time.monotonic() - self._start_time) / self._budget_seconds


@contextlib.contextmanager
def show_progress(enabled: bool | None) -> Iterator[ProgressCallback | None]:
    """Yield a callback that shows progress on standard error, or None if progress is disabled.

    A terminal gets a progress bar, and any other stream an occasional line. If `enabled` is None,
    progress is shown only on a terminal.
    """
    is_terminal = sys.stderr is not None and sys.stderr.isatty()
    if enabled is False or not (enabled or is_terminal):
        yield None
    elif is_terminal:
        with progress.Progress(
            console=console.Console(stderr=True), transient=True, redirect_stdout=False
        ) as progress_bar:
            task = progress_bar.add_task("", total=1)
            yield lambda name, fraction: progress_bar.update(
                task, description=name, completed=fraction
            )
    else:
        yield _create_line_reporter()


def _create_line_reporter() -> ProgressCallback:
    """Return a callback that prints a line for each new stage, and periodically within one."""
    start_time = time.monotonic()
    last_print_seconds = 0.0
    last_stage_name = ""

    def print_progress(stage_name: str, fraction: float) -> None:
        nonlocal last_print_seconds, last_stage_name
        elapsed_seconds = time.monotonic() - start_time
        is_due = elapsed_seconds - last_print_seconds > _LOG_INTERVAL_SECONDS
        if stage_name == last_stage_name and not is_due:
            return
        estimate = ""
        if fraction > _MIN_FRACTION_FOR_ESTIMATE:
            estimate = f", about {elapsed_seconds * (1 - fraction) / fraction:.0f} s left"
        print(f"{stage_name} ({fraction:.0%}{estimate})", file=sys.stderr, flush=True)
        last_print_seconds = elapsed_seconds
        last_stage_name = stage_name

    return print_progress
