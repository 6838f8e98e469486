from pathlib import Path

import numpy as np
import pytest

import fewparts
from fewparts.explanations.registry import create_explainer

MODEL_PATHS = sorted((Path(__file__).parents[1] / "models").glob("*.fewparts"))


@pytest.mark.parametrize("path", MODEL_PATHS, ids=lambda path: path.stem)
def test_create_explainer_supports_every_released_model(path):
    classifier = fewparts.load(path).classifier
    part_weights = create_explainer(classifier).compute_part_weights()
    assert part_weights.shape[1] == classifier.class_count
    assert np.isfinite(part_weights).all()
