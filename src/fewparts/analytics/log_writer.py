"""Decide when each row of a count is written to its log."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from fewparts.analytics.counter import Counting
from fewparts.analytics.intervals import Interval
from fewparts.analytics.log_formats import (
    LogType,
    iter_correction_rows,
    iter_movement_rows,
    iter_totals_rows,
    make_crossing_row,
    make_event_row,
    make_object_row,
)
from fewparts.analytics.records import Update
from fewparts.io.files import WriteError
from fewparts.io.row_log import LogRow, RowWriter

# The time after its end at which an interval is overdue. By then, only a track that is still active
# can change it: new tracks have been confirmed, and quality warnings recognized.
_OVERDUE_SECONDS = 120.0
_INTERVAL_ROW_FUNCTIONS = {LogType.TOTALS: iter_totals_rows, LogType.MOVEMENTS: iter_movement_rows}


class _IntervalSnapshot(NamedTuple):
    """An interval's rows in each open log, at one `revision` of its statistics."""

    revision: int
    rows: dict[LogType, list[LogRow]]


class LogWriter:
    """Sends the rows of a count to those logs that are open.

    An interval of a run on files is written once it is finalized and overdue, so its rows are
    final. A live run cannot wait for a parked car to leave. It writes an interval once it is either
    finalized or overdue, and appends correction rows if the interval changes afterwards.
    """

    def __init__(
        self, counting: Counting, row_writers: Mapping[LogType, RowWriter], *, is_live: bool
    ) -> None:
        self._counting = counting
        self._row_writers = dict(row_writers)
        self._is_live = is_live
        self._write_error: WriteError | None = None
        self._overdue_count = 0
        self._written_count = 0
        # By index, what has been written of the intervals that may still change.
        self._snapshots: dict[int, _IntervalSnapshot] = {}

    def write_update(self, update: Update) -> None:
        """Write the rows of `update` and of the intervals that are due; after the last, of all.

        A log that cannot be written gets no further rows. Call `raise_write_error` to report it.
        """
        if update.events:
            self._write_rows(LogType.CROSSINGS, map(make_crossing_row, update.crossings))
            self._write_rows(LogType.EVENTS, map(make_event_row, update.events))
        if update.objects:
            self._write_rows(LogType.OBJECTS, map(make_object_row, update.objects))
        intervals = self._counting.intervals
        if update.moment is None:
            self._write_intervals(len(intervals), settled_count=len(intervals))
            return
        while (
            self._overdue_count < len(intervals) - 1
            and intervals[self._overdue_count].end.seconds + _OVERDUE_SECONDS
            <= update.moment.seconds
        ):
            self._overdue_count += 1
        settled_count, live_count = sorted((intervals.finalized_count, self._overdue_count))
        due_count = live_count if self._is_live else settled_count
        if update.objects or due_count > self._written_count:
            self._write_intervals(due_count, settled_count)

    def raise_write_error(self) -> None:
        """Raise the first `WriteError` of any log, if there was one."""
        if self._write_error:
            raise self._write_error

    def _write_intervals(self, due_count: int, settled_count: int) -> None:
        """Correct the written intervals, and write the others among the first `due_count`.

        The first `settled_count` intervals cannot change any more, so they are then forgotten.
        """
        intervals = self._counting.intervals
        for index, old_snapshot in list(self._snapshots.items()):
            if old_snapshot.revision != intervals[index].statistics.revision:
                self._snapshots[index] = self._take_snapshot(intervals[index])
                for log_type, rows in self._snapshots[index].rows.items():
                    corrections = iter_correction_rows(old_snapshot.rows[log_type], rows)
                    self._write_rows(log_type, corrections)
            if index < settled_count:
                del self._snapshots[index]
        for index in range(self._written_count, due_count):
            snapshot = self._take_snapshot(intervals[index])
            for log_type, rows in snapshot.rows.items():
                self._write_rows(log_type, rows)
            self._written_count += 1
            if index >= settled_count and snapshot.rows:
                self._snapshots[index] = snapshot

    def _take_snapshot(self, interval: Interval) -> _IntervalSnapshot:
        summary = self._counting.summarize_interval(interval)
        rows = {
            log_type: list(iter_rows(summary))
            for log_type, iter_rows in _INTERVAL_ROW_FUNCTIONS.items()
            if log_type in self._row_writers
        }
        return _IntervalSnapshot(interval.statistics.revision, rows)

    def _write_rows(self, log_type: LogType, rows: Iterable[LogRow]) -> None:
        if write_rows := self._row_writers.get(log_type):
            try:
                write_rows(rows)
            except WriteError as error:
                del self._row_writers[log_type]
                self._write_error = self._write_error or error
