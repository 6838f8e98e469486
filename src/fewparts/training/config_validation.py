"""Validation of the training options."""

from typing import get_args

from fewparts.config import (
    DEFAULT_CONFIG,
    ClassifierName,
    DetectorName,
    RotationName,
    SelectorName,
    StrategyName,
    TrainingConfig,
    TransformName,
)
from fewparts.errors import InputError, check_choice
from fewparts.training.registry import get_classifier_method


def validate_config(config: TrainingConfig) -> None:
    """Raise `InputError` if an option is invalid, or does not apply to the selected method."""
    check_choice("detector", config.detector, get_args(DetectorName))
    check_choice("categoriser", config.categoriser, get_args(ClassifierName))
    check_choice("rotation", config.rotation, get_args(RotationName))
    if config.seed < 0:
        raise InputError(f"seed must be 0 or more, got {config.seed}")
    method = get_classifier_method(config.categoriser)
    if config.parts is not None and not 0 < config.parts <= method.max_parts:
        raise InputError(
            f"parts must be from 1 to {method.max_parts} with --categoriser {config.categoriser}, "
            f"got {config.parts}"
        )
    if method.uses_tree_options:
        check_choice("transform", config.transform, get_args(TransformName))
        check_choice("selector", config.selector, get_args(SelectorName))
        check_choice("strategy", config.strategy, get_args(StrategyName))
    elif (
        config.transform != DEFAULT_CONFIG.transform
        or config.selector != DEFAULT_CONFIG.selector
        or config.strategy != DEFAULT_CONFIG.strategy
    ):
        raise InputError(
            "transform, selector and strategy apply only to the class tree; add --categoriser tree"
        )
