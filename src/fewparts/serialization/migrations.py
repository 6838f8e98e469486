"""Convert a model file's JSON and arrays from each old format version to the next.

Migrations are pure functions that name no class and import no constant, so no change elsewhere can
alter an old model. The constants that a release had in its code are written out here. The keys are
stored keys; `schema.py` maps them to attributes.
"""

from collections.abc import Callable
from typing import Any

from fewparts.kernels.arrays import Array
from fewparts.serialization.validation import ModelFormatError, get_value

type JsonObject = dict[str, Any]
type Migration = Callable[[JsonObject, dict[str, Array]], tuple[JsonObject, dict[str, Array]]]

_V1_MAX_SCALE_COUNT = 64


def migrate_v1_to_v2(
    structure: JsonObject, arrays: dict[str, Array]
) -> tuple[JsonObject, dict[str, Array]]:
    """Replace version 1's class names with tags, and add the constants that it did not store.

    Raises:
        ModelFormatError: A key that the migration needs is missing or has the wrong type.
    """
    return _convert_v1_value(structure), arrays


def _convert_v1_value(value: Any) -> Any:
    if isinstance(value, list):
        return [_convert_v1_value(item) for item in value]
    if not isinstance(value, dict):
        return value
    old = {key: _convert_v1_value(item) for key, item in value.items()}
    class_name = get_value(old, "kind", str)
    if class_name in _V1_CONVERTERS:
        return _V1_CONVERTERS[class_name](old)
    return old | {"kind": class_name.lower()}


def _omit_key(json_object: JsonObject, omitted_key: str) -> JsonObject:
    return {key: value for key, value in json_object.items() if key != omitted_key}


def _make_v1_sampling() -> JsonObject:
    return {"kind": "sampling", "widest_step": 1.6, "chroma_gain": 2.0}


def _convert_v1_model(old: JsonObject) -> JsonObject:
    return _omit_key(old, "frame") | {
        "kind": "model",
        "familiarity": None,
        "naming": {"kind": "naming", "sharpness": 1.0, "novelty": None},
        "scale_rule": {
            "kind": "scale-rule",
            "frame": get_value(old, "frame"),
            "alike": 1.12,
            "weak": 0.2,
            "margin": 1.25,
            "convincing": 0.3,
            "widest_step": 1.6,
            "trial": 1.0,
            "rout": 0.0,
        },
    }


def _convert_v1_pipeline(old: JsonObject) -> JsonObject:
    calibration = get_value(old, "calibration", list)
    if len(calibration) != 2:
        raise ModelFormatError(f"calibration must have 2 items, got {len(calibration)}")
    slope, offset = calibration
    return _omit_key(old, "skip") | {
        "kind": "pipeline",
        "gate": None,
        "skipped_octaves": get_value(old, "skip"),
        "calibration": {
            "kind": "calibration",
            "slope": slope,
            "offset": offset,
            "class_offsets": [],
        },
        "scoring": {
            "kind": "scoring",
            "scan_weight": 0.3,
            "temperature": 0.7,
            "bias": -2.0,
            "second_look": -2.0,
            "max_correction": 2.0,
            "overlap": 0.5,
            "runner_up": 0.99,
            "min_confidence": 0.001,
            "mirrored": False,
            "first_box": 0.0,
        },
    }


def _convert_v1_training_config(old: JsonObject) -> JsonObject:
    return old | {"kind": "settings", "effort": "default"}


def _convert_v1_proposal_generator(old: JsonObject) -> JsonObject:
    """Move the cascade into a single window detector that runs on all scales."""
    features = get_value(old, "features", dict)
    if "windows" in features:
        scale_count = len(get_value(features, "windows", list))
    else:
        scale_count = get_value(features, "stop", int) - get_value(features, "first", int)
    detector = {key: get_value(old, key) for key in ("cascade", "unit", "regressor", "offset")}
    detector |= {
        "kind": "detector",
        "scales": list(range(min(max(scale_count, 0), _V1_MAX_SCALE_COUNT))),
        "corner": [0, 0],
        "stretch": [1.0, 1.0],
        "class_id": None,
    }
    return {
        "kind": "scanner",
        "features": features,
        "detectors": [detector],
        "overlap": get_value(old, "overlap"),
        "max_correction": 1.5,
        "vote_power": 0.5,
    }


def _convert_v1_channel_features(old: JsonObject) -> JsonObject:
    return _omit_key(old, "telling") | {
        "kind": "channels",
        "size_range": get_value(old, "telling"),
        "noise_floor": 4.0,
        "gains": [80.0, 20.0, 128.0, 3.0],
    }


def _convert_v1_bag_of_words(old: JsonObject) -> JsonObject:
    return _omit_key(old, "telling") | {
        "kind": "bag-of-parts",
        "size_range": get_value(old, "telling"),
        "box_step": 0.1,
        "geometry_gains": [20.0, 24.0],
    }


def _convert_v1_encoder(old: JsonObject) -> JsonObject:
    return old | {"kind": "encoder", "noise_floor": 100.0, "sampling": _make_v1_sampling()}


def _convert_v1_class_tree(old: JsonObject) -> JsonObject:
    return old | {
        "kind": "class-tree",
        "correlation": 0.8,
        "margin_log_odds": 3.0,
        "sampling": _make_v1_sampling(),
    }


# By version 1's class name. For any other class, the tag is that name in lowercase.
_V1_CONVERTERS: dict[str, Callable[[JsonObject], JsonObject]] = {
    "Model": _convert_v1_model,
    "Finder": _convert_v1_pipeline,
    "Settings": _convert_v1_training_config,
    "Scanner": _convert_v1_proposal_generator,
    "Channels": _convert_v1_channel_features,
    "Categoriser": _convert_v1_bag_of_words,
    "Encoder": _convert_v1_encoder,
    "Tally": _convert_v1_class_tree,
}


def migrate_v2_to_v3(
    structure: JsonObject, arrays: dict[str, Array]
) -> tuple[JsonObject, dict[str, Array]]:
    """Add the keys of format 3, with values that leave every result unchanged.

    Raises:
        ModelFormatError: A key that the migration needs is missing or has the wrong type.
    """
    summary = get_value(structure, "summary", dict)
    core = get_value(structure, "core", dict)
    threshold_source = None
    if get_value(core, "kind") == "pipeline":
        statistics = ("min_luma_range", "luma_range", "mean_luma", "mean_gradient")
        disabled_restorer = {"kind": "contrast-restorer"} | dict.fromkeys(statistics, 0.0)
        core = core | {"rescorer": None, "contrast_restorer": disabled_restorer}
        # Without a precision-recall curve, training fell back to a threshold of 0.5.
        threshold_source = "validation" if get_value(summary, "curve", list) else "fixed"
    naming = get_value(structure, "naming", dict)
    if naming.get("novelty") is not None:
        naming = naming | {
            "novelty": get_value(naming, "novelty", dict) | {"confidence_margin": 0.0}
        }
    additions = {
        "core": core,
        "naming": naming,
        "summary": summary | {"threshold_source": threshold_source},
        "channel": None,
        "channel_number": None,
        "value_range": None,
        "image_hashes": None,
    }
    return structure | additions, arrays


# By the version that each one reads.
MIGRATIONS: dict[int, Migration] = {1: migrate_v1_to_v2, 2: migrate_v2_to_v3}
