"""Files whose names are local times on the night that clocks change."""

import os
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from helpers.files import save_video

import fewparts
from fewparts.video.segments import order_segments

BERLIN = ZoneInfo("Europe/Berlin")


@pytest.fixture
def save_clips(tmp_path):
    """A function that writes a ten-second file for each name, and returns their sorted paths."""

    def save(date, names, metadata=()):
        frames = np.zeros((250, 16, 16, 3), np.uint8)
        return sorted(
            save_video(tmp_path / f"cam_{date}_{name}.mp4", frames, metadata) for name in names
        )

    return save


@pytest.mark.parametrize(
    ("date", "names", "zone"),
    [
        ("2027-03-28", ["01-59-50", "03-00-00"], BERLIN),
        ("2027-10-31", ["02-59-50", "02-00-00"], BERLIN),
        ("2027-10-31", ["02-59-40", "02-59-50", "02-00-00", "02-00-10"], BERLIN),
        ("2027-10-31", ["01-59-50", "02-00-00", "02-00-10"], BERLIN),
        ("2027-10-31", ["02-59-40", "02-59-50", "03-00-00"], BERLIN),
        ("2027-10-31", ["01-59-50_BST", "01-00-00_GMT"], None),
        ("2027-03-28", ["00-59-50", "02-00-00_BST"], ZoneInfo("Europe/London")),
        ("2027-11-07", ["01-59-50_CDT", "01-00-00_CST"], None),
        ("2027-10-31", ["01-59-50_IST", "01-00-00_GMT"], ZoneInfo("Europe/Dublin")),
    ],
)
def test_order_segments_joins_files_across_change(save_clips, date, names, zone):
    segments = order_segments(save_clips(date, names), zone)
    assert [segment.path.stem for segment in segments] == [f"cam_{date}_{name}" for name in names]
    offsets = [(item.start_time - segments[0].start_time).total_seconds() for item in segments]
    assert offsets == list(range(0, 10 * len(names), 10))


def test_order_segments_separates_equal_names_in_repeated_hour(save_clips):
    segments = order_segments(save_clips("2027-10-31", ["02-30-00", "02-30-00 (1)"]), BERLIN)
    assert [f"{segment.start_time:%z}" for segment in segments] == ["+0200", "+0100"]
    assert segments[1].path.stem.endswith("(1)")


def test_order_segments_resolves_repeated_hour_by_write_time(save_clips):
    [tagged] = save_clips("2027-10-31", ["02-30-00"], {"creation_time": "2027-10-31T01:30:00Z"})
    [modified] = save_clips("2027-10-31", ["02-40-00"])
    os.utime(modified, (0, datetime(2027, 10, 31, 0, 40, 10, tzinfo=UTC).timestamp()))
    assert [item.path for item in order_segments([tagged, modified], BERLIN)] == [modified, tagged]


@pytest.mark.parametrize(
    ("date", "message"),
    [("2027-10-31", r"occurs twice.*02-30-00\+0100"), ("2027-03-28", r"--timezone=\+01:00")],
)
def test_order_segments_rejects_repeated_or_skipped_time(save_clips, date, message):
    paths = save_clips(date, ["02-30-00"])
    os.utime(paths[0], (0, 0))
    with pytest.raises(fewparts.InputError, match=message):
        order_segments(paths, BERLIN)
