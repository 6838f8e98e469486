"""Events that become known long after their interval, and logs that cannot be written."""

import csv
from collections import Counter
from pathlib import Path

import pytest
from helpers.synthetic_tracks import BAY_ZONE, count_objects

from fewparts.analytics.log_formats import LogType
from fewparts.analytics.writers import run_counting
from fewparts.io.files import WriteError


def get_parking_object(time):
    """Cross one line, stop just past another at 4 s, and leave at 200 s, now voted a bus."""
    y = min(43 + 40 * time, 203) + 20 * max(time - 200, 0)
    return [(300, y, 0.9, int(time > 100))]


def create_parking_count():
    lines = {"first": (0, 100, 600, 100), "second": (0, 200, 600, 200)}
    return count_objects(get_parking_object, 220, lines, BAY_ZONE, interval=30, fps=2)


def read_rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def sum_column(rows, column):
    sums = Counter()
    for row in rows:
        labels = (row.get(key) for key in ("name", "from", "to", "class"))
        sums[float(row["start"]), *filter(None, labels)] += float(row[column] or 0)
    return {key: round(value, 3) for key, value in sums.items() if round(value, 3)}


@pytest.mark.parametrize("is_live", [False, True])
def test_late_event_is_logged_in_own_interval_with_final_class(tmp_path, is_live):
    log_paths = {LogType.TOTALS: tmp_path / "totals.csv", LogType.MOVEMENTS: tmp_path / "moves.csv"}
    counting = create_parking_count()
    run_counting(counting, log_paths=log_paths, is_live=is_live)
    assert counting.totals()["intervals"][0]["total"] == 2
    rows = read_rows(log_paths[LogType.TOTALS])
    assert sum_column(rows, "count") == {(0, "first", "bus"): 1, (0, "second", "bus"): 1}
    assert sum_column(rows, "peak") == {(start, "bay", "bus"): 1 for start in range(0, 210, 30)}
    assert sum_column(rows, "mean")[30, "bay", "bus"] == 1
    assert any(row["observed"] == "0" for row in rows) == is_live
    movements = sum_column(read_rows(log_paths[LogType.MOVEMENTS]), "count")
    assert movements == {(0, "first", "second", "bus"): 1}


def test_live_log_does_not_wait_for_parked_object(tmp_path):
    path = tmp_path / "totals.csv"
    starts_at_crossings = []
    run_counting(
        create_parking_count(),
        log_paths={LogType.TOTALS: path},
        on_crossing=lambda _: starts_at_crossings.append({row["start"] for row in read_rows(path)}),
        is_live=True,
    )
    assert starts_at_crossings == [set(), {"0.0", "30.0"}]


def test_failed_log_stops_count_and_completes_other_logs(tmp_path, monkeypatch):
    def fail_on_crossing_row(file, text, *, sync):
        if Path(file.name).name == "crossings.csv" and "first" in text:
            raise OSError(28, "No space left on device")
        file.write(text.encode())

    monkeypatch.setattr("fewparts.io.row_log._append_text", fail_on_crossing_row)
    log_paths = {LogType.CROSSINGS: tmp_path / "crossings.csv", LogType.TOTALS: tmp_path / "t.csv"}
    counting = create_parking_count()
    with pytest.raises(WriteError, match=r"crossings\.csv: cannot write \(No space"):
        run_counting(counting, log_paths=log_paths)
    assert counting.totals()["observed"] < 5
    assert sum_column(read_rows(log_paths[LogType.TOTALS]), "count") == {(0, "first", "car"): 1}
