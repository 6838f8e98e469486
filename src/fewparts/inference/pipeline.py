"""The two-stage detection pipeline.

1. The proposal generator scans the pyramid with boosted cascades, after any contrast restoration.
2. An optional prefilter rejects, refines and merges the proposals.
3. The classifier scores and refines each remaining candidate.
4. The likely candidates are scored and refined again, by the rescorer if there is one.
5. NMS merges duplicates, and Platt scaling turns the scores into confidences.

`fewparts.inference.records` defines the records that pass between the stages.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from fewparts.inference.box_head import classify_and_refine_boxes
from fewparts.inference.calibration import Calibration
from fewparts.inference.candidates import mask_excluded_logits, suppress_duplicates
from fewparts.inference.classifiers import Classifier
from fewparts.inference.contrast import ContrastRestorer
from fewparts.inference.postprocess_config import PostprocessConfig
from fewparts.inference.prefilter import PrefilterClassifier
from fewparts.inference.proposals.generator import ProposalGenerator
from fewparts.inference.records import CANDIDATE_DTYPE, DETECTION_DTYPE, RawDetections
from fewparts.inference.rescorer import Rescorer
from fewparts.inference.trace import PipelineStage, Trace
from fewparts.kernels.arrays import Array
from fewparts.kernels.decorators import jit_inline, jit_kernel, jitable
from fewparts.kernels.math import sigmoid
from fewparts.kernels.packed_struct import PackedStruct
from fewparts.kernels.workspace import (
    allocate_array,
    get_workspace_offset,
    reset_workspace,
    run_with_workspace,
)
from fewparts.ops.activations import argmax
from fewparts.ops.boxes import clip_box, copy_box
from fewparts.ops.parallel import ParallelMap
from fewparts.ops.pyramid import Pyramid, drop_octaves
from fewparts.ops.sorting import argsort_descending
from fewparts.ops.validation import check_equal, check_one_of, check_range

_NOT_REPORTED = -1  # In place of the confidence of a class that is not reported for a box.
# More proposals than this are reordered by y1. The order decides ties in later stages, so changing
# this value changes results.
_MAX_UNSORTED_PROPOSALS = 256


@dataclass(frozen=True, eq=False)
class Pipeline(PackedStruct):
    """All stages of a detection model.

    Attributes:
        proposal_generator: The first stage.
        classifier: The second stage. Its last class is the background.
        skipped_octaves: The number of finest octaves that no stage reads, because the objects are
            too large to need them.
        context_scale: The size of the classifiers' ROIs relative to the box.
        calibration: The mapping from probabilities to confidences.
        threshold: The default minimum confidence of a detection.
        postprocess_config: The parameters of score fusion, refinement and NMS.
        prefilter: The optional stage between the proposal generator and the classifier.
        rescorer: The optional stage after the classifier.
        contrast_restorer: The preprocessing of faint images.
    """

    PACKED_FIELDS = (
        "proposal_generator",
        "classifier",
        "skipped_octaves",
        "context_scale",
        "calibration",
        "threshold",
        "postprocess_config",
        "prefilter",
        "rescorer",
        "contrast_restorer",
        "plane_count",
        "excluded_classes",
    )

    proposal_generator: ProposalGenerator
    classifier: Classifier
    skipped_octaves: int
    context_scale: float
    calibration: Calibration = field(default_factory=Calibration)
    threshold: float = 1.0
    postprocess_config: PostprocessConfig = field(kw_only=True)
    prefilter: PrefilterClassifier | None = None
    rescorer: Rescorer | None = None
    contrast_restorer: ContrastRestorer = field(default_factory=ContrastRestorer)

    def __post_init__(self) -> None:
        """Validate the fields, and their consistency with each other."""
        check_range("Pipeline.skipped_octaves", self.skipped_octaves, 0, 12, "[)")
        check_range("Pipeline.context_scale", self.context_scale, 0.5, 4)
        check_range("Pipeline.threshold", self.threshold, 0, 1)
        check_range("Pipeline.classifier.class_count", self.classifier.class_count, 2)
        check_equal(
            "Pipeline.rescorer.classifier.class_count",
            self.final_classifier.class_count,
            self.classifier.class_count,
        )
        object_class_count = self.classifier.class_count - 1
        offset_count = len(self.calibration.class_offsets)
        check_one_of("len(Calibration.class_offsets)", offset_count, (0, object_class_count))
        for detector in self.proposal_generator.detectors:
            if detector.class_id is not None:
                check_range("WindowDetector.class_id", detector.class_id, 0, object_class_count - 1)

    @property
    def final_classifier(self) -> Classifier:
        """The last classifier that a detection passes, which has most weight in its class."""
        return self.rescorer.classifier if self.rescorer else self.classifier

    @property
    def plane_count(self) -> int:
        """The number of pyramid planes that the stages read."""
        return max(
            self.proposal_generator.features.plane_count,
            self.prefilter.classifier.plane_count if self.prefilter else 1,
            self.classifier.plane_count,
            self.final_classifier.plane_count,
        )

    @cached_property
    def excluded_classes(self) -> Array:
        """The uint8 (detector_count, object_class_count) mask of classes a detector cannot find."""
        class_ids = range(self.classifier.class_count - 1)
        mask = [
            [detector.class_id not in (None, class_id) for class_id in class_ids]
            for detector in self.proposal_generator.detectors
        ]
        return np.array(mask, np.uint8)

    def detect(
        self, pyramid: Pyramid, min_confidence: float, trace: Trace | None = None
    ) -> RawDetections:
        """Detect objects in `pyramid` at its native scale, on one thread, and fill any `trace`."""
        records = run_with_workspace(self.run_stages, pyramid, float(min_confidence), None, trace)
        return RawDetections.from_records(records)

    @jitable
    def run_stages(
        self,
        pyramid: Pyramid,
        min_confidence: float,
        parallel_map: ParallelMap | None,
        trace: Trace | None,
        workspace: Array,
    ) -> Array:
        """Return `DETECTION_DTYPE` records in the pixels of `pyramid`, most confident first.

        If `trace` is given, `parallel_map` must be `None`.
        """
        reduced_pyramid = self.contrast_restorer.restore_contrast(
            drop_octaves(pyramid, self.skipped_octaves), workspace
        )
        if trace is not None:
            trace.start_run(reduced_pyramid)
        proposals = self.proposal_generator.run_stages(
            reduced_pyramid, parallel_map, trace, workspace
        )
        if trace is not None:
            trace.record_proposals(proposals)
        candidates = allocate_array(workspace, CANDIDATE_DTYPE, len(proposals))
        score_weight = self.postprocess_config.proposal_score_weight
        _fill_candidates(proposals, score_weight, candidates, workspace)
        candidates = _apply_prefilter(
            self.prefilter, self, reduced_pyramid, candidates, parallel_map, workspace
        )
        if trace is not None:
            trace.record_stage_time(PipelineStage.PREFILTER)
        class_probabilities = self._classify_candidates(
            reduced_pyramid, candidates, parallel_map, workspace
        )
        candidates, class_probabilities = _apply_rescorer(
            self.rescorer,
            self,
            reduced_pyramid,
            candidates,
            class_probabilities,
            parallel_map,
            workspace,
        )
        detections = self.postprocess_candidates(
            candidates, class_probabilities, min_confidence, workspace
        )
        if trace is not None:
            trace.record_detections(candidates, class_probabilities, detections)
        scale = float(1 << self.skipped_octaves)
        rescale_detections(detections, scale, scale, pyramid.height, pyramid.width)
        return detections

    @jitable
    def _classify_candidates(
        self,
        pyramid: Pyramid,
        candidates: Array,
        parallel_map: ParallelMap | None,
        workspace: Array,
    ) -> Array:
        """Refine the candidates' boxes and set their objectness logits, in one or two passes.

        Returns:
            float32 (n, object_class_count): the probability of each class, given an object.
        """
        config = self.postprocess_config
        classifier = self.classifier
        probability_shape = (len(candidates), classifier.class_count - 1)
        class_probabilities = allocate_array(workspace, np.float32, probability_shape)
        selected = allocate_array(workspace, CANDIDATE_DTYPE, len(candidates))
        outputs = classify_and_refine_boxes(
            classifier,
            pyramid,
            candidates,
            self.context_scale,
            config.max_box_delta,
            False,
            parallel_map,
            workspace,
        )
        selected_count = self._score_first_pass(candidates, outputs, class_probabilities, selected)
        if classifier.has_box_regression and self.rescorer is None:
            selected = selected[:selected_count]
            second_outputs = classify_and_refine_boxes(
                classifier,
                pyramid,
                selected,
                self.context_scale,
                config.max_box_delta,
                bool(config.flip_refinement),
                parallel_map,
                workspace,
            )
            self._average_passes(candidates, outputs, class_probabilities, selected, second_outputs)
        return class_probabilities

    @jit_kernel
    def _score_first_pass(
        self, candidates: Array, outputs: Array, class_probabilities: Array, selected: Array
    ) -> int:
        """Score the candidates, copy those for the second pass to `selected`, and count those."""
        config = self.postprocess_config
        selected_count = 0
        for i in range(len(candidates)):
            candidate = candidates[i]
            mask_excluded_logits(outputs[i], self.excluded_classes[candidate.detector_index])
            candidate.objectness_logit = config.compute_fused_logit(
                outputs[i], candidate.prior_logit, class_probabilities[i]
            )
            if candidate.objectness_logit > config.refinement_logit_threshold:
                selected[selected_count] = candidate
                selected_count += 1
        return selected_count

    @jit_kernel
    def _average_passes(
        self,
        candidates: Array,
        outputs: Array,
        class_probabilities: Array,
        selected: Array,
        second_outputs: Array,
    ) -> None:
        """Average both passes' boxes and logits for the selected candidates, and rescore them."""
        config = self.postprocess_config
        selected_index = 0
        for i in range(len(candidates)):
            candidate = candidates[i]
            if candidate.objectness_logit > config.refinement_logit_threshold:
                box = candidate.xyxy
                second_box = selected[selected_index].xyxy
                for coordinate in range(4):
                    difference = box[coordinate] - second_box[coordinate]
                    box[coordinate] = (
                        second_box[coordinate] + difference * config.first_pass_box_weight
                    )
                for class_id in range(class_probabilities.shape[1] + 1):  # With the background.
                    second_logit = second_outputs[selected_index, class_id]
                    outputs[i, class_id] = (outputs[i, class_id] + second_logit) * 0.5
                candidate.objectness_logit = config.compute_fused_logit(
                    outputs[i], candidate.prior_logit, class_probabilities[i]
                )
                selected_index += 1

    @jitable
    def postprocess_candidates(
        self, candidates: Array, class_probabilities: Array, min_confidence: float, workspace: Array
    ) -> Array:
        """Apply class-agnostic NMS with box voting, and calibrate the confidences.

        A box is reported once for each class that reaches `min_confidence`, but only its best class
        can reach `self.threshold`.

        Returns:
            `DETECTION_DTYPE` records, most confident first.
        """
        kept = allocate_array(workspace, CANDIDATE_DTYPE, len(candidates))
        confidences = allocate_array(workspace, np.float32, class_probabilities.shape)
        kept_count, detection_count = self._suppress_and_calibrate(
            candidates, class_probabilities, min_confidence, kept, confidences, workspace
        )
        detections = allocate_array(workspace, DETECTION_DTYPE, detection_count)
        _fill_detections(kept[:kept_count], confidences, detections, workspace)
        return detections

    @jit_kernel
    def _suppress_and_calibrate(
        self,
        candidates: Array,
        class_probabilities: Array,
        min_confidence: float,
        kept: Array,
        confidences: Array,
        workspace: Array,
    ) -> tuple[int, int]:
        """Write the candidates that survive NMS to `kept`, and a row of `confidences` for each.

        Returns:
            The number of kept candidates, and the number of confidences other than `_NOT_REPORTED`.
        """
        saved_offset = get_workspace_offset(workspace)
        config = self.postprocess_config
        order = suppress_duplicates(candidates, config.nms_iou_threshold, kept, workspace)
        kept_count = len(order)
        report_threshold = np.float32(max(min_confidence, config.min_confidence))
        max_secondary_confidence = np.float32(self.threshold * config.secondary_class_cap)
        detection_count = 0
        for i in range(kept_count):
            probabilities = class_probabilities[order[i]]
            objectness = sigmoid(kept[i].objectness_logit)
            best_class_id = argmax(probabilities)
            for class_id in range(len(probabilities)):
                confidence = self.calibration.calibrate_probability(
                    objectness * probabilities[class_id], class_id
                )
                if class_id != best_class_id:
                    confidence = min(confidence, max_secondary_confidence)
                if confidence >= report_threshold and probabilities[class_id] > 0:
                    confidences[i, class_id] = confidence
                    detection_count += 1
                else:
                    confidences[i, class_id] = _NOT_REPORTED
        reset_workspace(workspace, saved_offset)
        return kept_count, detection_count


