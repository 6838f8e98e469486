"""A deep CNN that scores and refines the final boxes once more."""

from dataclasses import dataclass

import numpy as np

from fewparts.inference.candidates import mask_excluded_logits, suppress_duplicates
from fewparts.inference.classifiers.cnn import QuantizedCNN
from fewparts.kernels.arrays import Array
from fewparts.kernels.decorators import jit_kernel
from fewparts.kernels.packed_struct import PackedStruct
from fewparts.kernels.workspace import allocate_array, get_workspace_offset, reset_workspace
from fewparts.ops.activations import compute_objectness_logit
from fewparts.ops.validation import check_range


@dataclass(frozen=True, eq=False, kw_only=True)
class Rescorer(PackedStruct):
    """The last stage of a pipeline. It is expensive, so it runs only on likely boxes after NMS.

    A rescored candidate's objectness logit is

        classifier_weight × the CNN's log odds + previous_weight × its previous logit + logit_bias

    Attributes:
        classifier: The CNN. Its last class is the background.
        min_objectness_logit: A candidate is rescored if its objectness logit exceeds this.
        nms_iou_threshold: The IoU above which two candidates are merged before rescoring.
        classifier_weight: The first factor in the formula above.
        previous_weight: The second factor in the formula above.
        logit_bias: The offset in the formula above.
        class_weight: The CNN's weight in the mean of its class probabilities and the previous ones.
        box_weight: The CNN's weight in the mean of its box and the previous one.
    """

    PACKED_FIELDS = (
        "classifier",
        "min_objectness_logit",
        "nms_iou_threshold",
        "classifier_weight",
        "previous_weight",
        "logit_bias",
        "class_weight",
        "box_weight",
    )

    classifier: QuantizedCNN
    min_objectness_logit: float
    nms_iou_threshold: float
    classifier_weight: float
    previous_weight: float
    logit_bias: float
    class_weight: float
    box_weight: float

    def __post_init__(self) -> None:
        check_range("Rescorer.min_objectness_logit", self.min_objectness_logit, -100, 100)
        check_range("Rescorer.nms_iou_threshold", self.nms_iou_threshold, 0.1, 1, "[)")
        check_range("Rescorer.classifier_weight", self.classifier_weight, 0, 100)
        check_range("Rescorer.previous_weight", self.previous_weight, 0, 100)
        check_range("Rescorer.logit_bias", self.logit_bias, -100, 100)
        check_range("Rescorer.class_weight", self.class_weight, 0, 1)
        check_range("Rescorer.box_weight", self.box_weight, 0, 1)

    @jit_kernel
    def merge_candidates(
        self,
        candidates: Array,
        class_probabilities: Array,
        merged: Array,
        merged_probabilities: Array,
        selected: Array,
        workspace: Array,
    ) -> tuple[int, int]:
        """Apply NMS with box voting, and select the candidates to rescore.

        Args:
            candidates: `CANDIDATE_DTYPE` records.
            class_probabilities: float32 (len(candidates), object_class_count).
            merged: Receives the candidates that survive NMS, highest objectness logit first.
            merged_probabilities: Receives their rows of `class_probabilities`.
            selected: Receives a copy of the first records of `merged`, which are to be rescored.
            workspace: Memory for temporary arrays.

        Returns:
            The number of records written to `merged` and to `selected`.
        """
        saved_offset = get_workspace_offset(workspace)
        order = suppress_duplicates(candidates, self.nms_iou_threshold, merged, workspace)
        merged_count = len(order)
        selected_count = 0
        for i in range(merged_count):
            for class_id in range(class_probabilities.shape[1]):
                merged_probabilities[i, class_id] = class_probabilities[order[i], class_id]
            if merged[i].objectness_logit > self.min_objectness_logit:
                selected[selected_count] = merged[i]
                selected_count += 1
        reset_workspace(workspace, saved_offset)
        return merged_count, selected_count

    @jit_kernel
    def fuse_outputs(
        self,
        refined: Array,
        outputs: Array,
        excluded_classes: Array,
        candidates: Array,
        class_probabilities: Array,
        workspace: Array,
    ) -> None:
        """Update the first `len(refined)` of `candidates` and `class_probabilities` in place.

        Args:
            refined: Those candidates, with the boxes that the CNN predicts.
            outputs: The CNN's outputs for them. They are overwritten.
            excluded_classes: As in `Pipeline`.
            candidates: `CANDIDATE_DTYPE` records.
            class_probabilities: float32 (len(candidates), object_class_count).
            workspace: Memory for temporary arrays.
        """
        saved_offset = get_workspace_offset(workspace)
        probabilities = allocate_array(workspace, np.float32, class_probabilities.shape[1])
        for i in range(len(refined)):
            candidate = candidates[i]
            mask_excluded_logits(outputs[i], excluded_classes[candidate.detector_index])
            candidate.objectness_logit = (
                self.classifier_weight * compute_objectness_logit(outputs[i], probabilities)
                + self.previous_weight * candidate.objectness_logit
                + self.logit_bias
            )
            for class_id in range(len(probabilities)):
                difference = probabilities[class_id] - class_probabilities[i, class_id]
                class_probabilities[i, class_id] += self.class_weight * difference
            box = candidate.xyxy
            for coordinate in range(4):
                box[coordinate] += self.box_weight * (refined[i].xyxy[coordinate] - box[coordinate])
        reset_workspace(workspace, saved_offset)
