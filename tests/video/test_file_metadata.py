"""Start times from a container's tags."""

import numpy as np
import pytest
from helpers.files import save_video

import fewparts

UTC_TAG = {"creation_time": "2027-01-31T16:00:00Z"}
LOS_ANGELES = "America/Los_Angeles"


@pytest.mark.parametrize(
    ("stem", "tags", "timezone", "expected_time"),
    [
        ("clip", {}, None, "16:00:00+00:00"),
        ("clip", {}, LOS_ANGELES, "08:00:00-08:00"),
        (
            "IMG_1",
            {"com.apple.quicktime.creationdate": "2027-01-31T07:00:00-0800"},
            None,
            "07:00:00-08:00",
        ),
        ("GH010101", {}, None, "16:00:00"),
        ("GH010101", {}, LOS_ANGELES, "16:00:00-08:00"),
        ("renamed", {"firmware": "HD7.01.01.90.00"}, None, "16:00:00"),
        ("GX010101", {"firmware": "H23.01.02.20.00"}, LOS_ANGELES, "08:00:00-08:00"),
        ("phone", {"com.android.version": "14"}, None, "15:59:58+00:00"),
        ("phone", {"com.samsung.android.utc_offset": "+0200"}, None, "18:00:00+02:00"),
        ("PXL_20270131_160000123", {}, LOS_ANGELES, "08:00:00-08:00"),
    ],
)
def test_video_start_follows_camera_convention(tmp_path, stem, tags, timezone, expected_time):
    path = save_video(
        tmp_path / f"{stem}.mp4",
        np.zeros((50, 16, 16, 3), np.uint8),
        UTC_TAG | tags,
        muxer_options={"movflags": "use_metadata_tags"},
    )
    start = fewparts.Video(path, timezone=timezone).start
    assert start.isoformat() == f"2027-01-31T{expected_time}"
