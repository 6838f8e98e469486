import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fewparts.analytics.histograms import LogHistogram, MinuteHistogram


@given(st.lists(st.floats(1, 200), min_size=1, max_size=50))
def test_log_histogram_matches_numpy_mean_and_percentile(values):
    histogram = LogHistogram()
    for value in values:
        histogram.add_value(value)
    expected = {"count": len(values), "mean": np.mean(values), "p85": np.percentile(values, 85)}
    assert histogram.to_dict() == pytest.approx(expected, rel=0.003, abs=0.01)


@given(st.lists(st.integers(0, 300), min_size=1, max_size=40))
def test_minute_histogram_finds_peak_hour_in_any_order(minutes):
    histogram = MinuteHistogram()
    for minute in minutes:
        histogram.add_crossing(minute)
    counts = {
        start: sum(start <= minute < start + 60 for minute in minutes) for start in range(-59, 301)
    }
    assert histogram.find_peak_hour() == max(counts.items(), key=lambda item: item[1])
