import numpy as np
from helpers.reference_boxes import compute_iou_matrix, generate_boxes
from hypothesis import given
from hypothesis import strategies as st

from fewparts.ops.boxes import (
    apply_box_deltas,
    compute_elementwise_iou,
    encode_box_deltas,
    find_max_iou,
)

SEEDS = st.integers(0, 2**32)


@given(SEEDS, st.booleans())
def test_find_max_iou_matches_reference(seed, use_ioa):
    boxes = generate_boxes(np.random.default_rng([seed, 0]), 30)
    other_boxes = generate_boxes(np.random.default_rng([seed, 1]), 30)
    expected = compute_iou_matrix(boxes, other_boxes, use_ioa).max(axis=1)
    max_ious, _ = find_max_iou(boxes, other_boxes, use_ioa)
    np.testing.assert_allclose(max_ious, expected, atol=1e-5)


@given(SEEDS)
def test_compute_elementwise_iou_matches_reference(seed):
    rng = np.random.default_rng(seed)
    boxes = generate_boxes(rng, 30)
    other_boxes = apply_box_deltas(boxes, rng.uniform(-1, 1, (30, 4)))
    expected = compute_iou_matrix(boxes, other_boxes).diagonal()
    np.testing.assert_allclose(compute_elementwise_iou(boxes, other_boxes), expected, atol=1e-5)


@given(SEEDS)
def test_encode_box_deltas_inverts_apply_box_deltas(seed):
    rng = np.random.default_rng(seed)
    boxes = generate_boxes(rng, 9)
    deltas = rng.uniform(-1, 1, (9, 4))
    moved_boxes = apply_box_deltas(boxes, deltas)
    np.testing.assert_allclose(encode_box_deltas(boxes, moved_boxes), deltas, atol=1e-3)
