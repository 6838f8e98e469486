"""The CNN's loss: softmax cross-entropy for classes plus a Huber loss for box deltas."""

import numpy as np

from fewparts.kernels.arrays import Array
from fewparts.kernels.decorators import jit_kernel

BOX_LOSS_WEIGHT = 0.7  # Relative to the classification loss.
HUBER_DELTA = 0.5  # The error, in units of BOX_DELTA_SCALE, beyond which the box loss is linear.
_MIN_RELATIVE_LOGIT = -30  # A lower one would lead to denormal floats, which are slow.


@jit_kernel
def compute_loss_gradients(
    outputs: Array,
    class_targets: Array,
    box_targets: Array,
    indices: Array,
    partner_indices: Array,
    mixup_fractions: Array,
    gradients: Array,
) -> None:
    """Write the gradient of the loss with respect to `outputs` into `gradients`.

    The class target is the mixup of a sample's and its partner's. The box target is the sample's
    own. A class whose target is NaN is left out of the softmax, so it is neither rewarded nor
    penalized, unless the other sample of the blend has a positive target for it.

    Args:
        outputs: The logits followed by the box deltas, float32 (batch_size, output_count).
        class_targets: The class probabilities of all samples, float32 (n, class_count).
        box_targets: The box deltas of all samples, float32 (n, 4 or 0). NaN gives no gradient.
        indices: The sample in each row of the batch, (batch_size,).
        partner_indices: The sample that was blended into each row, (batch_size,).
        mixup_fractions: The partner's fraction in each row, float32 (batch_size,).
        gradients: The result, with the shape of `outputs`. Padding columns are left unchanged.
    """
    class_count = class_targets.shape[1]
    for row in range(len(indices)):
        max_logit = outputs[row, 0]
        for class_id in range(class_count):
            max_logit = max(max_logit, outputs[row, class_id])
        exp_sum = 0.0
        for class_id in range(class_count):
            relative_logit = max(outputs[row, class_id] - max_logit, _MIN_RELATIVE_LOGIT)
            gradients[row, class_id] = np.exp(relative_logit)
            target = class_targets[indices[row], class_id]
            partner_target = class_targets[partner_indices[row], class_id]
            if np.isnan(target):
                is_excluded = not (mixup_fractions[row] > 0 and partner_target > 0)
            else:
                is_excluded = np.isnan(partner_target) and mixup_fractions[row] > 0 and target == 0
            if is_excluded:
                gradients[row, class_id] = 0
            exp_sum += gradients[row, class_id]
        for class_id in range(class_count):
            target = np.fmax(class_targets[indices[row], class_id], np.float32(0))
            partner_target = np.fmax(class_targets[partner_indices[row], class_id], np.float32(0))
            probability = gradients[row, class_id] / exp_sum
            gradients[row, class_id] = (
                probability - target - mixup_fractions[row] * (partner_target - target)
            )
        for column in range(box_targets.shape[1]):
            error = outputs[row, class_count + column] - box_targets[indices[row], column]
            gradients[row, class_count + column] = (
                0
                if np.isnan(error)
                else min(max(error, -HUBER_DELTA), HUBER_DELTA) * BOX_LOSS_WEIGHT
            )
