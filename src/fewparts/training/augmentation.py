"""Data augmentation: random flips, rotations, scales, crops and color jitter of training images."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fewparts.kernels.arrays import Array
from fewparts.ops.boxes import (
    clip_boxes,
    cxcywh_to_xyxy,
    find_max_iou,
    get_box_areas,
    get_box_centers,
    get_box_sizes,
)
from fewparts.ops.pyramid import CHROMA_OFFSET, Pyramid
from fewparts.ops.sampling import IDENTITY_TONE_CURVE, warp_roi
from fewparts.utils.parallel import parallel_map

MAX_ROTATION_RADIANS = {"upright": 0.14, "any": math.pi}  # By the value of `--rotation`.

# A box above either overlap with an ignore region is not a valid background sample.
IGNORE_REGION_IOU = 0.3
IGNORE_REGION_IOA = 0.5
# An object with no more than this fraction of its box inside the crop becomes an ignore region.
MIN_VISIBLE_FRACTION = 0.5

# Image sampling weights.
HARD_NEGATIVE_WEIGHT = 4  # Relative to one object of class weight 1.
WEIGHT_SMOOTHING_FRACTION = 0.3  # Of the mean weight. It lets images with no objects be sampled.

# Geometry. A wider scale range detects unusual object sizes; a narrower one fits the usual better.
FLIP_PROBABILITY = 0.5
# Such a sample keeps its source's pixel grid. Interpolation blurs, so without these samples the
# networks would never see an object as sharp as it is at detection time.
GRID_ALIGNED_PROBABILITY = 0.4

MAX_LOG_SCALE = 0.4
MAX_LOG_STRETCH = 0.12  # The x axis is multiplied by the stretch, and the y axis divided by it.
MIN_CROP_FRACTION = 0.85  # Of each side of the image. Below 1, so that edges truncate some objects.
MIN_CROP_SIZE_PIXELS = 16
CROP_TO_OBJECT_SIZE_RATIO = 1.5  # A crop grows past `max_size` to this multiple of the largest box.
CROP_CENTER_RANGE = 1.3  # Of the valid offsets. Above 1, so that some crops touch the image border.
# A crop with a side below this fraction of the image's could miss the objects, so it is usually
# centered near one.
SMALL_CROP_FRACTION = 0.7
OBJECT_CENTERED_CROP_PROBABILITY = 0.7
MAX_OBJECT_OFFSET_FRACTION = 0.4  # Of the crop size.

# Random background boxes.
MIN_RANDOM_BOX_SIZE_PIXELS = 4
MAX_RANDOM_BOX_LOG_STRETCH = 0.3

# Color jitter. Levels are on the scale 0 to 255.
MAX_LOG_CONTRAST = 0.3
MAX_TONE_CURVATURE = 0.4  # A quadratic term that approximates a gamma change.
MAX_BRIGHTNESS_LEVELS = 25
MAX_LOG_SATURATION = 0.3
MAX_COLOR_CAST_LEVELS = 3
GRAYSCALE_PROBABILITY = 0.03  # So that a color model also works on gray images.
MIN_DIMMING_GAIN = 0.2
LOW_LIGHT_PROBABILITY = 0.6  # That dimming fades to black. Otherwise it fades to gray, like haze.
HAZE_LEVEL_RANGE = (60, 200)


class ClassIgnoreRegions(NamedTuple):
    """Regions in which one class is unlabeled, while the other classes' labels are complete.

    Attributes:
        boxes: (region_count, 4) xyxy.
        class_ids: The class that each region hides, int (region_count,).
    """

    boxes: Array
    class_ids: Array

    def compute_hidden_mask(self, boxes: Array, class_count: int) -> Array:
        """Return which classes are hidden at each of `boxes`, bool (box_count, class_count)."""
        is_hidden = np.zeros((len(boxes), class_count), bool)
        for class_id in set(self.class_ids.tolist()):
            regions = self.boxes[self.class_ids == class_id]
            is_hidden[:, class_id] = overlaps_ignore_region(boxes, regions)
        return is_hidden


_NO_CLASS_IGNORE_REGIONS = ClassIgnoreRegions(np.empty((0, 4), np.float32), np.empty(0, int))


class TrainingImage(NamedTuple):
    """An image and its labels, at the resolution at which the proposal stage runs.

    Attributes:
        key: Identifies this version of the image. It changes whenever the labels do.
        load_pyramid: Returns the image pyramid, decoding the image if it is not cached.
        boxes: float32 (object_count, 4) xyxy.
        class_ids: int (object_count,).
        ignore_regions: float32 (region_count, 4) xyxy; neither object nor background.
        hard_negative_count: The known false positives in the image. They raise its sampling weight.
        class_ignore_regions: Further ignore regions, each of which hides only one class.
    """

    key: int
    load_pyramid: Callable[[], Pyramid]
    boxes: Array
    class_ids: Array
    ignore_regions: Array
    hard_negative_count: int = 0
    class_ignore_regions: ClassIgnoreRegions = _NO_CLASS_IGNORE_REGIONS


def overlaps_ignore_region(boxes: Array, regions: Array) -> Array:
    """Return a mask of the `boxes` that are mostly inside one of `regions`, or overlap it well."""
    max_ioa, _ = find_max_iou(boxes, regions, use_ioa=True)
    max_iou, _ = find_max_iou(boxes, regions)
    return (max_ioa > IGNORE_REGION_IOA) | (max_iou > IGNORE_REGION_IOU)


class AugmentedImage(NamedTuple):
    """A random affine crop of a `TrainingImage`, with its labels in the crop's pixels.

    Attributes:
        pyramid: The pixels, in a scratch buffer that the thread reuses for its next sample.
        boxes: (object_count, 4) xyxy, clipped to the crop.
        class_ids: int (object_count,).
        ignore_regions: (region_count, 4) xyxy, including the objects that are mostly cut off.
        source_key: The `key` of the source image.
        matrix: (2, 2). A source point is at `matrix @ point + translation` in the crop.
        translation: (2,), in pixels.
        rng: This sample's own generator, for further random draws that must be reproducible.
        class_ignore_regions: Further ignore regions, each of which hides only one class.
    """

    pyramid: Pyramid
    boxes: Array
    class_ids: Array
    ignore_regions: Array
    source_key: int
    matrix: Array
    translation: Array
    rng: np.random.Generator
    class_ignore_regions: ClassIgnoreRegions = _NO_CLASS_IGNORE_REGIONS

    @property
    def is_flipped(self) -> bool:
        """Whether the crop is a mirror image of its source."""
        return bool(np.linalg.det(self.matrix) < 0)

    def overlaps_ignore_region(self, boxes: Array) -> Array:
        """Return a mask of the `boxes` that overlap an ignore region of any class.

        These boxes may show an object, so they are not valid samples of the background.
        """
        regions = np.vstack([self.ignore_regions, self.class_ignore_regions.boxes])
        return overlaps_ignore_region(boxes, regions)

    def to_source_boxes(self, boxes: Array) -> tuple[Array, Array]:
        """Return the source key of each box, (n,), and its approximate box there, (n, 4)."""
        inverse = np.linalg.inv(self.matrix)
        source_boxes = cxcywh_to_xyxy(
            (get_box_centers(boxes) - self.translation) @ inverse.T,
            compute_transformed_sizes(boxes, inverse),
        )
        return np.full(len(boxes), self.source_key), source_boxes

    def sample_random_boxes(self, count: int) -> Array:
        """Return `count` boxes at uniform positions, with log-uniform sizes up to half the crop."""
        image_size = np.array([self.pyramid.width, self.pyramid.height])
        log_sizes = self.rng.uniform(
            np.log(MIN_RANDOM_BOX_SIZE_PIXELS), np.log(image_size.min() / 2), (count, 1)
        )
        log_stretches = self.rng.uniform(
            -MAX_RANDOM_BOX_LOG_STRETCH, MAX_RANDOM_BOX_LOG_STRETCH, (count, 2)
        )
        sizes = np.exp(log_sizes) * np.exp(log_stretches)
        centers = sizes / 2 + self.rng.random((count, 2)) * (image_size - sizes)
        return cxcywh_to_xyxy(centers, sizes)


@dataclass(frozen=True)
class AugmentationSampler:
    """Samples augmented images. The samples depend on `rng` but not on `thread_count`.

    Attributes:
        images: The source images.
        class_weights: (class_count,). The weight that an object adds to its image.
        max_rotation_radians: The largest rotation in either direction.
        use_color_jitter: Whether brightness, contrast and color vary too.
        rng: Selects the images, and spawns one generator for each sample.
        thread_count: The number of worker threads.
        shuffle: Whether to randomize the order. A pass that a deadline may interrupt needs this.
        dimming_probability: That a color-jittered sample simulates low light or haze.
        max_size: The largest width and height of a sample in pixels. It can grow to twice this
            value to fit large objects.
    """

    images: Sequence[TrainingImage]
    class_weights: Array
    max_rotation_radians: float
    use_color_jitter: bool
    rng: np.random.Generator
    thread_count: int
    shuffle: bool = False
    dimming_probability: float = 0.2
    max_size: int = 640

    def map_samples[Result](
        self, function: Callable[[AugmentedImage], Result], count: int
    ) -> Iterator[Result]:
        """Apply `function` to `count` new samples in worker threads; iterate over the results."""

        def process_sample(task: tuple[int, np.random.Generator]) -> Result:
            image_index, rng = task
            return function(self._augment_image(self.images[image_index], rng))

        image_indices = self._sample_image_indices(count)
        tasks = zip(image_indices, self.rng.spawn(count), strict=True)
        return parallel_map(process_sample, tasks, self.thread_count)

    def _sample_image_indices(self, count: int) -> Array:
        """Draw images by systematic sampling, in proportion to the square root of their weight."""
        weights = np.array(
            [
                self.class_weights[image.class_ids].sum()
                + HARD_NEGATIVE_WEIGHT * image.hard_negative_count
                for image in self.images
            ]
        )
        smoothed_weights = weights + weights.mean() * WEIGHT_SMOOTHING_FRACTION + 1e-9
        cumulative_weights = np.cumsum(np.sqrt(smoothed_weights))
        quantiles = (np.arange(count) + self.rng.random()) / count
        indices = np.searchsorted(cumulative_weights, quantiles * cumulative_weights[-1])
        return self.rng.permutation(indices) if self.shuffle else indices

    def _augment_image(self, image: TrainingImage, rng: np.random.Generator) -> AugmentedImage:
        source = image.load_pyramid()
        is_grid_aligned = rng.random() < GRID_ALIGNED_PROBABILITY
        matrix = self._sample_linear_transform(rng, is_grid_aligned=is_grid_aligned)

        inverse = np.linalg.inv(matrix)
        source_size = np.array([source.width, source.height], float)
        center, crop_size = self._sample_crop(image.boxes, source_size, matrix, inverse, rng)
        if is_grid_aligned:
            half_size = np.abs(inverse) @ crop_size / 2
            center = np.rint(center - half_size) + half_size
        # An ROI is its center, then the source vectors that span the crop's x axis and y axis.
        roi = np.concatenate([center, (inverse * crop_size).T.ravel()], dtype=np.float32)
        tone_curve = IDENTITY_TONE_CURVE
        if self.use_color_jitter:
            tone_curve = sample_color_jitter(rng, self.dimming_probability)
        crop_width, crop_height = map(int, crop_size)
        pyramid = warp_roi(source, roi, (crop_height, crop_width), tone_curve, "view")

        def transform_boxes(boxes: Array) -> Array:
            return cxcywh_to_xyxy(
                (get_box_centers(boxes) - center) @ matrix.T + crop_size / 2,
                compute_transformed_sizes(boxes, matrix),
            )

        unclipped_boxes = transform_boxes(image.boxes)
        boxes = clip_boxes(unclipped_boxes, pyramid.height, pyramid.width)
        visible_areas = get_box_areas(boxes)
        is_visible = visible_areas > MIN_VISIBLE_FRACTION * get_box_areas(unclipped_boxes)
        truncated_boxes = boxes[~is_visible & (visible_areas > 0)]
        class_regions = image.class_ignore_regions
        if len(class_regions.boxes):
            class_regions = class_regions._replace(boxes=transform_boxes(class_regions.boxes))
        return AugmentedImage(
            pyramid=pyramid,
            boxes=boxes[is_visible],
            class_ids=image.class_ids[is_visible],
            ignore_regions=np.vstack([transform_boxes(image.ignore_regions), truncated_boxes]),
            source_key=image.key,
            matrix=matrix,
            translation=crop_size / 2 - matrix @ center,
            rng=rng,
            class_ignore_regions=class_regions,
        )

    def _sample_linear_transform(self, rng: np.random.Generator, *, is_grid_aligned: bool) -> Array:
        """Return a random (2, 2) map from source to crop: flip, stretch, scale and rotation."""
        is_flipped = rng.random() < FLIP_PROBABILITY
        scale = math.exp(rng.triangular(-1, 0, 1) * MAX_LOG_SCALE)
        stretch = math.exp(rng.uniform(-1, 1) * MAX_LOG_STRETCH)
        angle = rng.uniform(-self.max_rotation_radians, self.max_rotation_radians)
        if is_grid_aligned:
            quarter_turn_count = round(angle / (math.pi / 2))
            rotation = np.rint(make_rotation_matrix(quarter_turn_count * math.pi / 2))
            return rotation * [-1 if is_flipped else 1, 1]
        axis_scales = [-stretch if is_flipped else stretch, 1 / stretch]
        return make_rotation_matrix(angle) * scale * axis_scales

    def _sample_crop(
        self,
        boxes: Array,
        source_size: Array,
        matrix: Array,
        inverse: Array,
        rng: np.random.Generator,
    ) -> tuple[Array, Array]:
        """Return a crop's center in source pixels, and its integer size in output pixels."""
        max_object_size = get_box_sizes(boxes).max(initial=0) * np.abs(matrix).sum(axis=1).max()
        max_size = max(
            self.max_size, min(CROP_TO_OBJECT_SIZE_RATIO * max_object_size, 2 * self.max_size)
        )
        scale = math.sqrt(abs(np.linalg.det(matrix)))
        full_size = source_size * scale * rng.uniform(MIN_CROP_FRACTION, 1, 2)
        crop_size = np.maximum(np.minimum(full_size, max_size), MIN_CROP_SIZE_PIXELS).astype(int)

        source_center = source_size / 2
        max_offset = np.maximum(source_size - crop_size * np.hypot(*inverse.T), 0) / 2
        center = source_center + max_offset * rng.uniform(-CROP_CENTER_RANGE, CROP_CENTER_RANGE, 2)
        if (
            len(boxes)
            and rng.random() < OBJECT_CENTERED_CROP_PROBABILITY
            and (crop_size < SMALL_CROP_FRACTION * full_size).any()
        ):
            object_center = rng.choice(get_box_centers(boxes))
            offset = rng.uniform(-MAX_OBJECT_OFFSET_FRACTION, MAX_OBJECT_OFFSET_FRACTION, 2)
            center = object_center + crop_size * offset
        return np.clip(center, source_center - max_offset, source_center + max_offset), crop_size


