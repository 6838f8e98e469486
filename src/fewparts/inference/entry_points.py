"""The top-level inference functions, which go from pixels to results in one compiled call.

An exported library contains the same functions. Both entry points therefore offer the exporter the
same three methods: `run_inference`, `compute_fit_scaling` and `compute_workspace_size`.
"""

from dataclasses import dataclass

import numpy as np

from fewparts.inference.classifiers import Classifier, sample_crop
from fewparts.inference.confidence import ConfidenceEstimator, classify_with_confidence
from fewparts.inference.pipeline import Pipeline
from fewparts.inference.proposals.levels import LEVEL_DTYPE, MAX_TILE_SIZE, compute_level_layout
from fewparts.inference.records import DETECTION_DTYPE, RawDetections
from fewparts.inference.scale_selection import NATIVE_SCALING, ScaleSelector, Scaling
from fewparts.kernels.arrays import Array
from fewparts.kernels.decorators import jit_internal, jit_kernel, jitable
from fewparts.kernels.packed_struct import PackedStruct
from fewparts.kernels.workspace import (
    CACHE_LINE_BYTES,
    allocate_array,
    reinterpret_buffer,
    run_with_workspace,
)
from fewparts.ops.activations import argmax
from fewparts.ops.columns import BOX_DELTA_COUNT
from fewparts.ops.parallel import ParallelMap
from fewparts.ops.pyramid import (
    OCTAVE_DTYPE,
    ImageBuffer,
    build_pyramid_in_workspace,
    compute_pyramid_layout,
)

AUTO_SCALING = (0.0, 0.0)  # A sentinel that lets the `ScaleSelector` choose the scaling.
# A crop needs this confidence to get a class, which excludes out-of-distribution crops (0).
MIN_CLASSIFICATION_CONFIDENCE = 1e-9
_NO_CLASS_ID = -1
_BOX_WORKSPACE_BYTES = 4 << 20  # Enough for about 10,000 positive windows.
_CROP_WORKSPACE_BYTES = 1 << 20
_MAX_SINGLE_THREAD_PIXELS = MAX_TILE_SIZE**2  # Threads do not speed up an image of one tile.


@jit_internal
def _compute_pyramid_bytes(height: int, width: int, plane_count: int, workspace: Array) -> int:
    no_octaves = reinterpret_buffer(workspace, OCTAVE_DTYPE, 0)
    _, byte_count = compute_pyramid_layout(height, width, plane_count, no_octaves)
    return byte_count


@dataclass(frozen=True, eq=False)
class DetectionEntryPoint(PackedStruct):
    """Builds an image's pyramid, selects its scale and runs the detection pipeline."""

    PACKED_FIELDS = ("pipeline", "scale_selector")

    pipeline: Pipeline
    scale_selector: ScaleSelector

    def detect(
        self,
        image: ImageBuffer,
        scaling: Scaling,
        min_confidence: float,
        parallel_map: ParallelMap | None,
    ) -> tuple[RawDetections, Scaling]:
        """Return the detections in `image` and the scaling that was used.

        There are two ways to run the same code, with identical results. One compiled call has the
        least overhead. Calling each stage from Python is needed to use threads, and for a
        classifier that is not compiled.
        """
        if image.height * image.width <= _MAX_SINGLE_THREAD_PIXELS:
            parallel_map = None
        use_single_call = parallel_map is None and self.pipeline.classifier.is_compiled

        def run_detection(workspace: Array) -> tuple[RawDetections, Scaling]:
            if use_single_call:
                count, used_scaling = self.run_inference(image, scaling, min_confidence, workspace)
                records = reinterpret_buffer(workspace[CACHE_LINE_BYTES:], DETECTION_DTYPE, count)
            else:
                records, used_scaling = self._run_stages(
                    image, scaling, min_confidence, parallel_map, workspace
                )
            return RawDetections.from_records(records), used_scaling

        min_bytes = 2 * image.data.size + 2 * _BOX_WORKSPACE_BYTES
        return run_with_workspace(run_detection, min_bytes=min_bytes)

    @jit_kernel
    def run_inference(
        self, image: ImageBuffer, scaling: Scaling, min_confidence: float, workspace: Array
    ) -> tuple[int, Scaling]:
        """Return the number of detections and the scaling that was used.

        The `DETECTION_DTYPE` records are left at `workspace[CACHE_LINE_BYTES:]`.
        """
        detections, scaling = self._run_stages(image, scaling, min_confidence, None, workspace)
        count = len(detections)
        results = reinterpret_buffer(workspace[CACHE_LINE_BYTES:], DETECTION_DTYPE, count)
        for i in range(count):
            results[i] = detections[i]
        return count, scaling

    @jitable
    def _run_stages(
        self,
        image: ImageBuffer,
        scaling: Scaling,
        min_confidence: float,
        parallel_map: ParallelMap | None,
        workspace: Array,
    ) -> tuple[Array, Scaling]:
        pyramid = build_pyramid_in_workspace(image, self.pipeline.plane_count, workspace)
        if scaling == AUTO_SCALING:
            return self.scale_selector.detect_at_best_scale(
                self.pipeline, pyramid, min_confidence, parallel_map, workspace
            )
        detections = self.scale_selector.detect_at_scale(
            self.pipeline, pyramid, scaling, min_confidence, parallel_map, workspace
        )
        return detections, scaling

    @jit_internal
    def compute_fit_scaling(self, height: int, width: int) -> Scaling:
        """Return the factors that resize an image to the training images' size."""
        return self.scale_selector.compute_fit_scaling((height, width))

    @jit_internal
    def compute_workspace_size(self, height: int, width: int, workspace: Array) -> int:
        """Return the workspace bytes that suffice for all but very crowded images of this size.

        `workspace` is 1 KB of temporary memory for this calculation.
        """
        plane_count = self.pipeline.plane_count
        byte_count = _BOX_WORKSPACE_BYTES + 2 * height * width
        # The second pyramid is for an image whose contrast is restored.
        byte_count += 2 * _compute_pyramid_bytes(height, width, plane_count, workspace)
        tile_bytes = self._compute_tile_bytes(height, width, workspace)
        if self.compute_fit_scaling(height, width) != NATIVE_SCALING:
            fit_height, fit_width = self.scale_selector.fit_shape
            byte_count += 4 * _compute_pyramid_bytes(fit_height, fit_width, plane_count, workspace)
            tile_bytes = max(tile_bytes, self._compute_tile_bytes(fit_height, fit_width, workspace))
        return (byte_count + tile_bytes) * 5 // 4

    @jit_internal
    def _compute_tile_bytes(self, height: int, width: int, workspace: Array) -> int:
        """Return the size of the largest tile's feature maps."""
        features = self.pipeline.proposal_generator.features
        skipped_octaves = self.pipeline.skipped_octaves
        _, byte_count = compute_level_layout(
            features.scale_table,
            features.window,
            ((height - 1) >> skipped_octaves) + 1,
            ((width - 1) >> skipped_octaves) + 1,
            MAX_TILE_SIZE,
            reinterpret_buffer(workspace, LEVEL_DTYPE, 1),
        )
        return byte_count


