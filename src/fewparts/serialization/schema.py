"""The tags and keys under which the model file stores each class.

This table is the file format. Attributes and classes can be renamed freely, but a change to a tag,
a stored key or the order of keys needs a new format version and a migration.
"""

from dataclasses import dataclass, field
from typing import Any

from fewparts.config import TrainingConfig
from fewparts.inference.calibration import Calibration
from fewparts.inference.classifiers.bag_of_words import BagOfWordsClassifier
from fewparts.inference.classifiers.class_tree import ClassTreeClassifier
from fewparts.inference.classifiers.cnn import QuantizedCNN
from fewparts.inference.classifiers.codebook_encoder import CodebookEncoder, PoolingLevel
from fewparts.inference.classifiers.ensemble import EnsembleClassifier
from fewparts.inference.classifiers.legacy import LegacyBagOfWordsHead
from fewparts.inference.classifiers.mlp import QuantizedLinear, QuantizedMLP
from fewparts.inference.classifiers.roi_align import NormalizedRoiSampler
from fewparts.inference.classifiers.tree_nodes import TreeNode
from fewparts.inference.confidence import ConfidenceEstimator, MahalanobisOODDetector
from fewparts.inference.contrast import ContrastRestorer
from fewparts.inference.drift import DriftDetector
from fewparts.inference.pipeline import Pipeline, PostprocessConfig, PrefilterClassifier
from fewparts.inference.proposals.cascade import Cascade
from fewparts.inference.proposals.channel_features import ChannelFeatures
from fewparts.inference.proposals.generator import ProposalGenerator
from fewparts.inference.proposals.histogram_features import HistogramFeatures
from fewparts.inference.proposals.window_detector import WindowDetector
from fewparts.inference.rescorer import Rescorer
from fewparts.inference.scale_selection import ScaleSelector
from fewparts.ops.sampling import SamplingConfig
from fewparts.summary import Summary


@dataclass(frozen=True, kw_only=True)
class StoredType:
    """How the model file stores the instances of one dataclass.

    Attributes:
        tag: The value of the JSON object's `kind` key.
        keys: The stored key of each attribute, as `{attribute: stored_key}`, in file order.
        constants: Further stored keys, with the JSON value that each must have. They follow `keys`
            in the file, and distinguish classes that share a tag.
    """

    tag: str
    keys: dict[str, str]
    constants: dict[str, Any] = field(default_factory=dict)


# The classes that a field annotated as `Classifier` can hold.
CLASSIFIER_TYPES = (
    QuantizedCNN,
    BagOfWordsClassifier,
    LegacyBagOfWordsHead,
    EnsembleClassifier,
    ClassTreeClassifier,
)


# The entry for `fewparts.model.Model`. That class imports this package, so it is listed apart.
ROOT_TYPE = StoredType(
    tag="model",
    keys={
        "classes": "classes",
        "predictor": "core",
        "scale_selector": "scale_rule",
        "summary": "summary",
        "confidence_estimator": "naming",
        "drift_detector": "familiarity",
        "channel": "channel",
        "channel_number": "channel_number",
        "value_range": "value_range",
        "training_image_hashes": "image_hashes",
    },
)

