"""The statistics follow each track's final class."""

from collections import Counter

import numpy as np
import pytest
from helpers.synthetic_tracks import count_objects

from fewparts.analytics.aggregates import ClassVote, PeakOccupancy


@pytest.mark.parametrize("seed", range(5))
def test_peak_occupancy_equals_maximum_by_final_class(seed):
    rng = np.random.default_rng(seed)
    peak = PeakOccupancy(3)
    active_votes = [ClassVote(0) for _ in range(5)]
    history = []
    for _ in range(60):
        history.append(frozenset(vote for vote in active_votes if rng.random() < 0.6))
        peak.add_occupants(history[-1])
        active_votes[rng.integers(5)].class_id = int(rng.integers(3))
        if rng.random() < 0.3:
            peak.end_track(active_votes.pop(rng.integers(5)))
            active_votes.append(ClassVote(0))
        counts = [Counter(vote.class_id for vote in occupants) for occupants in history]
        expected = [max(count[class_id] for count in counts) for class_id in range(3)]
        assert peak.compute_peaks().tolist() == expected


def test_totals_agree_with_objects_after_class_vote_changes():
    counting = count_objects(
        lambda time: [(20 + 50 * time, 100, 0.9, int(time > 3))],
        14,
        lines={"a": (60, 0, 60, 400), "b": (140, 0, 140, 400)},
        zones={"bay": (80, 0, 130, 0, 130, 400, 80, 400)},
        interval=2,
        fps=10,
    )
    updates = list(counting.updates())
    assert {event.class_name for update in updates for event in update.events} == {"car"}
    assert [summary.class_name for update in updates for summary in update.objects] == ["bus"]
    totals = counting.totals()
    first, second, *_ = totals["intervals"]
    only_bus = {"car": 0, "bus": 1}
    for statistics in (totals, first):
        assert statistics["objects"] == statistics["lines"]["a"]["right"] == only_bus
        assert statistics["movements"] == [{"from": "a", "to": "b", "class": "bus", "count": 1}]
        assert statistics["visits"]["bay"]["bus"]["entered"] == 1
    for statistics in (totals, second):
        assert statistics["lines"]["b"]["right"] == only_bus
        assert statistics["visits"]["bay"]["bus"]["dwell"]["mean"] == pytest.approx(1, abs=0.05)
    for statistics in (totals, first, second):
        assert statistics["zones"]["bay"]["car"] == {"mean": 0, "peak": 0}
        assert statistics["zones"]["bay"]["bus"]["peak"] == 1
        assert statistics["visits"]["bay"]["car"]["entered"] == 0
