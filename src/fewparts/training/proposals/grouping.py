"""Division of the labeled objects among the window detectors of a proposal generator.

A *bucket* is one class within one range of aspect ratios. Buckets with similar objects are merged
(agglomerative clustering) until few enough groups remain and each has enough objects to train on.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fewparts.inference.classifiers import extract_roi_samples
from fewparts.inference.classifiers.roi_align import (
    QUANTIZATION_SCALE,
    ZERO_POINT,
    NormalizedRoiSampler,
)
from fewparts.kernels.arrays import Array
from fewparts.ops.boxes import get_box_areas, get_box_sizes
from fewparts.ops.sampling import boxes_to_rois
from fewparts.training.augmentation import TrainingImage

_LOG_ASPECT_EDGES = np.log([1 / 6, 1 / 2, 2, 6])  # The boundaries of the aspect ratio ranges.
BUCKETS_PER_CLASS = len(_LOG_ASPECT_EDGES) + 1
_MIN_GROUP_OBJECT_COUNT = 25
# Groups whose mean descriptors are closer than this gain nothing from separate detectors.
_MIN_GROUP_SQUARED_DISTANCE = 0.5
_THUMBNAIL_SAMPLER = NormalizedRoiSampler(grid_size=12, has_color=False, size_range=(1.0, 1.0))
_THUMBNAIL_CONTEXT_SCALE = 1.5
# The weights of size and appearance in a descriptor, relative to the log aspect ratio.
_LOG_AREA_WEIGHT = 0.3
_THUMBNAIL_WEIGHT = 2
# Limits on the objects that get a descriptor, which bound the time on a large dataset.
_MAX_DESCRIBED_IMAGE_COUNT = 200
_MAX_DESCRIBED_OBJECTS_PER_IMAGE = 40


@dataclass(frozen=True, kw_only=True)
class ObjectGroup:
    """The objects that one window detector is trained on.

    Attributes:
        bucket_ids: The buckets in the group, as `assign_buckets` numbers them.
        boxes: The labeled boxes in those buckets, (n, 4).
    """

    bucket_ids: Array
    boxes: Array

    def contains_objects(self, boxes: Array, class_ids: Array) -> Array:
        """Return which of the objects belong to this group, bool (n,)."""
        return np.isin(assign_buckets(boxes, class_ids), self.bucket_ids)


def assign_buckets(boxes: Array, class_ids: Array) -> Array:
    """Return each object's bucket: class_id × BUCKETS_PER_CLASS + the index of its aspect range."""
    aspect_indices = np.searchsorted(_LOG_ASPECT_EDGES, _compute_log_aspects(boxes))
    return class_ids * BUCKETS_PER_CLASS + aspect_indices


def make_single_group(boxes: Array, class_count: int) -> ObjectGroup:
    """Return the group that contains every bucket."""
    return ObjectGroup(bucket_ids=np.arange(class_count * BUCKETS_PER_CLASS), boxes=boxes)


def group_by_class(images: Sequence[TrainingImage]) -> list[ObjectGroup]:
    """Return one group for each class that occurs in `images`."""
    boxes = np.vstack([image.boxes for image in images])
    class_ids = np.concatenate([image.class_ids for image in images])
    return [
        ObjectGroup(
            bucket_ids=class_id * BUCKETS_PER_CLASS + np.arange(BUCKETS_PER_CLASS),
            boxes=boxes[class_ids == class_id],
        )
        for class_id in np.unique(class_ids)
    ]


