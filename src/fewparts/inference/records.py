"""The records in which boxes pass between the stages of the detection pipeline.

Each stage has its own structured dtype. All of them start with `xyxy`, the box in pixels.
"""

from typing import NamedTuple

import numpy as np

from fewparts.kernels.arrays import Array

_XYXY_FIELD = ("xyxy", np.float32, 4)

# The output of the proposal generator.
PROPOSAL_DTYPE = np.dtype(
    [
        _XYXY_FIELD,
        ("score", np.float32),  # The cascade's log odds of an object.
        ("detector_index", np.int32),  # An index into `ProposalGenerator.detectors`.
    ],
    align=True,
)

# A proposal while the prefilter and the classifier score it and refine its box.
CANDIDATE_DTYPE = np.dtype(
    [
        _XYXY_FIELD,
        ("detector_index", np.int32),
        ("prior_logit", np.float32),  # The weighted sum of the cascade's and prefilter's log odds.
        ("objectness_logit", np.float32),  # The log odds from the latest stage, which NMS ranks by.
    ],
    align=True,
)

# The output of the pipeline. The layout is that of `fewparts_box` in the exported C header.
DETECTION_DTYPE = np.dtype(
    [_XYXY_FIELD, ("confidence", np.float32), ("class_id", np.int32)], align=True
)


class RawDetections(NamedTuple):
    """The pipeline's output as separate arrays, most confident first.

    Attributes:
        xyxy: float32 (n, 4).
        confidence: float32 (n,).
        class_id: int64 (n,).
    """

    xyxy: Array
    confidence: Array
    class_id: Array

    @classmethod
    def from_records(cls, records: Array) -> RawDetections:
        """Copy `DETECTION_DTYPE` records, so that the result outlives their workspace."""
        return cls(
            records["xyxy"].copy(),
            records["confidence"].copy(),
            records["class_id"].astype(np.int64),
        )
