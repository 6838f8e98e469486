"""The parameters that turn a detection model's logits and boxes into scored detections."""

from dataclasses import dataclass

from fewparts.kernels.arrays import Array
from fewparts.kernels.decorators import jit_inline
from fewparts.kernels.packed_struct import PackedStruct
from fewparts.ops.activations import compute_objectness_logit
from fewparts.ops.validation import check_range


@dataclass(frozen=True, kw_only=True)
class PostprocessConfig(PackedStruct):
    """How the pipeline fuses its stages' scores, refines boxes and suppresses duplicates.

    objectness logit = (classifier's log odds + prior logit) × logit_scale + logit_bias

    The scale and bias shrink the logit, for two reasons. All stages have seen the training objects,
    so they are overconfident on new ones. Also, saturated probabilities would let the second class
    of a confident box outrank the first class of an uncertain box.

    Attributes:
        proposal_score_weight: The weight of the cascade's log odds in the prior logit.
        logit_scale: The factor in the formula above.
        logit_bias: The offset in the formula above.
        refinement_logit_threshold: Without a rescorer, a candidate whose objectness logit exceeds
            this is classified again at its refined box, and both passes' logits are averaged.
        flip_refinement: Whether the second pass and the rescorer see the flipped ROI, which
            decorrelates their errors from those of the first pass.
        first_pass_box_weight: The weight of the first pass's box in the mean of both passes' boxes.
        max_box_delta: The limit on the absolute value of each box delta.
        nms_iou_threshold: The IoU above which the less confident of two boxes is suppressed.
        secondary_class_cap: The maximum confidence of any class other than a box's best, as a
            fraction of the model's confidence threshold.
        min_confidence: No detection with a lower confidence is ever reported.
    """

    PACKED_FIELDS = (
        "proposal_score_weight",
        "logit_scale",
        "logit_bias",
        "refinement_logit_threshold",
        "flip_refinement",
        "first_pass_box_weight",
        "max_box_delta",
        "nms_iou_threshold",
        "secondary_class_cap",
        "min_confidence",
    )

    proposal_score_weight: float
    logit_scale: float
    logit_bias: float
    refinement_logit_threshold: float
    flip_refinement: bool
    first_pass_box_weight: float
    max_box_delta: float
    nms_iou_threshold: float
    secondary_class_cap: float
    min_confidence: float

    def __post_init__(self) -> None:
        check_range(
            "PostprocessConfig.proposal_score_weight", self.proposal_score_weight, 0, 100, "[)"
        )
        check_range("PostprocessConfig.logit_scale", self.logit_scale, 0, 100, "()")
        check_range("PostprocessConfig.logit_bias", self.logit_bias, -100, 100, "()")
        check_range("PostprocessConfig.first_pass_box_weight", self.first_pass_box_weight, 0, 1)
        check_range("PostprocessConfig.max_box_delta", self.max_box_delta, 0, 4, "(]")
        check_range("PostprocessConfig.nms_iou_threshold", self.nms_iou_threshold, 0.1, 1, "[)")
        check_range("PostprocessConfig.secondary_class_cap", self.secondary_class_cap, 0, 1)
        check_range("PostprocessConfig.min_confidence", self.min_confidence, 0, 1)

    @jit_inline
    def compute_fused_logit(
        self, logits: Array, prior_logit: float, class_probabilities: Array
    ) -> float:
        """Return the objectness logit of the formula above, and write `class_probabilities`."""
        classifier_logit = compute_objectness_logit(logits, class_probabilities)
        return (classifier_logit + prior_logit) * self.logit_scale + self.logit_bias
