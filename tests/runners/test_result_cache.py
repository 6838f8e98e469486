from dataclasses import replace

import numpy as np
import pytest
from helpers.files import save_video

from fewparts.runners.frame_inference import DescriptionJob, DetectionJob
from fewparts.runners.result_cache import compute_cache_keys, deserialize_result, serialize_result
from fewparts.utils.warning_log import WarningLog
from fewparts.video.file_types import FileType
from fewparts.video.sources import FileSource, SourceOptions


@pytest.fixture
def file_source(video_frames, tmp_path):
    """A video with detections, and then a black frame without any."""
    images = [*video_frames[50:54], np.zeros_like(video_frames[0])]
    return FileSource(save_video(tmp_path / "a.mp4", images), FileType.VIDEO)


@pytest.mark.parametrize("job_type", [DetectionJob, DescriptionJob])
def test_serialized_result_round_trips(model, file_source, job_type):
    frames = list(job_type(model, 0.1).process_source(file_source, WarningLog(), 1))
    warning_log = WarningLog([f"{file_source.name}: damaged", "A warning without the name."])
    result = serialize_result(file_source, frames, warning_log)
    assert file_source.name.encode() not in result

    restored_log = WarningLog(quiet=True)
    restored_frames = list(deserialize_result(file_source, result, model.classes, restored_log))
    assert restored_log.lines == warning_log.lines
    for frame, restored in zip(frames, restored_frames, strict=True):
        assert type(restored) is type(frame)
        for name, value in vars(frame).items():
            if name == "read_pixels":
                np.testing.assert_array_equal(restored.read_pixels(), frame.read_pixels())
            elif name == "detections":
                np.testing.assert_equal(vars(restored.detections), vars(value))
            else:
                np.testing.assert_equal(getattr(restored, name), value)


def test_cache_key_depends_on_job_type_settings_and_read_options(model, file_source):
    job = DetectionJob(model, 0.5)
    jobs = [
        job,
        DescriptionJob(model, 0.5),
        replace(job, min_confidence=0.6),
        replace(job, max_seconds=1),
        replace(job, scale="native"),
        replace(job, roi=(0, 0, 9, 9)),
    ]
    files = [file_source, replace(file_source, options=SourceOptions(fps=10))]
    keys = [key for variant in jobs for key in compute_cache_keys(variant, files)]
    assert len(set(keys)) == len(jobs) * len(files)
    assert compute_cache_keys(job, files) == keys[:2]