@jit_inline
def _initialize_candidate(proposal: Any, score_weight: float, candidate: Any) -> None:
    copy_box(proposal.xyxy, candidate.xyxy)
    candidate.detector_index = proposal.detector_index
    candidate.prior_logit = score_weight * proposal.score
    candidate.objectness_logit = proposal.score


@jit_kernel
def _fill_candidates(
    proposals: Array, score_weight: float, candidates: Array, workspace: Array
) -> None:
    """Convert proposals to candidates. A large number of them is sorted from top to bottom."""
    if len(proposals) <= _MAX_UNSORTED_PROPOSALS:
        for i in range(len(proposals)):
            _initialize_candidate(proposals[i], score_weight, candidates[i])
        return
    saved_offset = get_workspace_offset(workspace)
    negated_y1 = allocate_array(workspace, np.float32, len(proposals))
    for i in range(len(proposals)):
        negated_y1[i] = -proposals[i].xyxy[1]
    for rank, index in enumerate(argsort_descending(negated_y1, workspace)):
        _initialize_candidate(proposals[index], score_weight, candidates[rank])
    reset_workspace(workspace, saved_offset)


@jitable
def _apply_prefilter(
    prefilter: PrefilterClassifier | None,
    pipeline: Pipeline,
    pyramid: Pyramid,
    candidates: Array,
    parallel_map: ParallelMap | None,
    workspace: Array,
) -> Array:
    """Return the candidates that pass `prefilter`, or all of them if it is `None`.

    `prefilter` is a parameter of its own because numba prunes `is None` branches only for those.
    """
    if prefilter is None:
        return candidates
    outputs = classify_and_refine_boxes(
        prefilter.classifier,
        pyramid,
        candidates,
        pipeline.context_scale,
        pipeline.postprocess_config.max_box_delta,
        False,
        parallel_map,
        workspace,
    )
    kept = allocate_array(workspace, CANDIDATE_DTYPE, len(candidates))
    return kept[: prefilter.filter_candidates(candidates, outputs, kept, workspace)]


