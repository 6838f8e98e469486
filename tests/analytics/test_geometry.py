import numpy as np
import pytest
from helpers.synthetic_tracks import BAY_ZONE, count_objects
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw

from fewparts import InputError
from fewparts.analytics.geometry import Zone


@given(st.integers(0, 2**32))
def test_zone_interior_matches_pillow_polygon(seed):
    rng = np.random.default_rng(seed)
    angles = np.sort(rng.uniform(0, 2 * np.pi, 7))
    radii = rng.uniform(100, 480, (7, 1))
    corners = 500 + radii * np.column_stack([np.cos(angles), np.sin(angles)])
    mask = Image.new("1", (1000, 1000))
    ImageDraw.Draw(mask).polygon(corners.ravel().tolist(), 1)
    points = rng.integers(0, 1000, (500, 2))
    zone = Zone(name="zone", corners=corners)
    is_inside = np.array([zone.compute_signed_distance(x, y) > 0 for x, y in points])
    expected = np.asarray(mask)[points[:, 1], points[:, 0]]
    assert (is_inside == expected).mean() > 0.98


@given(st.floats(-50, 650), st.floats(-50, 450))
def test_zone_signed_distance_matches_rectangle_formula(x, y):
    gaps = np.array([max(200 - x, x - 400), max(-y, y - 400)])
    expected = -np.hypot(*gaps.clip(0)) if gaps.max() > 0 else -gaps.max()
    zone = Zone.from_coordinates("bay", BAY_ZONE["bay"])
    assert zone.compute_signed_distance(x, y) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("line", ["1,2,3", "5,5,5,5", "a,b,c,d", "0,900,600,900", "0,0.5,1,0.5"])
def test_line_rejects_invalid_coordinates(line):
    with pytest.raises(InputError, match="in pixels"):
        list(count_objects(lambda time: [], 1, [line]))