STORED_TYPES: dict[type, StoredType] = {
    Summary: StoredType(
        tag="summary",
        keys={
            "config": "settings",
            "image_count": "images",
            "validation_image_count": "held_out",
            "example_counts": "examples",
            "scores": "scores",
            "confusion_matrix": "confusion",
            "precision_recall_curve": "curve",
            "threshold_source": "threshold_source",
        },
    ),
    TrainingConfig: StoredType(
        tag="settings",
        keys={
            "seed": "seed",
            "detector": "detector",
            "categoriser": "categoriser",
            "parts": "parts",
            "rotation": "rotation",
            "transform": "transform",
            "selector": "selector",
            "strategy": "strategy",
            "effort": "effort",
        },
    ),
    Pipeline: StoredType(
        tag="pipeline",
        keys={
            "proposal_generator": "scanner",
            "classifier": "categoriser",
            "skipped_octaves": "skipped_octaves",
            "context_scale": "context",
            "calibration": "calibration",
            "threshold": "threshold",
            "postprocess_config": "scoring",
            "prefilter": "gate",
            "rescorer": "rescorer",
            "contrast_restorer": "contrast_restorer",
        },
    ),
    PostprocessConfig: StoredType(
        tag="scoring",
        keys={
            "proposal_score_weight": "scan_weight",
            "logit_scale": "temperature",
            "logit_bias": "bias",
            "refinement_logit_threshold": "second_look",
            "flip_refinement": "mirrored",
            "first_pass_box_weight": "first_box",
            "max_box_delta": "max_correction",
            "nms_iou_threshold": "overlap",
            "secondary_class_cap": "runner_up",
            "min_confidence": "min_confidence",
        },
    ),
    Calibration: StoredType(
        tag="calibration",
        keys={"slope": "slope", "offset": "offset", "class_offsets": "class_offsets"},
    ),
    ScaleSelector: StoredType(
        tag="scale-rule",
        keys={
            "training_image_shape": "frame",
            "size_tolerance": "alike",
            "min_confidence": "weak",
            "native_score_margin": "margin",
            "min_probe_score": "convincing",
            "probe_size_fraction": "trial",
            "min_upscale_score_ratio": "rout",
            "max_sample_spacing": "widest_step",
        },
    ),
    DriftDetector: StoredType(
        tag="familiarity", keys={"statistics": "traits", "max_distance": "limit"}
    ),
    ConfidenceEstimator: StoredType(
        tag="naming", keys={"inverse_temperature": "sharpness", "ood_detector": "novelty"}
    ),
    MahalanobisOODDetector: StoredType(
        tag="novelty",
        keys={
            "feature_indices": "columns",
            "whitening": "whitening",
            "class_means": "means",
            "log_offset": "log_offset",
            "min_mean_activation": "faintest",
            "confidence_margin": "confidence_margin",
        },
    ),
    SamplingConfig: StoredType(
        tag="sampling", keys={"max_sample_spacing": "widest_step", "chroma_gain": "chroma_gain"}
    ),
    ProposalGenerator: StoredType(
        tag="scanner",
        keys={
            "features": "features",
            "detectors": "detectors",
            "nms_iou_threshold": "overlap",
            "max_box_delta": "max_correction",
            "vote_exponent": "vote_power",
        },
    ),
    WindowDetector: StoredType(
        tag="detector",
        keys={
            "cascade": "cascade",
            "score_scale": "unit",
            "regression_weights": "regressor",
            "regression_bias": "offset",
            "scale_indices": "scales",
            "window_offset": "corner",
            "box_scale": "stretch",
            "class_id": "class_id",
        },
    ),
    ChannelFeatures: StoredType(
        tag="channels",
        keys={
            "box_rows": "rows",
            "box_columns": "columns",
            "context_cells": "context",
            "first_scale": "first",
            "stop_scale": "stop",
            "size_range": "size_range",
            "has_color": "colour",
            "noise_floor": "noise_floor",
            "gains": "gains",
        },
    ),
    HistogramFeatures: StoredType(
        tag="histograms",
        keys={
            "filters": "filters",
            "use_intersection": "intersect",
            "window_sizes": "windows",
            "reference_histogram": "typical",
        },
    ),
    Cascade: StoredType(
        tag="cascade",
        keys={
            "split_features": "features",
            "split_thresholds": "thresholds",
            "leaf_values": "leaves",
            "rejection_thresholds": "floors",
        },
    ),
    PrefilterClassifier: StoredType(
        tag="gate",
        keys={
            "classifier": "categoriser",
            "min_objectness_logit": "min_log_odds",
            "score_weight": "weight",
            "nms_iou_threshold": "overlap",
        },
    ),
    ContrastRestorer: StoredType(
        tag="contrast-restorer",
        keys={
            "min_luma_range": "min_luma_range",
            "luma_range": "luma_range",
            "mean_luma": "mean_luma",
            "mean_gradient": "mean_gradient",
        },
    ),
    Rescorer: StoredType(
        tag="rescorer",
        keys={
            "classifier": "classifier",
            "min_objectness_logit": "min_objectness_logit",
            "nms_iou_threshold": "nms_iou_threshold",
            "classifier_weight": "classifier_weight",
            "previous_weight": "previous_weight",
            "logit_bias": "logit_bias",
            "class_weight": "class_weight",
            "box_weight": "box_weight",
        },
    ),
    QuantizedCNN: StoredType(
        tag="layered-parts",
        keys={
            "sampler": "retina",
            "conv_layers": "layers",
            "strides": "strides",
            "mlp": "network",
            "class_count": "classes",
            "box_delta_scale": "box_step",
        },
    ),
    NormalizedRoiSampler: StoredType(
        tag="retina",
        keys={
            "grid_size": "side",
            "has_color": "colour",
            "size_range": "size_range",
            "contrast_epsilon": "contrast_floor",
            "brightness_epsilon": "brightness_floor",
            "chroma_gain": "chroma_gain",
            "max_sample_spacing": "widest_step",
        },
    ),
    BagOfWordsClassifier: StoredType(
        tag="bag-of-parts",
        keys={"encoder": "encoder", "mlp": "network", "class_count": "classes"},
        constants={"size_range": None, "box_step": 0.1, "geometry_gains": [20.0, 24.0]},
    ),
    LegacyBagOfWordsHead: StoredType(
        tag="bag-of-parts",
        keys={
            "encoder": "encoder",
            "mlp": "network",
            "class_count": "classes",
            "size_range": "size_range",
            "box_delta_scale": "box_step",
            "geometry_gains": "geometry_gains",
        },
    ),
    EnsembleClassifier: StoredType(
        tag="committee", keys={"bag_of_words": "bag", "cnn": "layers", "cnn_weight": "weight"}
    ),
    CodebookEncoder: StoredType(
        tag="encoder",
        keys={
            "codewords": "parts",
            "threshold": "threshold",
            "gain": "gain",
            "levels": "sheets",
            "thumbnails": "thumbnails",
            "noise_floor": "noise_floor",
            "sampling_config": "sampling",
        },
    ),
    PoolingLevel: StoredType(tag="sheet", keys={"tiles_per_side": "tiles", "pools": "pools"}),
    QuantizedMLP: StoredType(tag="network", keys={"layers": "layers"}),
    QuantizedLinear: StoredType(
        tag="layer", keys={"weights": "weights", "scale": "scale", "bias": "bias"}
    ),
    ClassTreeClassifier: StoredType(
        tag="class-tree",
        keys={
            "parts": "parts",
            "transform": "transform",
            "count_offsets": "low",
            "count_ranges": "span",
            "root": "root",
            "min_correlation": "correlation",
            "margin_logit_scale": "margin_log_odds",
            "sampling_config": "sampling",
        },
    ),
    TreeNode: StoredType(
        tag="node",
        keys={
            "rule": "rule",
            "part_indices": "parts",
            "weights": "weights",
            "bias": "bias",
            "branches": "branches",
        },
    ),
}