def make_rotation_matrix(radians: float) -> Array:
    """Return the (2, 2) matrix that rotates the x axis toward the y axis."""
    cos = math.cos(radians)
    sin = math.sin(radians)
    return np.array([[cos, -sin], [sin, cos]])


def compute_transformed_sizes(boxes: Array, matrix: Array) -> Array:
    """Return the (n, 2) sizes of objects' bounding boxes after the (2, 2) linear map `matrix`.

    An object's outline is unknown, so this assumes the inscribed ellipse. The rotated box's own
    bounds would be too loose for most objects, and the networks would learn that bias.
    """
    return np.sqrt(get_box_sizes(boxes) ** 2 @ (matrix**2).T)


def sample_color_jitter(rng: np.random.Generator, dimming_probability: float = 0.0) -> Array:
    """Return a random change of contrast, brightness, gamma and color, for `warp_roi`.

    Returns:
        float32 (3, 3). Each row is for one plane (luma, then the two chroma planes), and has the
        constant, linear and quadratic coefficients of a polynomial in the pixel value.
    """
    contrast = math.exp(rng.uniform(-MAX_LOG_CONTRAST, MAX_LOG_CONTRAST))
    curvature = rng.uniform(-MAX_TONE_CURVATURE, MAX_TONE_CURVATURE)
    brightness = rng.uniform(-MAX_BRIGHTNESS_LEVELS, MAX_BRIGHTNESS_LEVELS)
    # The constant term makes only `brightness` move mid-gray (128).
    luma_curve = [
        128 * (1 - contrast) + brightness - 64 * curvature * contrast,
        contrast * (1 + curvature),
        -contrast * curvature / 255,
    ]
    saturation = 0.0
    if rng.random() >= GRAYSCALE_PROBABILITY:
        saturation = contrast * math.exp(rng.uniform(-MAX_LOG_SATURATION, MAX_LOG_SATURATION))
    color_casts = rng.uniform(-MAX_COLOR_CAST_LEVELS, MAX_COLOR_CAST_LEVELS, 2)
    if saturation == 0:
        color_casts[:] = 0
    chroma_curves = [
        [CHROMA_OFFSET * (1 - saturation) + cast, saturation, 0] for cast in color_casts
    ]
    tone_curve = np.array([luma_curve, *chroma_curves], np.float32)
    if rng.random() < dimming_probability:
        gain = math.exp(rng.uniform(math.log(MIN_DIMMING_GAIN), 0))
        target_luma = 0 if rng.random() < LOW_LIGHT_PROBABILITY else rng.uniform(*HAZE_LEVEL_RANGE)
        tone_curve *= gain
        tone_curve[:, 0] += np.multiply([target_luma, CHROMA_OFFSET, CHROMA_OFFSET], 1 - gain)
    return tone_curve
