"""The association kernels, against NumPy reference implementations."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from fewparts.tracking.association import compute_cost_matrix, match_greedily
from fewparts.tracking.kalman import build_track_dtype

IMAGE_SIZE = (300, 200)


def compute_reference_motion_cost(track, box):
    """Return the lowest cost of the three motion hypotheses, computing both axes at once."""
    extent = np.maximum(box[2:] - box[:2], 1)
    box_center = (box[:2] + box[2:]) / 2
    touches_high = box[2:] > IMAGE_SIZE - 0.04 * extent
    truncated_side = touches_high.astype(int) - (box[:2] < 0.04 * extent)
    size = track["object_size"]
    measurement_variance = (0.1 * size) ** 2

    def compute_residual(center):
        max_shift = np.maximum(0.8 * size - extent, 0) / 2
        inner_center = np.clip(center, box_center - max_shift, box_center + max_shift)
        border_center = box_center + truncated_side * (size - extent) / 2
        return np.where(truncated_side, border_center, inner_center) - center

    def compute_size_cost(growth_std):
        log_ratio = np.log(extent / track["box_size"])
        z_scores = log_ratio / np.where(log_ratio > 0, growth_std, 0.24)
        z_scores[(z_scores <= 0) & (truncated_side != 0)] = 0
        return (z_scores**2).sum() - max(min(z_scores.min(), 0) ** 2 - 6.5, 0)

    def compute_moving_cost(shift, added_variance):
        variance = track["center_variance"] + measurement_variance + added_variance
        squared_distance = compute_residual(track["center"] + shift) ** 2 / variance
        log_variance = np.log(variance / measurement_variance)
        distance = np.hypot(*track["velocity"] / size) * track["time_since_full_detection"]
        size_cost = compute_size_cost(0.24 + 0.2 * min(distance, 2))
        return (squared_distance + log_variance).sum() + size_cost

    costs = [compute_moving_cost(0, 0)]
    if track["track_id"] and track["time_since_full_detection"] > 0.1 and not track["is_occluded"]:
        jump = 0.7 * size * track["velocity"] / (np.hypot(*track["velocity"]) + 1e-9)
        costs.append(2 + compute_moving_cost(jump, (0.6 * jump) ** 2 + measurement_variance))
    if track["time_since_update"] >= 0.3:
        squared_distance = compute_residual(track["last_center"]) ** 2 / (2 * measurement_variance)
        costs.append(8 + squared_distance.sum() + compute_size_cost(0.24))
    return min(costs)


def compute_reference_cost(track, box, descriptor, is_low_confidence):
    cost = compute_reference_motion_cost(track, box.astype(float))
    lost_seconds = track["time_since_update"]
    if is_low_confidence:
        gate = 10 if track["track_id"] else 0
    else:
        gate = 18 if track["is_occluded"] or lost_seconds > 1 else 24
    differences = (track["color_descriptor"].astype(float) - descriptor).reshape(4, 3)
    brightness = differences.mean(axis=1, keepdims=True)
    color_distance = np.mean(np.hstack([brightness, 3 * (differences - brightness)]) ** 2)
    is_other_object = lost_seconds >= 1 and color_distance >= 50**2 and cost >= 10
    if cost >= gate or is_other_object:
        return np.inf
    cost += 5 * np.log1p(color_distance / 14**2) + 2 * np.log1p(lost_seconds)
    return cost + (0 if track["track_id"] else 18) + (24 if is_low_confidence else 0)


def generate_tracks(rng, count):
    tracks = np.zeros(count, build_track_dtype(2))
    tracks["center"] = rng.uniform(0, IMAGE_SIZE, (count, 2))
    tracks["last_center"] = tracks["center"] + rng.normal(0, 12, (count, 2))
    tracks["velocity"] = rng.normal(0, 40, (count, 2))
    tracks["object_size"] = rng.uniform(40, 80, (count, 2))
    tracks["box_size"] = tracks["object_size"] * rng.uniform(0.8, 1, (count, 2))
    tracks["center_variance"] = rng.uniform(1, 100, (count, 2))
    tracks["time_since_update"] = rng.choice([0.04, 0.5, 1.5], count)
    tracks["time_since_full_detection"] = tracks["time_since_update"] + rng.choice([0, 1], count)
    tracks["color_descriptor"] = rng.uniform(100, 150, (count, 12))
    tracks["is_occluded"] = rng.random(count) < 0.3
    tracks["track_id"] = rng.integers(0, 4, count)
    return tracks


@given(st.integers(0, 2**32))
def test_compute_cost_matrix_matches_reference(seed):
    rng = np.random.default_rng(seed)
    tracks = generate_tracks(rng, 12)
    # Three boxes near each track: some partial, some truncated by the border.
    centers = tracks["center"].repeat(3, axis=0) + rng.normal(0, 15, (36, 2))
    half_sizes = tracks["object_size"].repeat(3, axis=0) * rng.uniform(0.2, 0.65, (36, 2))
    boxes = np.hstack([centers - half_sizes, centers + half_sizes])
    boxes = boxes.clip(0, IMAGE_SIZE * 2).astype(np.float32)
    descriptors = rng.integers(90, 160, (36, 12), np.uint8)
    is_low_confidence = rng.random(36) < 0.3

    costs = np.empty((len(tracks), len(boxes)))
    compute_cost_matrix(tracks, boxes, descriptors, is_low_confidence, IMAGE_SIZE, costs)
    detections = list(zip(boxes, descriptors, is_low_confidence, strict=True))
    expected = [
        [compute_reference_cost(track, *detection) for detection in detections] for track in tracks
    ]
    assert np.isfinite(expected).any()
    np.testing.assert_allclose(costs, expected, rtol=1e-4)


@given(st.integers(0, 2**32))
def test_match_greedily_matches_reference(seed):
    rng = np.random.default_rng(seed)
    costs = np.where(rng.random((6, 8)) < 0.6, np.inf, rng.random((6, 8)))
    remaining_costs = costs.copy()
    expected = {}
    while np.isfinite(remaining_costs).any():
        row, column = np.unravel_index(remaining_costs.argmin(), costs.shape)
        expected[row] = column
        remaining_costs[row, :] = np.inf
        remaining_costs[:, column] = np.inf
    assert match_greedily(costs) == expected
