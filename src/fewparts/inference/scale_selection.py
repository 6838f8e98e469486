"""Select the scale at which to process an image whose size differs from the training images'.

Such an image may show the training scene at another resolution, and should then be resized to fit.
It may also be a mosaic or a crop, and should then be processed at its native scale. The pipeline
runs at both scales. The scale that the image's layout suggests wins, unless the other one is
clearly more confident.

The scale with fewer pixels runs first. If it scores well, the other scale is first tried on a probe
window around the best box, and runs on the whole image only if it is competitive there.
"""

from dataclasses import dataclass

import numpy as np

from fewparts.inference.image_layout import has_same_aspect, is_native_layout
from fewparts.inference.pipeline import Pipeline, rescale_detections
from fewparts.kernels.arrays import Array
from fewparts.kernels.decorators import jit_kernel, jitable
from fewparts.kernels.packed_struct import PackedStruct
from fewparts.ops.parallel import ParallelMap
from fewparts.ops.pyramid import Pyramid, allocate_pyramid_in_workspace
from fewparts.ops.sampling import (
    IDENTITY_TONE_CURVE,
    MAX_SAMPLE_SPACING,
    allocate_box_roi,
    warp_roi_into,
)
from fewparts.ops.validation import check_range

Scaling = tuple[float, float]  # Resize factors in x and y.
PixelBox = tuple[int, int, int, int]  # x1, y1, x2, y2

NATIVE_SCALING = (1.0, 1.0)
_PROBE_CONTEXT_SCALE = 1.7  # The minimum size of an upscaled probe window, relative to its box.
# The score of about one confident box. Where scores are this low, their ratio means little, so the
# less plausible scale must also lead by this much.
_MIN_SCORE_LEAD = 0.4
# Beyond this ratio of areas, objects at the native scale are too small for the fitted scale to find
# any, so the native scale needs no such lead.
_MAX_COMPARABLE_AREA_RATIO = 10.0


