from helpers.presets import FAST_PRESET
from helpers.synthetic_images import compute_score, generate_shape_images

import fewparts


def test_class_tree_works_with_default_detector():
    data = generate_shape_images(8, 0)
    model = fewparts.train(*data, categoriser="tree", parts=30, effort=FAST_PRESET)
    assert compute_score(model, *generate_shape_images(10, 1)) > 0.5
