import numpy as np
from helpers.video_frames import update_tracker
from hypothesis import given
from hypothesis import strategies as st

from fewparts.tracking import kalman
from fewparts.tracking.tracker import Tracker


def run_reference_filter(centers, dt, size):
    """Return the last (x, y) estimate of a textbook constant-velocity Kalman filter."""
    measurement_variance = (kalman.MEASUREMENT_STD * size) ** 2
    transition = np.array([[1, dt], [0, 1]])
    unit_process_noise = np.array([[dt**3 / 3, dt**2 / 2], [dt**2 / 2, dt]])
    state = np.array([centers[0], [0, 0]])  # The rows are position and velocity.
    covariance = np.diag([measurement_variance, (kalman.INITIAL_VELOCITY_STD * size) ** 2])
    for center in centers[1:]:
        noise = (kalman.PROCESS_NOISE_STD * size) ** 2
        noise += kalman.SPEED_NOISE_RATIO**2 * (state[1] ** 2).sum()
        state = transition @ state
        covariance = transition @ covariance @ transition.T + noise * unit_process_noise
        gain = covariance[:, :1] / (covariance[0, 0] + measurement_variance)
        state = state + gain * (center - state[0])
        covariance = covariance - gain * covariance[0]
    return state[0]


@given(st.integers(0, 2**32))
def test_tracked_center_matches_reference_kalman_filter(seed):
    rng = np.random.default_rng(seed)
    dt = 0.1
    size = 40
    centers = 300 + np.arange(12)[:, None] * rng.uniform(-8, 8, 2) + rng.normal(0, 1, (12, 2))
    tracker = Tracker(2, 0.5)
    for center in centers:
        tracks, _ = update_tracker(tracker, [*center - size / 2, *center + size / 2], dt)
    expected_center = run_reference_filter(centers, dt, size)
    np.testing.assert_allclose(tracks.xyxy[0, :2] + size / 2, expected_center, atol=0.01)
