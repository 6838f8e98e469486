"""ByteTrack and OC-SORT from the `trackers` package, and MOTChallenge metrics from motmetrics."""

import itertools

import motmetrics
import numpy as np
import supervision
import trackers
from scipy.optimize import linear_sum_assignment

_MATCH_IOU_THRESHOLD = 0.5
_LOST_TRACK_BUFFER_FRAMES = (30, 90)

# Columns of a MOTChallenge ground-truth file. A track row has the first six.
_FRAME_COLUMN = 0
_ID_COLUMN = 1
_BOX_COLUMNS = slice(2, 6)
_IS_TARGET_COLUMN = 6  # Zero marks a distractor.


def _read_ground_truth(path):
    """Read a MOTChallenge file, and convert its boxes from xywh to xyxy."""
    rows = np.loadtxt(path, delimiter=",")
    boxes = rows[:, _BOX_COLUMNS]
    boxes[:, 2:] += boxes[:, :2]
    return rows


def _find_distractor_matches(iou, is_target):
    """Return a mask of the predictions, the columns of `iou`, that are assigned to a distractor."""
    is_match = iou >= _MATCH_IOU_THRESHOLD
    label_indices, prediction_indices = linear_sum_assignment(iou * is_match, maximize=True)
    mask = np.zeros(iou.shape[1], bool)
    mask[prediction_indices] = (
        is_match[label_indices, prediction_indices] & ~is_target[label_indices]
    )
    return mask


def compute_mot_metrics(ground_truth_path, track_rows):
    """Return [MOTA, IDF1] of (frame, track_id, x1, y1, x2, y2) rows.

    As in MOTChallenge, a box that matches a distractor, such as a reflection, is ignored.
    """
    ground_truth = _read_ground_truth(ground_truth_path)
    tracks = np.reshape(track_rows, (-1, 6))
    accumulator = motmetrics.MOTAccumulator(auto_id=True)
    for frame_number in range(1, int(ground_truth[:, _FRAME_COLUMN].max()) + 1):
        labels = ground_truth[ground_truth[:, _FRAME_COLUMN] == frame_number]
        predictions = tracks[tracks[:, _FRAME_COLUMN] == frame_number]
        iou = supervision.box_iou_batch(labels[:, _BOX_COLUMNS], predictions[:, _BOX_COLUMNS])
        is_target = labels[:, _IS_TARGET_COLUMN] != 0
        is_scored = ~_find_distractor_matches(iou, is_target)
        distances = np.where(iou >= _MATCH_IOU_THRESHOLD, 1 - iou, np.nan)
        accumulator.update(
            labels[is_target, _ID_COLUMN],
            predictions[is_scored, _ID_COLUMN],
            distances[is_target][:, is_scored],
        )
    summary = motmetrics.metrics.create().compute(accumulator, metrics=["mota", "idf1"])
    return summary.iloc[0].tolist()


def _run_tracker(tracker, detections_by_frame):
    """Return the track rows of per-frame (x1, y1, x2, y2, confidence) rows."""
    track_rows = []
    for frame_number, rows in enumerate(detections_by_frame, 1):
        table = np.reshape(rows, (-1, 5))
        tracked = tracker.update(supervision.Detections(table[:, :4], confidence=table[:, 4]))
        for track_id, box in zip(tracked.tracker_id, tracked.xyxy, strict=True):
            if track_id >= 0:  # An unconfirmed track has the ID -1.
                track_rows.append([frame_number, track_id, *box])
    return track_rows


def _compute_best_metrics(candidate_trackers, ground_truth_path, detections_by_frame):
    """Return the highest MOTA and the highest IDF1, which may come from different trackers."""
    results = [
        compute_mot_metrics(ground_truth_path, _run_tracker(tracker, detections_by_frame))
        for tracker in candidate_trackers
    ]
    return np.max(results, axis=0).tolist()


def evaluate_bytetrack(ground_truth_path, detections_by_frame, fps, confidence_threshold):
    """Return ByteTrack's best [MOTA, IDF1] over a grid of eight settings."""
    grid = itertools.product(
        (confidence_threshold, 0.6), (confidence_threshold, 0.7), _LOST_TRACK_BUFFER_FRAMES
    )
    candidate_trackers = (
        trackers.ByteTrackTracker(
            buffer_frames, fps, activation_threshold, high_conf_det_threshold=high_threshold
        )
        for high_threshold, activation_threshold, buffer_frames in grid
    )
    return _compute_best_metrics(candidate_trackers, ground_truth_path, detections_by_frame)


def evaluate_ocsort(ground_truth_path, detections_by_frame, fps, confidence_threshold):
    """Return OC-SORT's best [MOTA, IDF1] over a grid of eight settings."""
    grid = itertools.product((confidence_threshold, 0.6), (0.1, 0.3), _LOST_TRACK_BUFFER_FRAMES)
    min_consecutive_frames = 2
    candidate_trackers = (
        trackers.OCSORTTracker(
            buffer_frames,
            fps,
            min_consecutive_frames,
            iou_threshold,
            high_conf_det_threshold=high_threshold,
        )
        for high_threshold, iou_threshold, buffer_frames in grid
    )
    return _compute_best_metrics(candidate_trackers, ground_truth_path, detections_by_frame)
