import numpy as np
import pytest
import tifffile

from fewparts.images.reading import open_image

PIXELS = np.zeros((8, 12), np.uint8)


def write_and_read_header(tmp_path, pixels, **options):
    tifffile.imwrite(tmp_path / "a.tif", pixels, photometric="minisblack", **options)
    with open_image(tmp_path / "a.tif") as header:
        return header


def make_ome_options(**metadata):
    return {"ome": True, "metadata": metadata}


def make_imagej_options(resolution=None, **metadata):
    return {"imagej": True, "resolution": resolution, "metadata": metadata}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (make_ome_options(PhysicalSizeX=0.5, PhysicalSizeY=0.25), (0.5, 0.25)),
        (make_ome_options(PhysicalSizeX=80, PhysicalSizeXUnit="nm"), (0.08, 0.08)),
        (make_ome_options(PhysicalSizeX=1, PhysicalSizeXUnit="pixel"), None),
        (make_ome_options(PhysicalSizeX=352.7778), None),  # 72 dpi.
        (make_imagej_options((2, 4), unit="micron"), (0.5, 0.25)),
        (make_imagej_options((2, 2), unit=r"\u00B5m"), (0.5, 0.5)),
        (make_imagej_options((10, 10), unit="mm"), (100, 100)),
        (make_imagej_options((300, 300), unit="inch"), None),
        (make_imagej_options((2, 2)), None),
        ({"resolution": (2e4, 4e4), "resolutionunit": "centimeter"}, (0.5, 0.25)),
        ({"resolution": (50_800, 50_800), "resolutionunit": "inch"}, (0.5, 0.5)),
        ({"resolution": (72, 72), "resolutionunit": "inch"}, None),
        ({"resolution": (300, 300), "resolutionunit": "inch"}, None),
        ({"resolution": (118, 118), "resolutionunit": "centimeter"}, None),
        ({"description": "Aperio Image Library|MPP = 0.499", "metadata": None}, (0.499, 0.499)),
        (
            {"resolution": (2, 4), "resolutionunit": "micrometer", "extratags": [(274, 3, 1, 6)]},
            (0.25, 0.5),  # The orientation tag transposes the image.
        ),
        ({}, None),
    ],
)
def test_header_has_pixel_size_in_micrometers(tmp_path, options, expected):
    pixel_size = write_and_read_header(tmp_path, PIXELS, **options).pixel_size
    assert (pixel_size and pixel_size[:2]) == (expected and pytest.approx(expected))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (make_ome_options(Plane={"DeltaT": [5, 305, 905]}), (0, 300, 900)),
        (
            make_ome_options(Plane={"DeltaT": [0, 1, 3], "DeltaTUnit": ["min"] * 3}),
            (0, 60, 180),
        ),
        (make_ome_options(Plane={"DeltaT": [0, 2, 5]}, TimeIncrement=2), (0, 2, 5)),
        (make_ome_options(Plane={"DeltaT": [0, 0, 0]}, TimeIncrement=2), (0, 2, 4)),
        (make_ome_options(TimeIncrement=250, TimeIncrementUnit="ms"), (0, 0.25, 0.5)),
        (make_ome_options(), None),
        (make_imagej_options(finterval=2, tunit="hours"), (0, 7200, 14_400)),
        (make_imagej_options(finterval=2, fps=10), (0, 2, 4)),
        (make_imagej_options(finterval=2, tunit="frame", fps=10), None),
        (make_imagej_options(fps=4), (0, 0.25, 0.5)),
    ],
)
def test_header_has_frame_times_in_seconds(tmp_path, options, expected):
    options = options | {"metadata": {"axes": "TYX", **options["metadata"]}}
    header = write_and_read_header(tmp_path, np.stack([PIXELS] * 3), **options)
    assert header.frame_times_seconds == (expected and pytest.approx(expected))


def test_header_takes_frame_time_from_first_plane_of_hyperstack(tmp_path):
    options = make_ome_options(axes="TZCYX", Plane={"DeltaT": [0, 1, 2, 3, 60, 61, 62, 63]})
    header = write_and_read_header(tmp_path, np.tile(PIXELS, (2, 2, 2, 1, 1)), **options)
    assert (header.frame_count, header.plane_count, header.channel_count) == (2, 2, 2)
    assert header.frame_times_seconds == (0, 60)
