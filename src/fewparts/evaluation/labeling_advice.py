"""Advise which classes need more labels, from their example counts and validation scores."""

from collections.abc import Sequence

# Below these numbers of examples, a class's score usually suffers.
_MIN_DETECTION_EXAMPLES = 40
_MIN_CLASSIFICATION_EXAMPLES = 20
_MIN_ACCEPTABLE_SCORE = 0.6  # AP50 or recall.


def generate_labeling_advice(
    classes: Sequence[str],
    example_counts: Sequence[int],
    scores: Sequence[float | None],
    is_detector: bool,
) -> list[str]:
    """Return one sentence for each class that has too few examples or a low score.

    Args:
        classes: The model's class names.
        example_counts: The number of training boxes or crops of each class.
        scores: The AP50 or recall of each class, or `None` where it is unknown.
        is_detector: Whether the model detects; a detector needs more examples than a classifier.
    """
    min_count = _MIN_DETECTION_EXAMPLES if is_detector else _MIN_CLASSIFICATION_EXAMPLES
    advice = []
    for name, example_count, score in zip(classes, example_counts, scores, strict=True):
        if example_count < min_count:
            advice.append(
                f"{name} has only {example_count} examples; label at least "
                f"{min_count - example_count} more."
            )
        elif score is not None and score < _MIN_ACCEPTABLE_SCORE:
            advice.append(
                f"{name} scores {score:.2f}; label it in more scenes, and check that its "
                "labels are consistent."
            )
    return advice
