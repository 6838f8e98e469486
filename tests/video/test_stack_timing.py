"""The times of an image stack's frames."""

import numpy as np
import pytest
import tifffile

import fewparts
from fewparts.video.records import FrameLocator


@pytest.mark.parametrize(
    ("plane_times", "fps", "expected_seconds", "expected_outages"),
    [
        pytest.param([0, 300, 604, 900], None, [0, 300, 604, 900], [], id="jitter"),
        pytest.param([0, 10, 20, 90, 100], None, [0, 10, 20, 90, 100], [60], id="pause"),
        pytest.param([0, 1, 2, 32, 62, 92], None, [0, 1, 2, 32, 62, 92], [], id="two rates"),
        pytest.param([0, 300, 600], 2, [0, 0.5, 1], [], id="override"),
    ],
)
def test_stack_frames_follow_plane_times(
    model, tmp_path, plane_times, fps, expected_seconds, expected_outages
):
    path = tmp_path / "series.ome.tif"
    stack = np.random.default_rng(0).integers(256, size=(len(plane_times), 48, 64), dtype=np.uint8)
    planes = {"DeltaT": plane_times, "DeltaTUnit": ["s"] * len(plane_times)}
    tifffile.imwrite(path, stack, metadata={"axes": "TYX", "Plane": planes})
    video = fewparts.Video(path, fps=fps)
    frames = list(fewparts.watch(model, video))
    assert [frame.seconds for frame in frames] == expected_seconds
    assert [frame.outage_seconds for frame in frames if frame.outage_seconds] == expected_outages
    pixels = video.sources[0].read_pixels_at(frames[-2].seconds, FrameLocator())
    np.testing.assert_array_equal(pixels, stack[-2])
