import numpy as np
import pytest
import tifffile
from helpers.synthetic_images import generate_noise

from fewparts import Channel, InputError
from fewparts.images.reading import read_image
from fewparts.images.references import ReadOptions, parse_channel

CHANNELS = generate_noise(0, 4, 16, 24)
NAMES = ["Alexa 488", "DAPI", "Alexa 594", "640"]


@pytest.fixture(params=["ome", "imagej"])
def named_path(request, tmp_path):
    path = tmp_path / "a.tif"
    metadata = {"Channel": {"Name": NAMES}} if request.param == "ome" else {"Labels": NAMES}
    tifffile.imwrite(path, CHANNELS, metadata={"axes": "CYX", **metadata}, **{request.param: True})
    return path


def test_read_image_selects_channel_by_name(named_path):
    for text, index in {"DAPI": 1, "dapi": 1, "594": 2, "640": 3, "3": 2}.items():
        pixels = read_image(Channel(named_path, parse_channel(text)))
        np.testing.assert_array_equal(pixels, CHANNELS[index])


def test_read_image_rejects_unknown_or_ambiguous_name(named_path):
    with pytest.raises(InputError, match=r"\(Alexa 488, DAPI.*no channel GFP"):
        read_image(named_path, ReadOptions("GFP", fallback_channel_number=1))
    with pytest.raises(InputError, match="several match Alexa"):
        read_image(Channel(named_path, "Alexa"))


def test_read_image_prefers_own_channel_to_default(named_path):
    np.testing.assert_array_equal(read_image(named_path, ReadOptions("DAPI")), CHANNELS[1])
    np.testing.assert_array_equal(read_image(Channel(named_path, 3), ReadOptions(1)), CHANNELS[2])


def test_read_image_applies_default_channel_to_arrays():
    defaults = ReadOptions("DAPI", fallback_channel_number=3)
    np.testing.assert_array_equal(read_image(CHANNELS[0], defaults), CHANNELS[0])
    np.testing.assert_array_equal(read_image(np.dstack(CHANNELS[:3]), defaults), CHANNELS[2])


@pytest.mark.parametrize("is_planar", [False, True])
def test_read_image_reads_four_gray_samples_as_channels(tmp_path, caplog, is_planar):
    path = tmp_path / "a.tif"
    samples, config = (CHANNELS, "separate") if is_planar else (np.dstack(CHANNELS), "contig")
    tifffile.imwrite(path, samples, photometric="minisblack", planarconfig=config)
    np.testing.assert_array_equal(read_image(Channel(path, 4)), CHANNELS[3])
    np.testing.assert_array_equal(read_image(path), CHANNELS[0])
    assert "first of 4 channels" in caplog.text


@pytest.mark.parametrize("text", ["", "0", "-1"])
def test_parse_channel_rejects_invalid_number(text):
    with pytest.raises(InputError, match="a name or a number from 1"):
        parse_channel(text)
