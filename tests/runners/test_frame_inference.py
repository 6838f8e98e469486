"""Detection over one source: regions of interest, and the features for tracking."""

import numpy as np
import pytest
from helpers.files import save_video
from helpers.synthetic_images import generate_noise
from helpers.video_frames import double_resolution
from hypothesis import given
from hypothesis import strategies as st

import fewparts
from fewparts.inference.drift import compute_frame_statistics
from fewparts.runners.frame_inference import DescriptionJob, DetectionJob
from fewparts.utils.warning_log import WarningLog
from fewparts.video.records import DetectedFrame, FrameChange
from fewparts.video.sources import IterableSource, SourceOptions


def process_images(job, images):
    return list(job.process_source(IterableSource(images, SourceOptions()), WarningLog(), 2))


def test_detection_job_gives_same_boxes_without_tracking_features(model, video_frames):
    images = video_frames[50:54]
    detected = process_images(DetectionJob(model, model.threshold), images)
    described = process_images(DescriptionJob(model, model.threshold), images)
    assert [type(frame) for frame in detected] == [DetectedFrame] * 4
    for detected_frame, described_frame in zip(detected, described, strict=True):
        boxes = detected_frame.detections.xyxy
        np.testing.assert_array_equal(described_frame.detections.xyxy, boxes)
        assert described_frame.color_descriptors.shape == (len(boxes), 12)


def test_description_job_classifies_change_from_previous_frame(model, video_frames):
    image = video_frames[50]
    images = [image, image, image ^ 1, 255 - image]
    frames = process_images(DescriptionJob(model, model.threshold), images)
    assert [frame.quality.change for frame in frames] == [
        FrameChange.FIRST_FRAME,
        FrameChange.IDENTICAL,
        FrameChange.NOISE_ONLY,
        FrameChange.CHANGED,
    ]


@given(st.integers(0, 2**32), st.integers(1, 300), st.integers(1, 300))
def test_compute_frame_statistics_matches_reference(seed, height, width):
    pixels = generate_noise(seed, height, width, 3)
    rows = (np.arange(48) * 2 + 1) * height // (2 * 48)
    columns = (np.arange(64) * 2 + 1) * width // (2 * 64)
    luma = (pixels[rows][:, columns] @ [77, 150, 29] + 128) >> 8
    quantiles = np.quantile(luma, [0.05, 0.25, 0.5, 0.75, 0.95], method="inverted_cdf")
    mean_gradient = sum(np.abs(np.diff(luma, axis=axis)).sum() for axis in (0, 1)) / (2 * luma.size)
    luma_samples, statistics = compute_frame_statistics(pixels)
    np.testing.assert_array_equal(luma_samples, luma)
    np.testing.assert_allclose(statistics, np.log([*quantiles + 16, mean_gradient + 1]), rtol=1e-5)


def test_roi_limits_detection_in_downscaled_frames(model, video_frames):
    moments = list(fewparts.watch(model, double_resolution(video_frames), roi=(0, 420, 960, 640)))
    boxes = np.vstack([moment.found.xyxy for moment in moments[50:]])
    assert len(boxes) >= 80
    assert boxes[:, 1].min() >= 420
    assert moments[-1].found.scaling == (0.5, 0.5)


@pytest.mark.parametrize("source_type", ["files", "arrays"])
def test_roi_is_rescaled_when_resolution_changes(model, video_frames, tmp_path, source_type):
    large_images = double_resolution(video_frames[50:60])
    if source_type == "files":
        save_video(tmp_path / "1.mp4", video_frames[:5])
        save_video(tmp_path / "2.mp4", large_images)
        source = tmp_path
    else:
        source = [video_frames[0], *large_images]
    *_, last_moment = fewparts.watch(model, source, roi=(0, 210, 480, 320))
    assert len(last_moment.found) == 2
    assert last_moment.found.xyxy[:, 1].min() >= 420
