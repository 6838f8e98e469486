import csv
import json

import pytest
from helpers.synthetic_tracks import BAY_ZONE, count_objects

from fewparts.analytics.log_formats import LogType
from fewparts.analytics.writers import run_counting


def create_counting():
    return count_objects(lambda time: [(300, 100 * time + 20, 0.9, 0)], 3, zones=BAY_ZONE)


@pytest.mark.parametrize(
    ("log_type", "expected_lines"),
    [
        (
            LogType.CROSSINGS,
            [
                "time,seconds,line,direction,class,track,frame,source",
                ",1.8,line 1,down,car,1,46,synthetic",
            ],
        ),
        (
            LogType.EVENTS,
            [
                "event,time,seconds,name,direction,class,track,frame,source,dwell",
                "enter,,0.0,bay,,car,1,1,synthetic,",
                "cross,,1.8,line 1,down,car,1,46,synthetic,",
            ],
        ),
        (
            LogType.OBJECTS,
            [
                "track,class,from,to,speed,time,seconds,duration,crossings,source",
                "1,car,line 1,line 1,,,0.0,2.96,1,synthetic",
            ],
        ),
        (LogType.MOVEMENTS, ["start,end,observed,from,to,class,count"]),
    ],
)
def test_run_counting_writes_documented_csv(tmp_path, log_type, expected_lines):
    path = tmp_path / "log.csv"
    run_counting(create_counting(), log_paths={log_type: path})
    assert path.read_text().splitlines() == expected_lines


def test_totals_log_has_same_rows_as_csv_and_json_lines(tmp_path):
    for name in ("totals.csv", "totals.jsonl"):
        run_counting(create_counting(), log_paths={LogType.TOTALS: tmp_path / name})
    header, *csv_rows = csv.reader((tmp_path / "totals.csv").read_text().splitlines())
    json_rows = [json.loads(line) for line in (tmp_path / "totals.jsonl").read_text().splitlines()]
    assert ",".join(header) == "start,end,observed,name,direction,class,count,mean,peak"
    assert len(csv_rows) == 6
    assert csv_rows == [
        ["" if row[column] is None else str(row[column]) for column in header] for row in json_rows
    ]


def test_run_counting_completes_logs_after_interrupt(tmp_path):
    def interrupt_run(crossing):
        raise KeyboardInterrupt

    path = tmp_path / "objects.csv"
    with pytest.raises(KeyboardInterrupt):
        run_counting(
            create_counting(), log_paths={LogType.OBJECTS: path}, on_crossing=interrupt_run
        )
    assert len(path.read_text().splitlines()) == 2
    assert list(tmp_path.iterdir()) == [path]
