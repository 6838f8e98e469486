import numpy as np
import pytest
import tifffile
from helpers.presets import FAST_PRESET
from helpers.synthetic_images import generate_noise, generate_shape_images

import fewparts
from fewparts.datasets.in_memory import build_in_memory_dataset
from fewparts.training.model_trainer import _set_channel


def save_channels(path, image, channel_names):
    """Write an OME-TIFF with `image` as its DAPI channel, and noise in the others."""
    planes = [
        image if name == "DAPI" else generate_noise(0, *image.shape) for name in channel_names
    ]
    metadata = {"axes": "CYX", "Channel": {"Name": channel_names}}
    tifffile.imwrite(path, np.stack(planes), ome=True, photometric="minisblack", metadata=metadata)
    return path


def test_train_stores_channel_by_name(tmp_path):
    images, labels = generate_shape_images(8, 0)
    paths = [
        save_channels(tmp_path / f"{index}.tif", image, ["GFP", "DAPI"])
        for index, image in enumerate(images)
    ]
    model = fewparts.train(paths, labels, channel=2, effort=FAST_PRESET)
    assert (model.channel, model.channel_number) == ("DAPI", 2)
    expected = model.detect(images[0]).xyxy
    assert len(expected) == 2
    reordered = save_channels(tmp_path / "reordered.tif", images[0], ["DAPI", "GFP"])
    color_array = np.dstack([images[1], images[0], images[2]])
    for image in (paths[0], reordered, color_array):
        np.testing.assert_array_equal(model.detect(image).xyxy, expected)
    metrics = fewparts.evaluate(model, build_in_memory_dataset([reordered], labels[:1]))
    assert metrics.ap50.tolist() == [1, 1]
    with pytest.raises(fewparts.InputError, match="DAPI"):
        model.detect(save_channels(tmp_path / "other.tif", images[0], ["GFP", "RFP"]))


def test_set_channel_stores_name_of_default_channel(model, tmp_path):
    images, labels = generate_shape_images(1, 0)
    path = save_channels(tmp_path / "0.tif", images[0], ["DAPI", "GFP"])
    assert _set_channel(model, build_in_memory_dataset([path], labels)).channel == "DAPI"
    assert _set_channel(model, build_in_memory_dataset(images, labels)).channel is None
