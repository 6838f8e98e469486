import numpy as np
import pytest
from PIL import Image

from fewparts.demo import street
from fewparts.ops.boxes import find_max_iou

MIN_IOU = 0.6


def compute_agreement(boxes, other_boxes):
    """Return the fraction of the boxes of both sets that have a match in the other set."""
    ious = [find_max_iou(boxes, other_boxes)[0], find_max_iou(other_boxes, boxes)[0]]
    return np.mean(np.concatenate(ious) > MIN_IOU)


@pytest.mark.parametrize("size", [(1280, 720), (960, 960), (336, 224)])
def test_auto_scale_fits_resized_scene(model, sample_image, size):
    detections = model.detect(Image.fromarray(sample_image).resize(size))
    factors = np.divide(size, street.IMAGE_SIZE)
    boxes = detections.xyxy / np.tile(factors, 2)
    assert compute_agreement(boxes, model.detect(sample_image).xyxy) > 0.85
    np.testing.assert_allclose(detections.scaling, 1 / factors)


def test_auto_scale_keeps_mosaic_at_native_scale(model, sample_image):
    tile_boxes = model.detect(sample_image).xyxy
    corners = np.indices((5, 5)).reshape(2, -1).T * street.IMAGE_SIZE
    expected = np.vstack([tile_boxes + np.tile(corner, 2) for corner in corners])
    detections = model.detect(np.tile(sample_image, (5, 5, 1)), threads=1)
    assert detections.scaling == (1, 1)
    assert compute_agreement(detections.xyxy, expected) > 0.85


def test_fit_scale_shrinks_mosaic(model, sample_image):
    assert model.detect(np.tile(sample_image, (5, 5, 1)), scale="fit").scaling == (0.2, 0.2)


def test_auto_scale_keeps_boxes_of_cropped_scene(model, sample_image):
    boxes = model.detect(sample_image).xyxy - [0, 140, 0, 140]
    expected = boxes[(boxes[:, 1] > 0) & (boxes[:, 2] < 300)]
    assert len(expected) > 0
    ious, _ = find_max_iou(expected, model.detect(sample_image[140:, :300]).xyxy)
    assert (ious > MIN_IOU).all()


@pytest.mark.parametrize(
    ("padding", "fill_value"),
    [
        (((60, 60), (60, 60)), 0),
        (((0, 160), (240, 0)), 255),  # The training images' aspect ratio.
        (((80, 80), (0, 0)), 114),  # A square.
    ],
)
def test_auto_scale_keeps_padded_frame_at_native_scale(model, sample_image, padding, fill_value):
    image = np.pad(sample_image, (*padding, (0, 0)), constant_values=fill_value)
    np.testing.assert_array_equal(
        model.detect(image).xyxy, model.detect(image, scale="native").xyxy
    )


def test_auto_scale_keeps_strip_at_native_scale(model, sample_image):
    assert model.detect(sample_image[:, 60:310]).scaling == (1, 1)


def test_auto_scale_keeps_partial_mosaic_at_native_scale(model, sample_image):
    tile = sample_image + np.linspace(0, 40, sample_image.shape[1])[:, None]
    height, width = np.multiply(sample_image.shape[:2], 1.5).astype(int)
    mosaic = np.tile(tile.clip(0, 255).astype(np.uint8), (2, 2, 1))[:height, :width]
    assert model.detect(mosaic).scaling == (1, 1)
