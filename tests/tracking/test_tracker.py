import numpy as np
from helpers.video_frames import update_tracker
from hypothesis import given
from hypothesis import strategies as st

from fewparts.tracking.tracker import Tracker


@given(st.integers(0, 2**32))
def test_tracker_reports_valid_tracks_and_ends_each_once_for_random_boxes(seed):
    rng = np.random.default_rng(seed)
    tracker = Tracker(2, 0.5)
    reported_ids = set()
    ended_ids = []
    for _ in range(40):
        corners = rng.choice([0, 30, 60, 960, 1000], (rng.integers(5), 2, 2))
        tracks, metadata = update_tracker(
            tracker,
            np.sort(corners, axis=1),
            confidences=rng.random(5),
            class_ids=rng.integers(2, size=5),
            seconds=rng.choice([0, 0.04, 0.2, 3]),
            is_duplicate=rng.random() < 0.2,
        )
        track_ids = tracks.tracker_id.tolist()
        reported_ids.update(track_ids)
        ended_ids += metadata.ended_track_ids
        assert (tracks.xyxy >= 0).all()
        assert (tracks.xyxy <= 1000).all()
        assert len(set(track_ids)) == len(track_ids)
        assert set(track_ids).isdisjoint(ended_ids)
    tracker.end_all_tracks()
    _, metadata = update_tracker(tracker, [], 1)
    assert sorted(ended_ids + metadata.ended_track_ids) == sorted(reported_ids)


def test_tracker_sums_confidences_of_box_repeated_for_two_classes():
    tracker = Tracker(2, 0.5)
    for _ in range(5):
        tracks, _ = update_tracker(
            tracker, [(10, 10, 50, 50)] * 2, 0.1, confidences=[0.45, 0.4], class_ids=[1, 0]
        )
    assert tracks.class_name == ["b"]


def test_tracker_keeps_parked_object_missed_after_long_run_of_duplicates():
    tracker = Tracker(2, 0.5)
    parked_box = (100, 100, 140, 140)
    for index in range(600):
        update_tracker(tracker, [parked_box], 0.2, is_duplicate=index > 5)
    update_tracker(tracker, [], 0.2)
    tracks, _ = update_tracker(tracker, [parked_box], 0.2)
    assert tracks.tracker_id.tolist() == [1]


def test_tracker_keeps_no_second_track_on_one_end_of_object():
    tracker = Tracker(2, 0.5)
    for index in range(40):
        left = 100 + 6 * index
        whole_box = [left, 280, left + 64, 308]
        end_box = [left + 34, 280, left + 64, 308]
        boxes = [end_box] if index < 10 else [whole_box, end_box]
        tracks, _ = update_tracker(tracker, boxes, 0.04, confidences=[0.99, 0.8])
    assert len(tracks) == 1