def group_by_similarity(
    images: Sequence[TrainingImage], class_count: int, max_group_count: int
) -> list[ObjectGroup]:
    """Return up to `max_group_count` groups of objects with similar shape, size and appearance.

    Every bucket is in exactly one group, even a bucket that only augmentation will produce.
    """
    images = [image for image in images if len(image.boxes)]
    boxes = np.vstack([image.boxes for image in images])
    buckets_by_image = [assign_buckets(image.boxes, image.class_ids) for image in images]
    object_buckets = np.concatenate(buckets_by_image)

    stride = len(images) // _MAX_DESCRIBED_IMAGE_COUNT + 1
    descriptors = np.vstack([_compute_descriptors(image) for image in images[::stride]])
    descriptor_buckets = np.concatenate(
        [buckets[:_MAX_DESCRIBED_OBJECTS_PER_IMAGE] for buckets in buckets_by_image[::stride]]
    )
    observed_buckets = np.unique(descriptor_buckets)
    object_counts = np.array(
        [(object_buckets == bucket).sum() for bucket in observed_buckets], float
    )
    mean_descriptors = np.array(
        [descriptors[descriptor_buckets == bucket].mean(axis=0) for bucket in observed_buckets]
    )
    cluster_indices = _cluster_buckets(mean_descriptors, object_counts, max_group_count)

    # Each bucket joins the nearest observed one: of its own class if possible, then by aspect.
    all_buckets = np.arange(class_count * BUCKETS_PER_CLASS)
    class_ids, aspect_indices = np.divmod(all_buckets[:, None], BUCKETS_PER_CLASS)
    observed_class_ids, observed_aspect_indices = np.divmod(observed_buckets, BUCKETS_PER_CLASS)
    distances = np.abs(aspect_indices - observed_aspect_indices)
    distances += BUCKETS_PER_CLASS * (class_ids != observed_class_ids)
    group_indices = cluster_indices[distances.argmin(axis=1)]
    return [
        ObjectGroup(
            bucket_ids=all_buckets[group_indices == index],
            boxes=boxes[group_indices[object_buckets] == index],
        )
        for index in range(cluster_indices.max() + 1)
    ]


def _cluster_buckets(means: Array, counts: Array, max_cluster_count: int) -> Array:
    """Return each bucket's cluster index, given its mean descriptor and its object count.

    `means` and `counts` are overwritten.
    """
    cluster_indices = np.arange(len(means))
    while len(means) > 1:
        distances = ((means[:, None] - means) ** 2).sum(axis=2) + np.diag([np.inf] * len(means))
        if counts.min() < _MIN_GROUP_OBJECT_COUNT:
            source = int(counts.argmin())
            target = int(distances[source].argmin())
        elif len(means) > max_cluster_count or distances.min() < _MIN_GROUP_SQUARED_DISTANCE:
            source, target = divmod(int(distances.argmin()), len(means))
        else:
            break
        pair = [source, target]
        means[target] = np.average(means[pair], axis=0, weights=counts[pair])
        counts[target] += counts[source]
        means = np.delete(means, source, axis=0)
        counts = np.delete(counts, source)
        cluster_indices[cluster_indices == source] = target
        cluster_indices[cluster_indices > source] -= 1
    return cluster_indices


def _compute_log_aspects(boxes: Array) -> Array:
    widths, heights = get_box_sizes(boxes).T
    return np.log(widths / heights)


def _compute_descriptors(image: TrainingImage) -> Array:
    """Return the log aspect ratio, log area and thumbnail of the first objects of `image`."""
    boxes = image.boxes[:_MAX_DESCRIBED_OBJECTS_PER_IMAGE]
    rois = boxes_to_rois(boxes, _THUMBNAIL_CONTEXT_SCALE)
    samples = extract_roi_samples(_THUMBNAIL_SAMPLER, image.load_pyramid(), rois)
    grid_size = _THUMBNAIL_SAMPLER.grid_size
    luma = samples[:, : grid_size**2].astype(np.float32)
    thumbnails = (luma - ZERO_POINT) / (QUANTIZATION_SCALE * grid_size)
    return np.column_stack(
        [
            _compute_log_aspects(boxes),
            _LOG_AREA_WEIGHT * np.log(get_box_areas(boxes)),
            _THUMBNAIL_WEIGHT * thumbnails,
        ]
    )
