from dataclasses import replace

import numpy as np
from helpers.synthetic_tracks import CLASS_NAMES, FRAME_HEIGHT, FRAME_WIDTH, track_objects

from fewparts import Counting
from fewparts.analytics.config import CountingConfig
from fewparts.analytics.report_samples import ReportSampler


def test_sampled_crossing_has_final_class():
    pixels = np.zeros((FRAME_HEIGHT, FRAME_WIDTH), np.uint8)
    frames = track_objects(lambda time: [(30 + 50 * time, 100, 0.9, int(time > 2))], 8, fps=10)
    frames = (replace(frame, read_pixels=lambda: pixels) for frame in frames)
    counting = Counting(frames, CLASS_NAMES, CountingConfig.from_options([(80, 0, 80, 400)]))
    sampler = ReportSampler(counting)
    for update in counting.updates():
        sampler.add_update(update)
    assert [sample.crossing.class_name for sample in sampler.crossing_samples] == ["bus"]
