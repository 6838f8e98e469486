"""The intermediate results and stage timings of one pipeline run, for reports and profiling."""

import time
from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import Any, NamedTuple

import numpy as np

from fewparts.inference.records import RawDetections
from fewparts.kernels.arrays import Array
from fewparts.ops.pyramid import Pyramid


class PipelineStage(StrEnum):
    """The stages that a `Trace` times."""

    PYRAMID = auto()
    FEATURES = auto()
    CASCADE = auto()
    PREFILTER = auto()
    CLASSIFIER = auto()


class WindowMap(NamedTuple):
    """The cascade's response to every window of one level, indexed by window row and column.

    Attributes:
        level: The `LEVEL_DTYPE` record.
        log_odds: float32: the score after all trees, ignoring early rejection. It is −inf for
            windows that the level does not scan.
        trees_passed: int16: the number of trees in the stages that the window passed.
    """

    level: Any
    log_odds: Array
    trees_passed: Array


def _make_empty_boxes() -> Array:
    return np.empty((0, 4), np.float32)


@dataclass(eq=False, kw_only=True)
class Trace:
    """A record that `Pipeline.detect` fills. All boxes are in the pixels of `pyramid`.

    Attributes:
        window_maps: Pass an empty list to collect these. They take many times as long as detection,
            so they are skipped if this is `None`.
        pyramid: The input without the octaves that the pipeline skips.
        window_boxes: (n, 4): the regressed boxes of the windows that passed the cascade.
        proposal_boxes: (n, 4): those boxes after NMS.
        candidates: The `CANDIDATE_DTYPE` records after the last classifier, before the final NMS.
        class_probabilities: (candidate_count, class_count): the probability of each class, given
            that the candidate is an object.
        detections: The final result.
        stage_seconds: The time spent in each stage.
    """

    window_maps: list[WindowMap] | None = None
    pyramid: Pyramid = field(init=False)
    window_boxes: Array = field(default_factory=_make_empty_boxes)
    proposal_boxes: Array = field(default_factory=_make_empty_boxes)
    candidates: Array = field(init=False)
    class_probabilities: Array = field(init=False)
    detections: RawDetections = field(init=False)
    stage_seconds: dict[PipelineStage, float] = field(default_factory=dict)
    _timer_start: float = field(default=0.0, init=False)

    def start_run(self, pyramid: Pyramid) -> None:
        """Start a run, or restart one whose workspace was too small."""
        self.pyramid = pyramid
        if self.window_maps is not None:
            self.window_maps = []
        self.reset_timer()

    def record_proposals(self, proposals: Array) -> None:
        """Store the boxes of `PROPOSAL_DTYPE` records, and end the cascade stage."""
        self.proposal_boxes = proposals["xyxy"].copy()
        self.record_stage_time(PipelineStage.CASCADE)

    def record_detections(
        self, candidates: Array, class_probabilities: Array, detections: Array
    ) -> None:
        """Store the classified candidates and the detection records, and end the last stage."""
        self.candidates = candidates
        self.class_probabilities = class_probabilities
        self.detections = RawDetections.from_records(detections)
        self.record_stage_time(PipelineStage.CLASSIFIER)

    def record_stage_time(self, stage: PipelineStage) -> None:
        """Add the time since the timer was last reset to `stage`, and reset the timer."""
        elapsed_seconds = time.perf_counter() - self._timer_start
        self.stage_seconds[stage] = self.stage_seconds.get(stage, 0) + elapsed_seconds
        self.reset_timer()

    def reset_timer(self) -> None:
        """Restart the timer without attributing the elapsed time to any stage."""
        self._timer_start = time.perf_counter()
