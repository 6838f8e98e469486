"""Reductions of one row of logits, for use inside kernels."""

from fewparts.kernels.arrays import Array
from fewparts.kernels.decorators import jit_internal
from fewparts.kernels.math import exp, log


@jit_internal
def argmax(values: Array) -> int:
    """Return the index of the first maximum of a non-empty 1-D array."""
    best_index = 0
    for index in range(len(values)):
        best_index = index if values[index] > values[best_index] else best_index
    return best_index


@jit_internal
def compute_softmax(logits: Array, inverse_temperature: float, probabilities: Array) -> float:
    """Write softmax(logits × inverse_temperature) to `probabilities`, and return its log-sum-exp.

    Only the first `len(probabilities)` logits take part.
    """
    class_count = len(probabilities)
    max_logit = logits[argmax(logits[:class_count])]
    exp_sum = 0.0
    for class_id in range(class_count):
        probabilities[class_id] = exp((logits[class_id] - max_logit) * inverse_temperature)
        exp_sum += probabilities[class_id]
    for class_id in range(class_count):
        probabilities[class_id] /= exp_sum
    return max_logit * inverse_temperature + log(exp_sum)


@jit_internal
def compute_objectness_logit(logits: Array, class_probabilities: Array) -> float:
    """Return the log odds of "any object class" against the background.

    Args:
        logits: One logit per object class, followed by the background's logit.
        class_probabilities: Output, float32 (object_class_count,): the probability of each class,
            given that the ROI contains an object.
    """
    return compute_softmax(logits, 1.0, class_probabilities) - logits[len(class_probabilities)]
