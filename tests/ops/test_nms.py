import numpy as np
from helpers.reference_boxes import compute_iou_matrix, generate_boxes
from hypothesis import given
from hypothesis import strategies as st

from fewparts.kernels.workspace import run_with_workspace
from fewparts.ops.boxes import cxcywh_to_xyxy
from fewparts.ops.nms import apply_nms_with_voting

RECORD_DTYPE = np.dtype([("xyxy", np.float32, 4), ("index", np.int32)])


def run_nms(boxes, vote_weights, iou_threshold):
    """Return the indices and records that NMS keeps of boxes that are sorted by score."""
    order = np.arange(len(boxes))
    records = np.empty(len(boxes), RECORD_DTYPE)
    records["xyxy"] = boxes
    records["index"] = order
    kept = np.empty_like(records)
    count = run_with_workspace(
        apply_nms_with_voting, records, order, vote_weights, iou_threshold, kept
    )
    return order[:count], kept[:count]


def cluster_by_brute_force(boxes, iou_threshold):
    """Map the index of each kept box to the indices of its cluster."""
    ious = compute_iou_matrix(boxes, boxes)
    clusters = {}
    for index in range(len(boxes)):
        nearest = max(clusters, key=ious[index].__getitem__, default=None)
        if nearest is not None and ious[index, nearest] > iou_threshold:
            clusters[nearest].append(index)
        else:
            clusters[index] = [index]
    return clusters


@given(st.integers(0, 2**32), st.integers(0, 300), st.sampled_from([0.3, 0.5, 0.7]))
def test_nms_matches_quadratic_reference(seed, count, iou_threshold):
    rng = np.random.default_rng(seed)
    boxes = generate_boxes(rng, count)
    weights = rng.random(count)
    clusters = cluster_by_brute_force(boxes, iou_threshold)
    kept_indices, kept = run_nms(boxes, weights, iou_threshold)
    assert kept_indices.tolist() == list(clusters)
    assert kept["index"].tolist() == list(clusters)
    expected = [
        np.average(boxes[rows], axis=0, weights=weights[rows]) for rows in clusters.values()
    ]
    np.testing.assert_allclose(kept["xyxy"], np.reshape(expected, (-1, 4)), atol=1e-3)


def test_nms_keeps_all_of_90000_disjoint_boxes():
    centers = np.indices((300, 300)).reshape(2, -1).T * 27.0 + 10
    boxes = cxcywh_to_xyxy(centers, np.full((90_000, 2), 20))
    kept_indices, _ = run_nms(boxes, np.ones(90_000), 0.5)
    assert len(kept_indices) == 90_000