@dataclass(frozen=True)
class ScaleSelector(PackedStruct):
    """Chooses between an image's native scale and the scale that fits it to the training images.

    The score of a scale is Σ max(confidence − min_confidence, 0)² over its detections.

    Attributes:
        training_image_shape: The height and width of the training images, if they all had the same.
            Otherwise every image is processed at its native scale.
        size_tolerance: An image within this ratio of the training size is not resized.
        min_confidence: Detections below this confidence do not add to the score.
        native_score_margin: The less plausible scale must score more than this many times the
            other. For a possible mosaic, whose sides are multiples of the training size, the native
            scale needs no margin.
        min_probe_score: The probe is used if the first scale scores more than this.
        probe_size_fraction: The probe's side lengths, relative to the image at the first scale.
        min_upscale_score_ratio: A small image is not upscaled if the upscaled probe scores below
            this fraction of the same window's native score.
        max_sample_spacing: For resizing; see `fewparts.ops.sampling.MAX_SAMPLE_SPACING`.
    """

    PACKED_FIELDS = (
        "fit_shape",
        "size_tolerance",
        "min_confidence",
        "native_score_margin",
        "min_probe_score",
        "probe_size_fraction",
        "min_upscale_score_ratio",
        "max_sample_spacing",
    )

    training_image_shape: tuple[int, int] | None = None
    size_tolerance: float = 1.12
    min_confidence: float = 0.2
    native_score_margin: float = 1.25
    min_probe_score: float = 0.3
    probe_size_fraction: float = 0.55
    min_upscale_score_ratio: float = 0.5
    max_sample_spacing: float = MAX_SAMPLE_SPACING

    def __post_init__(self) -> None:
        for axis, length in enumerate(self.training_image_shape or ()):
            check_range(f"ScaleSelector.training_image_shape[{axis}]", length, 0, 1 << 16, "()")
        check_range("ScaleSelector.size_tolerance", self.size_tolerance, 1, 4)
        check_range("ScaleSelector.min_confidence", self.min_confidence, 0, 1)
        check_range("ScaleSelector.min_probe_score", self.min_probe_score, 0)
        check_range("ScaleSelector.probe_size_fraction", self.probe_size_fraction, 0.1, 1)
        check_range("ScaleSelector.min_upscale_score_ratio", self.min_upscale_score_ratio, 0, 1)
        check_range("ScaleSelector.max_sample_spacing", self.max_sample_spacing, 1, 4)

    @property
    def fit_shape(self) -> tuple[int, int]:
        """`training_image_shape` with (0, 0) in place of `None`, so that kernels see one type."""
        return self.training_image_shape or (0, 0)

    @jitable
    def compute_fit_scaling(self, shape: tuple[int, int]) -> Scaling:
        """Return the factors that resize a (height, width) image to the training images' size.

        The result is `NATIVE_SCALING` if that size is unknown or within `size_tolerance`.
        """
        scale_x = self.fit_shape[1] / shape[1]
        scale_y = self.fit_shape[0] / shape[0]
        is_within_tolerance = (
            1 / self.size_tolerance <= min(scale_x, scale_y)
            and max(scale_x, scale_y) <= self.size_tolerance
        )
        return NATIVE_SCALING if is_within_tolerance or not scale_x else (scale_x, scale_y)

    @jitable
    def resize_pyramid(self, pyramid: Pyramid, scaling: Scaling, workspace: Array) -> Pyramid:
        """Return `pyramid` resized by `scaling`, which is `pyramid` itself at the native scale."""
        if scaling == NATIVE_SCALING:
            return pyramid
        width = max(int(np.rint(pyramid.width * scaling[0])), 1)
        height = max(int(np.rint(pyramid.height * scaling[1])), 1)
        image_box = (0, 0, pyramid.width, pyramid.height)
        return self._crop_and_resize(pyramid, image_box, height, width, workspace)

    @jitable
    def detect_at_scale(
        self,
        pipeline: Pipeline,
        pyramid: Pyramid,
        scaling: Scaling,
        min_confidence: float,
        parallel_map: ParallelMap | None,
        workspace: Array,
    ) -> Array:
        """Run `pipeline` on the resized image, and return detection records in original pixels."""
        resized = self.resize_pyramid(pyramid, scaling, workspace)
        detections = pipeline.run_stages(resized, min_confidence, parallel_map, None, workspace)
        scale_x = pyramid.width / resized.width
        scale_y = pyramid.height / resized.height
        rescale_detections(detections, scale_x, scale_y, pyramid.height, pyramid.width)
        return detections

    @jitable
    def detect_at_best_scale(
        self,
        pipeline: Pipeline,
        pyramid: Pyramid,
        min_confidence: float,
        parallel_map: ParallelMap | None,
        workspace: Array,
    ) -> tuple[Array, Scaling]:
        """Return the result of `detect_at_scale` at the better scale, and that scaling."""
        fit_scaling = self.compute_fit_scaling((pyramid.height, pyramid.width))
        area_ratio = fit_scaling[0] * fit_scaling[1]
        is_upscaling = area_ratio > 1
        first_scaling = NATIVE_SCALING if is_upscaling else fit_scaling
        second_scaling = fit_scaling if is_upscaling else NATIVE_SCALING
        # Low enough for both the scale scores and the caller's result.
        run_confidence = min(min_confidence, self.min_confidence)
        first_detections = self.detect_at_scale(
            pipeline, pyramid, first_scaling, run_confidence, parallel_map, workspace
        )
        if fit_scaling == NATIVE_SCALING:
            return _filter_by_confidence(first_detections, min_confidence), NATIVE_SCALING

        is_native_expected = is_native_layout(pyramid, self.fit_shape, self.size_tolerance)
        margin = 1.0
        if pyramid.height % self.fit_shape[0] or pyramid.width % self.fit_shape[1]:
            margin = self.native_score_margin
        image_box = (0, 0, pyramid.width, pyramid.height)
        first_score = self._compute_scale_score(first_detections, image_box)
        # The probe must have fewer than half of the pixels of the run that it may save.
        is_probe_cheap = 2 * self.probe_size_fraction**2 * min(area_ratio, 1 / area_ratio) < 1
        may_skip_second = is_upscaling or not is_native_expected
        if first_score > self.min_probe_score and is_probe_cheap and may_skip_second:
            window = self._get_probe_window(
                first_detections[0]["xyxy"], first_scaling, second_scaling, pyramid
            )
            probe_score = self._compute_probe_score(
                pipeline, pyramid, window, second_scaling, parallel_map, workspace
            )
            min_ratio = self.min_upscale_score_ratio if is_upscaling else margin
            if probe_score < min_ratio * self._compute_scale_score(first_detections, window):
                return _filter_by_confidence(first_detections, min_confidence), first_scaling

        second_detections = self.detect_at_scale(
            pipeline, pyramid, second_scaling, run_confidence, parallel_map, workspace
        )
        native_detections = first_detections if is_upscaling else second_detections
        fit_detections = second_detections if is_upscaling else first_detections
        native_score = self._compute_scale_score(native_detections, image_box)
        fit_score = self._compute_scale_score(fit_detections, image_box)
        if is_native_expected:
            is_fit_better = fit_score > self.native_score_margin * native_score + _MIN_SCORE_LEAD
        else:
            min_native_score = margin * fit_score
            if 1 / _MAX_COMPARABLE_AREA_RATIO < area_ratio < 1 and has_same_aspect(
                (pyramid.height, pyramid.width), self.fit_shape
            ):
                low_score_bound = min(fit_score, _MIN_SCORE_LEAD) + _MIN_SCORE_LEAD
                min_native_score = max(min_native_score, low_score_bound)
            is_fit_better = native_score <= min_native_score
        if is_fit_better:
            return _filter_by_confidence(fit_detections, min_confidence), fit_scaling
        return _filter_by_confidence(native_detections, min_confidence), NATIVE_SCALING

    @jit_kernel
    def _get_probe_window(
        self, box: Array, first_scaling: Scaling, second_scaling: Scaling, pyramid: Pyramid
    ) -> PixelBox:
        """Return the window around `box`, within the image, in which to try the second scale."""
        fraction = self.probe_size_fraction
        width = int(np.rint(pyramid.width * first_scaling[0] * fraction / second_scaling[0]))
        height = int(np.rint(pyramid.height * first_scaling[1] * fraction / second_scaling[1]))
        if first_scaling == NATIVE_SCALING:
            width = max(width, int(_PROBE_CONTEXT_SCALE * (box[2] - box[0])))
            height = max(height, int(_PROBE_CONTEXT_SCALE * (box[3] - box[1])))
        width = min(max(width, 1), pyramid.width)
        height = min(max(height, 1), pyramid.height)
        x = min(max(int(np.rint((box[0] + box[2] - width) / 2)), 0), pyramid.width - width)
        y = min(max(int(np.rint((box[1] + box[3] - height) / 2)), 0), pyramid.height - height)
        return x, y, x + width, y + height

    @jitable
    def _compute_probe_score(
        self,
        pipeline: Pipeline,
        pyramid: Pyramid,
        window: PixelBox,
        scaling: Scaling,
        parallel_map: ParallelMap | None,
        workspace: Array,
    ) -> float:
        """Run `pipeline` on `window` resized by `scaling`, and return the scale score."""
        x1, y1, x2, y2 = window
        width = max(int((x2 - x1) * scaling[0]), 1)
        height = max(int((y2 - y1) * scaling[1]), 1)
        probe = self._crop_and_resize(pyramid, window, height, width, workspace)
        detections = self.detect_at_scale(
            pipeline, probe, NATIVE_SCALING, self.min_confidence, parallel_map, workspace
        )
        return self._compute_scale_score(detections, (0, 0, width, height))

    @jitable
    def _crop_and_resize(
        self, pyramid: Pyramid, box: PixelBox, height: int, width: int, workspace: Array
    ) -> Pyramid:
        resized = allocate_pyramid_in_workspace(height, width, pyramid.plane_count, workspace)
        roi = allocate_box_roi(box, 1.0, workspace)[0]
        warp_roi_into(pyramid, roi, IDENTITY_TONE_CURVE, self.max_sample_spacing, resized)
        return resized

    @jit_kernel
    def _compute_scale_score(self, detections: Array, window: PixelBox) -> float:
        """Return the score of the detections whose centers lie in `window`."""
        x1, y1, x2, y2 = window
        score = 0.0
        for detection in detections:
            center_x = (detection.xyxy[0] + detection.xyxy[2]) / 2
            center_y = (detection.xyxy[1] + detection.xyxy[3]) / 2
            if x1 <= center_x <= x2 and y1 <= center_y <= y2:
                score += max(detection.confidence - self.min_confidence, 0.0) ** 2
        return score


@jitable
def _filter_by_confidence(detections: Array, min_confidence: float) -> Array:
    """Drop the records below `min_confidence` from the end of the sorted `detections`."""
    count = len(detections)
    while count and detections[count - 1]["confidence"] < np.float32(min_confidence):
        count -= 1
    return detections[:count]
