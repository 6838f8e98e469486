import numpy as np
import pytest
from helpers.synthetic_images import compute_score, generate_vehicle_crops

from fewparts.config import TrainingConfig
from fewparts.estimators import STRATEGIES, TRANSFORMS, codebook
from fewparts.inference.classifiers import sample_crops_to_scratch
from fewparts.inference.classifiers.template_matching import SAMPLING_PATTERN, PartMatchCounter
from fewparts.papers.class_tree import CONTEXT_SCALE, fit_class_tree, sample_approximate_boxes


def test_class_tree_classifies_unseen_crops(tree_model):
    assert compute_score(tree_model, *generate_vehicle_crops(8, 1)) > 0.8


def test_traverse_tree_matches_each_part_on_path_once(tree_model, monkeypatch):
    tree = tree_model.classifier
    matched_part_counts = []
    count_matches = PartMatchCounter.count_matches

    def record_and_count_matches(counter, parts):
        matched_part_counts.append(parts.part_count)
        return count_matches(counter, parts)

    monkeypatch.setattr(PartMatchCounter, "count_matches", record_and_count_matches)
    crops, _ = generate_vehicle_crops(2, 1)
    for crop in crops:
        matched_part_counts.clear()
        path = tree.traverse_tree(sample_crops_to_scratch(SAMPLING_PATTERN, [crop], 1), np.empty(3))
        parts_on_path = {index for node, _ in path for index in node.part_indices}
        assert sum(matched_part_counts) == len(parts_on_path)
    assert 15 < tree.mean_part_count <= 20


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("transform", TRANSFORMS)
def test_classify_samples_agrees_with_classify_counts(tree_model, transform, strategy):
    crops, class_names = generate_vehicle_crops(4, 2)
    parts = tree_model.classifier.parts
    counts = codebook.count_part_matches(codebook.sample_crops(crops), parts, 1)
    _, class_ids = np.unique(class_names, return_inverse=True)
    config = TrainingConfig(parts=12, transform=transform, strategy=strategy)
    tree = fit_class_tree(parts, counts, class_ids, config)

    outputs = tree.classify_samples(sample_crops_to_scratch(SAMPLING_PATTERN, crops, 1), len(crops))

    predicted_ids = outputs[:, : tree.class_count].argmax(axis=1)
    assert predicted_ids.tolist() == [tree.classify_counts(row) for row in counts]
    assert (predicted_ids == class_ids).mean() > 0.5


def test_sample_approximate_boxes_spans_the_papers_ranges():
    boxes = np.tile(np.float32([-5, -10, 5, 10]), (4000, 1))
    x1, y1, x2, y2 = sample_approximate_boxes(boxes, np.random.default_rng(0), 1).T
    scale_factors = (x2 - x1) / 10 * CONTEXT_SCALE
    shifts = (y1 + y2) / 2 / 20
    np.testing.assert_allclose([scale_factors.min(), scale_factors.max()], [0.8, 2], atol=0.01)
    np.testing.assert_allclose([shifts.min(), shifts.max()], [-0.4, 0.4], atol=0.01)
