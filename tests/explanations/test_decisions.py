import numpy as np
import pytest
from helpers.synthetic_images import generate_vehicle_crops
from PIL import Image

from fewparts.explanations.decisions import SALIENCY_MAP_SIZE, explain_prediction
from fewparts.inference.classifiers import make_full_image_roi
from fewparts.ops.pyramid import build_pyramid


def erase_cells(crop, cell_mask):
    """Fill the masked cells of a grid over `crop` with its mean color."""
    pixel_mask = np.asarray(Image.fromarray(cell_mask).resize(crop.shape[1::-1]))[..., None]
    return np.where(pixel_mask, crop.mean(axis=(0, 1)), crop).astype(np.uint8)


def measure_margin_drops(model, crop):
    """Return how far the logit margin falls if the most salient cells are erased, or others are."""
    pyramid = build_pyramid(np.ascontiguousarray(crop), 3)
    class_id = int(model.scores([crop]).argmax())
    roi = make_full_image_roi(pyramid, model.context_scale)
    explanation = explain_prediction(model.classifier, pyramid, roi, False, class_id)
    border = round(SALIENCY_MAP_SIZE * (1 - 1 / model.context_scale) / 2)
    crop_cells = slice(border, SALIENCY_MAP_SIZE - border)
    saliency = explanation.saliency[crop_cells, crop_cells]
    salient_mask = saliency > np.quantile(saliency, 0.8)
    control_mask = np.roll(salient_mask, len(saliency) // 2, (0, 1))
    logits = model.scores([crop, erase_cells(crop, salient_mask), erase_cells(crop, control_mask)])
    margins = logits[:, class_id] - np.delete(logits, class_id, axis=1).max(axis=1)
    return margins[0] - margins[1:]


@pytest.mark.parametrize("fixture_name", ["model", "classifier", "tree_model"])
def test_saliency_marks_cells_that_decide_class(request, fixture_name):
    model = request.getfixturevalue(fixture_name)
    crops, _ = generate_vehicle_crops(6, 1)
    drops = [measure_margin_drops(model, crop) for crop in crops]
    salient_drop, control_drop = np.mean(drops, axis=0)
    assert salient_drop > 0
    assert salient_drop > 1.25 * control_drop
