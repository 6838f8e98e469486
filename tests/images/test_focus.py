"""Z stacks: fusing their planes, and telling them from time series."""

import numpy as np
import pytest
import tifffile
from scipy import ndimage

from fewparts.images.reading import open_image, read_image, read_raw_image

SPOT_CENTERS = ((30, 30), (34, 110), (100, 70), (110, 150))
BLUR_SIGMAS = (3, 1.5, 0, 1.5, 3)


def blur_plane(pixels, sigma):
    return ndimage.gaussian_filter(pixels, sigma, axes=(0, 1))


def draw_spot(center, radius=8):
    y, x = np.indices((144, 192))
    return (np.hypot(y - center[0], x - center[1]) < radius).astype(float)


def add_camera_noise(stack):
    return np.random.default_rng(0).normal(np.add(stack, 200), 10).astype(np.uint16)


def make_fluorescence_stack():
    """Seven planes, in every second of which one spot is sharp. The last spot is dim."""
    spots = [draw_spot(center) for center in SPOT_CENTERS]
    spots[-1] *= 0.2
    return add_camera_noise(
        [
            sum(2000 * blur_plane(spot, 2.5 * abs(z - 2 * i)) for i, spot in enumerate(spots))
            for z in range(7)
        ]
    )


def make_time_series(step):
    return add_camera_noise(
        [sum(900 * draw_spot((y, x + step * t)) for y, x in SPOT_CENTERS) for t in range(8)]
    )


def read_stack_shape(path, **options):
    with open_image(path, **options) as header:
        return header.frame_count, header.plane_count


WRITERS = {
    "imagej": lambda axes: {"imagej": True, "metadata": {"axes": axes}},
    "ome": lambda axes: {"ome": True, "metadata": {"axes": axes}},
    "plain": lambda axes: {"metadata": None},
}


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("pixel_type", ["rgb", "gray", "uint16"])
def test_read_image_returns_sharp_plane_of_z_stack(tmp_path, sample_image, writer, pixel_type):
    color = sample_image[130:290, :240]
    sharp = {"rgb": color, "gray": color[..., 1], "uint16": color[..., 1] * np.uint16(16)}[
        pixel_type
    ]
    path = tmp_path / "a.tif"
    planes = np.stack([blur_plane(sharp, sigma) for sigma in BLUR_SIGMAS])
    tifffile.imwrite(path, planes, **WRITERS[writer]("ZYXS"[: planes.ndim]))
    assert read_stack_shape(path) == (1, 5)
    np.testing.assert_array_equal(read_image(path), read_image(sharp))


@pytest.mark.parametrize("writer", WRITERS)
def test_read_image_takes_each_object_from_its_own_plane(tmp_path, writer):
    stack = make_fluorescence_stack()
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, stack, **WRITERS[writer]("ZYX"))
    fused = read_raw_image(path).astype(int)
    for index, center in enumerate(SPOT_CENTERS):
        errors = (fused - stack[2 * index])[draw_spot(center, radius=11) > 0]
        assert np.abs(errors).mean() < 10


@pytest.mark.parametrize("writer", ["imagej", "plain"])
def test_open_image_finds_defocus_under_noise(tmp_path, writer):
    spots = 60 * sum(map(draw_spot, SPOT_CENTERS))
    path = tmp_path / "a.tif"
    stack = add_camera_noise([blur_plane(spots, sigma) for sigma in BLUR_SIGMAS])
    tifffile.imwrite(path, stack, **WRITERS[writer]("ZYX"))
    assert read_stack_shape(path) == (1, 5)


def test_read_image_keeps_interior_of_large_confocal_object(tmp_path):
    large, small = draw_spot((70, 55), radius=35), draw_spot((70, 150))
    stack = add_camera_noise([500 * large, 0 * large, 3000 * small])
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, stack, **WRITERS["imagej"]("ZYX"))
    np.testing.assert_array_equal(read_raw_image(path) > 450, large + small > 0)


@pytest.mark.parametrize("step", [1, 4])
@pytest.mark.parametrize("writer", ["imagej", "plain"])
def test_open_image_reads_slices_with_motion_as_time(tmp_path, writer, step):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, make_time_series(step), **WRITERS[writer]("ZYX"))
    assert read_stack_shape(path) == (8, 1)


def test_open_image_reads_bleaching_series_as_time(tmp_path):
    path = tmp_path / "a.tif"
    spots = sum(map(draw_spot, SPOT_CENTERS))
    tifffile.imwrite(path, add_camera_noise([2000 * 0.8**t * spots for t in range(8)]))
    assert read_stack_shape(path) == (8, 1)


@pytest.mark.parametrize(
    ("metadata", "expected"),
    [({}, (1, 5)), ({"finterval": 2}, (5, 1)), ({"fps": 10}, (5, 1)), ({"spacing": 2}, (1, 5))],
)
def test_open_image_uses_imagej_metadata_for_static_slices(tmp_path, metadata, expected):
    path = tmp_path / "a.tif"
    stack = add_camera_noise([900 * draw_spot((50, 50))] * 5)
    tifffile.imwrite(path, stack, imagej=True, metadata={"axes": "ZYX", **metadata})
    assert read_stack_shape(path) == expected


@pytest.mark.parametrize(("writer", "expected"), [("imagej", (7, 1)), ("ome", (1, 7))])
def test_open_image_prefers_time_only_for_uncertain_axis(tmp_path, writer, expected):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, make_fluorescence_stack(), **WRITERS[writer]("ZYX"))
    assert read_stack_shape(path, prefer_time=True) == expected
