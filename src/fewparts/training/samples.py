"""Training samples for classifiers, and a replay buffer that keeps them between rounds."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from fewparts.kernels.arrays import Array
from fewparts.training.augmentation import TrainingImage, overlaps_ignore_region

# A sample with a higher foreground probability lies on a label, so no ignore region removes it.
_MAX_BACKGROUND_OBJECTNESS = 0.4


class SampleBatch(NamedTuple):
    """Training samples, one per row.

    Attributes:
        features: The classifier's inputs, (n, feature_count).
        class_targets: The target probabilities, float32 (n, class_count). For a detector, the last
            class is the background. NaN excludes a class from the sample's loss.
        box_targets: The target box deltas, float32 (n, 4 or 0). A row of NaN has no target.
        weights: The relative probability of drawing each sample, (n,).
        source_keys: The `TrainingImage.key` of each sample's image, (n,).
        source_boxes: Each sample's box in the pixels of that image, (n, 4).
    """

    features: Array
    class_targets: Array
    box_targets: Array
    weights: Array
    source_keys: Array
    source_boxes: Array

    def select_rows(self, rows: Array | slice) -> SampleBatch:
        """Return the samples that a mask, an index array or a slice selects."""
        return SampleBatch._make(column[rows] for column in self)

    def compute_valid_mask(self, images: Sequence[TrainingImage]) -> Array:
        """Return which samples still agree with the labels of `images`, bool (n,).

        A sample is stale if its image was removed or relabeled (which gives it a new key), or if it
        is background inside a region that is now ignored.
        """
        is_valid = np.isin(self.source_keys, [image.key for image in images])
        is_background = self.class_targets[:, -1] > 1 - _MAX_BACKGROUND_OBJECTNESS
        for image in images:
            if len(image.ignore_regions):
                rows = np.flatnonzero((self.source_keys == image.key) & is_background)
                is_ignored = overlaps_ignore_region(self.source_boxes[rows], image.ignore_regions)
                is_valid[rows] = ~is_ignored
        return is_valid


def concatenate_samples(batches: Iterable[SampleBatch]) -> SampleBatch:
    """Return the samples of all `batches`, in order."""
    return SampleBatch._make(np.concatenate(columns) for columns in zip(*batches, strict=True))


class ReplayBuffer:
    """A ring buffer of the most recent `capacity` samples."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._added_count = 0
        self._storage: SampleBatch | None = None  # The first batch sets its shapes and dtypes.

    @property
    def samples(self) -> SampleBatch:
        """A view of the stored samples."""
        if self._storage is None:
            raise RuntimeError("ReplayBuffer.samples was read before the first add_samples call")
        return self._storage.select_rows(slice(self._added_count))

    def add_samples(self, batch: SampleBatch) -> None:
        """Store `batch`, overwriting the oldest samples if the buffer is full."""
        if self._storage is None:
            self._storage = SampleBatch._make(
                np.empty((self._capacity, *column.shape[1:]), column.dtype) for column in batch
            )
        rows = (self._added_count + np.arange(len(batch.weights))) % self._capacity
        for stored_column, column in zip(self._storage, batch, strict=True):
            stored_column[rows] = column
        self._added_count += len(rows)

    def disable_stale_samples(self, images: Sequence[TrainingImage]) -> None:
        """Set the weight of the samples that contradict the labels of `images` to zero."""
        if self._storage is not None:
            samples = self.samples
            samples.weights[~samples.compute_valid_mask(images)] = 0

    def copy(self) -> ReplayBuffer:
        """Return an independent buffer with the same samples."""
        clone = ReplayBuffer(self._capacity)
        if self._storage is not None:
            clone.add_samples(self.samples)
            clone._added_count = self._added_count
        return clone