@jitable
def _apply_rescorer(
    rescorer: Rescorer | None,
    pipeline: Pipeline,
    pyramid: Pyramid,
    candidates: Array,
    class_probabilities: Array,
    parallel_map: ParallelMap | None,
    workspace: Array,
) -> tuple[Array, Array]:
    """Return the candidates and their class probabilities after `rescorer`, if there is one."""
    if rescorer is None:
        return candidates, class_probabilities
    merged = allocate_array(workspace, CANDIDATE_DTYPE, len(candidates))
    merged_probabilities = allocate_array(workspace, np.float32, class_probabilities.shape)
    selected = allocate_array(workspace, CANDIDATE_DTYPE, len(candidates))
    merged_count, selected_count = rescorer.merge_candidates(
        candidates, class_probabilities, merged, merged_probabilities, selected, workspace
    )
    selected = selected[:selected_count]
    config = pipeline.postprocess_config
    outputs = classify_and_refine_boxes(
        rescorer.classifier,
        pyramid,
        selected,
        pipeline.context_scale,
        config.max_box_delta,
        bool(config.flip_refinement),
        parallel_map,
        workspace,
    )
    rescorer.fuse_outputs(
        selected, outputs, pipeline.excluded_classes, merged, merged_probabilities, workspace
    )
    return merged[:merged_count], merged_probabilities[:merged_count]


@jit_kernel
def _fill_detections(
    candidates: Array, confidences: Array, detections: Array, workspace: Array
) -> None:
    """Write one detection per reported (candidate, class) pair, most confident first."""
    saved_offset = get_workspace_offset(workspace)
    unsorted = allocate_array(workspace, DETECTION_DTYPE, len(detections))
    count = 0
    for i in range(len(candidates)):
        for class_id in range(confidences.shape[1]):
            if confidences[i, class_id] != _NOT_REPORTED:
                copy_box(candidates[i].xyxy, unsorted[count].xyxy)
                unsorted[count].confidence = confidences[i, class_id]
                unsorted[count].class_id = class_id
                count += 1
    for rank, index in enumerate(argsort_descending(unsorted["confidence"], workspace)):
        detections[rank] = unsorted[index]
    reset_workspace(workspace, saved_offset)


@jit_kernel
def rescale_detections(
    detections: Array, scale_x: float, scale_y: float, height: int, width: int
) -> None:
    """Scale the boxes in place, and clip them to an image of the given size."""
    for i in range(len(detections)):
        box = detections[i].xyxy
        for coordinate in range(4):
            box[coordinate] *= np.float32(scale_y if coordinate & 1 else scale_x)
        clip_box(box, height, width)
