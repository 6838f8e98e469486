import numpy as np
import pytest
from helpers.synthetic_intersection import project_to_pixels
from helpers.synthetic_tracks import SQUARE_GROUND_POINTS as SQUARE
from hypothesis import given
from hypothesis import strategies as st

from fewparts import InputError
from fewparts.analytics.homography import GroundPlaneHomography


@given(st.integers(0, 2**32), st.integers(4, 7))
def test_homography_maps_unseen_pixel_to_meters(seed, point_count):
    rng = np.random.default_rng(seed)
    positions = np.array([(-9, -9), (9, -9), (9, 9), (-9, 9), *rng.uniform(-8, 8, (4, 2))])
    pixels = project_to_pixels(np.column_stack([positions, np.zeros(8)]))
    world_points = positions + np.array([500_000, 5_000_000])  # As on a national grid.
    homography = GroundPlaneHomography.from_points(np.hstack([pixels, world_points])[:point_count])
    assert homography.to_world(*pixels[-1]) == pytest.approx(world_points[-1], abs=1e-3)
    assert homography.to_world(400, -5000) is None


@pytest.mark.parametrize(
    ("points", "message"),
    [
        (SQUARE[:3], "expected 4"),
        ([*SQUARE[:3], "50,50=0,10"], "collinear"),
        ([*SQUARE[:3], "0,100=5,0"], "collinear"),
        ([*SQUARE[:3], SQUARE[0]], "collinear"),
        ([*SQUARE[:2], "100,100=0,10", "0,100=10,10"], "order"),
        ([*SQUARE, "50,30=8,7"], "reprojection error"),
        ([*SQUARE[:3], "0,100=nan,3"], "EAST,NORTH"),
        (["0,0=8,47", "99,0=8.001,47", "99,99=8.001,47.001", "0,99=8,47.001"], "degrees"),
    ],
)
def test_homography_rejects_invalid_points(points, message):
    with pytest.raises(InputError, match=message):
        GroundPlaneHomography.from_points(points)
