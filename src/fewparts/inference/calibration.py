"""Platt scaling, which maps a model's probabilities to confidences that match validation data."""

from dataclasses import dataclass

import numpy as np

from fewparts.kernels.arrays import Array
from fewparts.kernels.decorators import jit_internal, jit_kernel
from fewparts.kernels.math import log, sigmoid
from fewparts.kernels.packed_struct import PackedStruct
from fewparts.ops.validation import check_range

# Probabilities are kept away from 0 and 1, where their logit is infinite.
_MAX_PROBABILITY = 1 - 1e-12
_PROBABILITY_EPSILON = (1 - _MAX_PROBABILITY) / 10


@dataclass(frozen=True)
class Calibration(PackedStruct):
    """confidence = sigmoid(slope × logit(probability) + offset + class_offsets[class_id]).

    With class offsets, one threshold on the confidence acts as a separate threshold on the
    probability of each class. `class_offsets` is empty or has one value per class.
    """

    PACKED_FIELDS = ("slope", "total_offsets")

    slope: float = 1.0
    offset: float = 0.0
    class_offsets: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        check_range("Calibration.slope", self.slope, 0, 100, "()")
        check_range("Calibration.offset", self.offset, -100, 100, "()")
        for class_id, offset in enumerate(self.class_offsets):
            check_range(f"Calibration.class_offsets[{class_id}]", offset, -100, 100, "()")

    @property
    def total_offsets(self) -> Array:
        """`offset` plus each class offset, or only `offset` if there are no class offsets."""
        return np.add(float(self.offset), self.class_offsets or (0.0,))

    def __call__(self, probabilities: Array, class_ids: Array) -> Array:
        """Return the float32 (n,) confidences for (n,) probabilities and their class ids."""
        confidences = np.empty(len(probabilities), np.float32)
        self._fill_confidences(probabilities.astype(float), class_ids.astype(np.int64), confidences)
        return confidences

    @jit_kernel
    def _fill_confidences(self, probabilities: Array, class_ids: Array, confidences: Array) -> None:
        for i in range(len(confidences)):
            confidences[i] = self.calibrate_probability(probabilities[i], class_ids[i])

    @jit_internal
    def calibrate_probability(self, probability: float, class_id: int) -> np.float32:
        """Return the confidence for one probability."""
        bounded = min(probability, _MAX_PROBABILITY) + _PROBABILITY_EPSILON
        offset = self.total_offsets[min(class_id, len(self.total_offsets) - 1)]
        return np.float32(sigmoid(self.slope * log(bounded / (1 - bounded)) + offset))

    def compose_with(self, inner: Calibration) -> Calibration:
        """Return the calibration that applies `inner`, which has no class offsets, then `self`."""
        slope = self.slope * inner.slope
        offset = self.slope * inner.offset + self.offset
        return Calibration(round(slope, 4), round(offset, 4), self.class_offsets)
