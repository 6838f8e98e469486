"""Classifiers, which map a region of interest (ROI) to class logits and box deltas."""

from fewparts.inference.classifiers.base import Classifier, RoiSampler
from fewparts.inference.classifiers.roi_samples import (
    extract_full_image_samples,
    extract_roi_samples,
    make_full_image_roi,
    sample_crop,
    sample_crops_to_scratch,
    sample_rois_to_scratch,
)

__all__ = [
    "Classifier",
    "RoiSampler",
    "extract_full_image_samples",
    "extract_roi_samples",
    "make_full_image_roi",
    "sample_crop",
    "sample_crops_to_scratch",
    "sample_rois_to_scratch",
]