@dataclass(frozen=True, eq=False)
class ClassificationEntryPoint(PackedStruct):
    """Classifies whole crops.

    Attributes:
        classifier: A classification model's classifier, or a detection model's second stage.
        confidence_estimator: The mapping from logits to confidences.
        class_count: The number of classes that a crop can have, which excludes any background.
        context_scale: The size of the sampled ROI relative to the crop.
    """

    PACKED_FIELDS = (
        "classifier",
        "confidence_estimator",
        "class_count",
        "context_scale",
        "plane_count",
    )

    classifier: Classifier
    confidence_estimator: ConfidenceEstimator
    class_count: int
    context_scale: float

    @property
    def plane_count(self) -> int:
        """The number of pyramid planes that the classifier reads."""
        return self.classifier.plane_count

    @jitable
    def classify_samples(
        self, samples: Array, crop_count: int, workspace: Array
    ) -> tuple[Array, Array]:
        """Return the classifier's outputs and the confidences for flat rows of crop samples."""
        output_shape = (crop_count, self.classifier.class_count + BOX_DELTA_COUNT)
        outputs = allocate_array(workspace, np.float32, output_shape)
        confidences = allocate_array(workspace, np.float32, crop_count)
        classify_with_confidence(
            self.confidence_estimator,
            self.confidence_estimator.ood_detector,
            self.classifier,
            samples,
            self.class_count,
            outputs,
            confidences,
            workspace,
        )
        return outputs, confidences

    @jit_internal
    def run_inference(
        self, image: ImageBuffer, scaling: Scaling, min_confidence: float, workspace: Array
    ) -> tuple[int, Scaling]:
        """Classify `image`, and return 1 and `scaling`, like `DetectionEntryPoint.run_inference`.

        The one record's box is the whole image. Its class id is −1 if the confidence is too low.
        """
        # The first allocation starts at workspace[CACHE_LINE_BYTES], where the caller reads it.
        result = allocate_array(workspace, DETECTION_DTYPE, 1)[0]
        sampler = self.classifier.sampler
        samples = allocate_array(workspace, np.uint8, sampler.row_size)
        sample_crop(sampler, image, self.plane_count, self.context_scale, samples, workspace)
        outputs, confidences = self.classify_samples(samples, 1, workspace)
        result.xyxy[0] = 0
        result.xyxy[1] = 0
        result.xyxy[2] = image.width
        result.xyxy[3] = image.height
        result.confidence = confidences[0]
        if confidences[0] >= np.float32(max(min_confidence, MIN_CLASSIFICATION_CONFIDENCE)):
            result.class_id = argmax(outputs[0, : self.class_count])
        else:
            result.class_id = _NO_CLASS_ID
        return 1, scaling

    @jit_internal
    def compute_fit_scaling(self, height: int, width: int) -> Scaling:
        """Return `NATIVE_SCALING`, because a crop of any size is sampled on the same grid."""
        return NATIVE_SCALING

    @jit_internal
    def compute_workspace_size(self, height: int, width: int, workspace: Array) -> int:
        """Return the workspace bytes that a crop of this size needs."""
        pyramid_bytes = _compute_pyramid_bytes(height, width, self.plane_count, workspace)
        return pyramid_bytes + _CROP_WORKSPACE_BYTES
