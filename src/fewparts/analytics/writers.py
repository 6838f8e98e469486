"""Run a count to its end, and write its logs, overlay video and report samples as it goes."""

import contextlib
import itertools
from collections.abc import Callable, Generator, Mapping
from pathlib import Path

from fewparts.analytics.counter import Counting
from fewparts.analytics.log_formats import LOG_COLUMNS, LogType
from fewparts.analytics.log_writer import LogWriter
from fewparts.analytics.overlay import open_overlay_writer
from fewparts.analytics.records import Crossing, Update
from fewparts.analytics.report_samples import ReportSampler
from fewparts.io.files import is_pipe_or_device
from fewparts.io.locking import lock_file
from fewparts.io.outputs import (
    JSON_LINES_SUFFIXES,
    OutputType,
    get_log_output_type,
    prepare_log_file,
)
from fewparts.io.row_log import RowWriter, open_row_log

type LogPaths = Mapping[LogType, Path]


def list_log_outputs(log_paths: LogPaths) -> list[tuple[Path, OutputType]]:
    """Return each log's path and type, for `check_outputs`.

    That early check accepts whatever a live run could append to. `run_counting` repeats it exactly.
    """
    return [
        (path, get_log_output_type(LOG_COLUMNS[log_type], append=True))
        for log_type, path in log_paths.items()
    ]


def run_counting(
    counting: Counting,
    *,
    log_paths: LogPaths | None = None,
    overlay_path: Path | None = None,
    report_sampler: ReportSampler | None = None,
    on_crossing: Callable[[Crossing], None] | None = None,
    is_live: bool = False,
    overwrite: bool = False,
) -> None:
    """Process all frames of `counting`, and write the requested outputs.

    After a `KeyboardInterrupt`, the logs and the video are completed before it is raised again.

    Args:
        counting: The count to run.
        log_paths: The path of each log to write.
        overlay_path: An .mp4 or .webm file on which to draw the tracks and counts.
        report_sampler: Receives every update.
        on_crossing: Called with each crossing as it is confirmed.
        is_live: Whether the source is a camera. Its past cannot be counted again, so the logs are
            appended to. Otherwise they are replaced.
        overwrite: Whether a log may replace a file that overwrite protection would keep.

    Raises:
        WriteError: An output cannot be written. The count stops there: its totals cover the frames
            so far, the other logs are completed, and a log that failed ends with a whole row.
    """
    updates = _write_logs(counting, log_paths or {}, is_live=is_live, overwrite=overwrite)
    with open_overlay_writer(overlay_path, counting) as write_frame, contextlib.closing(updates):
        for update in updates:
            if update.moment:
                write_frame(update.moment)
            if report_sampler:
                report_sampler.add_update(update)
            if on_crossing:
                for crossing in update.crossings:
                    on_crossing(crossing)


def _write_logs(
    counting: Counting, log_paths: LogPaths, *, is_live: bool, overwrite: bool
) -> Generator[Update]:
    """Yield `counting.updates()`, each after its rows have been written.

    The logs are opened only once there is a frame, so an unreadable video leaves them unchanged.
    """
    file_paths = {
        log_type: path for log_type, path in log_paths.items() if not is_pipe_or_device(path)
    }
    with contextlib.ExitStack() as stack:
        for path in file_paths.values():  # Two runs would interleave their rows.
            stack.enter_context(lock_file(path, "another run is writing it; choose another output"))
        updates = counting.updates()
        first_update = next(updates)
        row_writers = {}
        if first_update.moment:
            for log_type, path in file_paths.items():
                prepare_log_file(path, LOG_COLUMNS[log_type], is_live=is_live, overwrite=overwrite)
            for log_type, path in log_paths.items():
                row_writers[log_type] = stack.enter_context(_open_log(log_type, path, is_live))
        log_writer = LogWriter(counting, row_writers, is_live=is_live)
        try:
            for update in itertools.chain([first_update], updates):
                log_writer.write_update(update)
                yield update
                log_writer.raise_write_error()
        finally:
            log_writer.write_update(counting.finish())
            log_writer.raise_write_error()


def _open_log(
    log_type: LogType, path: Path, is_live: bool
) -> contextlib.AbstractContextManager[RowWriter]:
    """Open a log as JSON Lines if it has that suffix or is a stream of events, and else as CSV."""
    is_event_stream = log_type is LogType.EVENTS and is_pipe_or_device(path)
    as_json_lines = path.suffix.lower() in JSON_LINES_SUFFIXES or is_event_stream
    return open_row_log(path, LOG_COLUMNS[log_type], as_json_lines=as_json_lines, append=is_live)
