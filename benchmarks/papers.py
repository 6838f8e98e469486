"""Measure the papers' methods: accuracy, the table of Villamizar et al., and part matching."""

from typing import Literal

import numpy as np
from harness.baseline_runner import call_baseline
from harness.datasets import read_classification_dataset, read_detection_dataset, read_images
from harness.models import compute_score, load_model, train_model
from harness.perturbations import occlude_box
from harness.tables import Row, print_table
from harness.timing import measure_classification_ms, measure_min_ms, pin_to_cores
from PIL import Image
from sklearn.model_selection import PredefinedSplit, cross_val_score
from sklearn.pipeline import make_pipeline

import fewparts
from fewparts.detections import Detections
from fewparts.estimators import CountTransform, PartClassifier
from fewparts.evaluation.metrics import compute_detection_metrics
from fewparts.experiments.folds import assign_contiguous_folds
from fewparts.inference.classifiers import sample_crops_to_scratch
from fewparts.inference.classifiers.bag_of_words import encode_samples
from fewparts.inference.classifiers.class_tree import ClassTreeClassifier
from fewparts.inference.classifiers.ensemble import EnsembleClassifier
from fewparts.inference.classifiers.template_matching import (
    LEVEL_SIZES,
    SAMPLING_PATTERN,
    PackedParts,
    PartMatchCounter,
)
from fewparts.inference.proposals.generator import ProposalGenerator
from fewparts.kernels.arrays import Array
from fewparts.ops.boxes import cxcywh_to_xyxy, find_max_iou, get_box_sizes
from fewparts.ops.pyramid import build_pyramid, drop_octaves
from fewparts.papers.histogram_detectors import FIT_FUNCTIONS, PATCH_SIZE

type PatchType = Literal["object", "background", "occluded"]

_TREE_OPTIONS = ("--categoriser", "tree")
_FOLD_COUNT = 10
# The protocol of Villamizar et al.
_TRAINING_OBJECT_COUNT = 50
_TRAINING_BACKGROUND_COUNT = 100
_TEST_PATCH_COUNTS: dict[PatchType, int] = {"object": 30, "background": 300, "occluded": 30}
_OCCLUDED_FRACTION = 0.25
_PROTOCOL_SEED_COUNT = 5


def _measure_classifier(dataset_name: str, *options: object) -> Row:
    training = train_model(f"crops/{dataset_name}", *options)
    model = fewparts.load(training.model_path)
    dataset = read_classification_dataset(dataset_name)
    with pin_to_cores(1):
        crop_ms = measure_classification_ms(model, read_images(dataset)[::40])
    score = compute_score(model, dataset)
    return f"crops/{dataset_name}", " ".join(map(str, options)), score, crop_ms, training.seconds


def _measure_toy_detector(*options: str) -> Row:
    training = train_model("frames/toy", *options)
    model = fewparts.load(training.model_path)
    dataset = read_detection_dataset("toy")
    images = read_images(dataset)[::10]
    with pin_to_cores(1):
        image_ms = measure_min_ms(lambda: list(model.detect_many(images)), len(images), 2)
    score = compute_score(model, dataset)
    return "frames/toy", " ".join(options), score, image_ms, training.seconds


def _compute_proposal_ap50(method: str) -> float:
    """Return the AP50 of a `--detector` method's proposals, without the classifier stage."""
    pipeline = load_model("frames/toy", "--detector", method).pipeline
    dataset = read_detection_dataset("toy")
    detections = []
    for image in read_images(dataset):
        pyramid = drop_octaves(build_pyramid(image, 1), pipeline.skipped_octaves)
        proposals = pipeline.proposal_generator.generate_proposals(pyramid)
        detections.append(
            Detections(
                xyxy=proposals["xyxy"] * 2**pipeline.skipped_octaves,
                confidence=proposals["score"].copy(),
                class_id=np.zeros(len(proposals), int),
                classes=dataset.classes,
                shape=image.shape[:2],
            )
        )
    metrics = compute_detection_metrics(dataset.classes, dataset.frames, detections, 0)
    return metrics.ap50[0]


def _cross_validate_on_default_features(dataset_name: str) -> Row:
    """Cross-validate Nowak and Jurie's steps on the default model's bag-of-words features."""
    classifier = load_model(f"crops/{dataset_name}").classifier
    assert isinstance(classifier, EnsembleClassifier)
    encoder = classifier.bag_of_words.encoder
    dataset = read_classification_dataset(dataset_name, "train")
    crops = read_images(dataset)
    samples = sample_crops_to_scratch(encoder.sampler, crops, encoder.plane_count)
    features = encode_samples(encoder, samples, len(crops))
    pooled_features = features[:, : encoder.pooled_feature_count].astype(float)
    folds = PredefinedSplit(assign_contiguous_folds(dataset.class_ids, _FOLD_COUNT))
    estimators = [
        make_pipeline(CountTransform("raw"), PartClassifier("one-vs-one", n_parts=None)),
        make_pipeline(CountTransform("raw"), PartClassifier("tree", n_parts=None)),
        make_pipeline(CountTransform("binAuto"), PartClassifier("tree", n_parts=None)),
        make_pipeline(CountTransform("binAuto"), PartClassifier("tree", n_parts=200)),
    ]
    mean_recalls = [
        cross_val_score(
            estimator, pooled_features, dataset.class_ids, cv=folds, scoring="balanced_accuracy"
        ).mean()
        for estimator in estimators
    ]
    return dataset_name, *mean_recalls


def _sample_toy_patches(
    split: str, patch_count: int, patch_type: PatchType, rng: np.random.Generator
) -> list[Array]:
    """Return square grayscale patches from evenly spaced images of the toy dataset."""
    dataset = read_detection_dataset("toy", split)
    records = [record for record in dataset.frames if len(record.boxes)]
    patches: list[Array] = []
    while len(patches) < patch_count:
        record = records[len(patches) * len(records) // patch_count]
        pixels = np.asarray(Image.open(str(record.image)).convert("L"))
        box = record.boxes[0]
        if patch_type == "occluded":
            pixels = occlude_box(pixels, box, _OCCLUDED_FRACTION, rng)
        elif patch_type == "background":
            box_size = get_box_sizes(record.boxes[:1])
            center = box_size / 2 + rng.random(2) * (record.shape[::-1] - box_size)
            box = cxcywh_to_xyxy(center, box_size)[0]
            (max_iou,), _ = find_max_iou(box[None], record.boxes)
            if max_iou > 0:
                continue
        patch = Image.fromarray(pixels).crop(box.tolist()).resize((PATCH_SIZE, PATCH_SIZE))
        patches.append(np.asarray(patch))
    return patches


def _compute_patch_accuracy(
    generator: ProposalGenerator, patches: list[Array], patch_type: PatchType
) -> float:
    is_positive = [len(generator.scan_pyramid(build_pyramid(patch, 1))) > 0 for patch in patches]
    return float(np.equal(is_positive, patch_type != "background").mean())


def _run_villamizar_protocol(seed: int) -> list[list[float]]:
    """Return the accuracy for each of `FIT_FUNCTIONS` and each of `_TEST_PATCH_COUNTS`."""
    rng = np.random.default_rng(seed)
    training_patches = np.array(
        _sample_toy_patches("train", _TRAINING_OBJECT_COUNT, "object", rng)
        + _sample_toy_patches("train", _TRAINING_BACKGROUND_COUNT, "background", rng)
    )
    is_object = np.arange(len(training_patches)) < _TRAINING_OBJECT_COUNT
    test_patches = {
        patch_type: _sample_toy_patches("test", patch_count, patch_type, rng)
        for patch_type, patch_count in _TEST_PATCH_COUNTS.items()
    }
    generators = [fit(training_patches, is_object) for fit in FIT_FUNCTIONS.values()]
    return [
        [
            _compute_patch_accuracy(generator, patches, patch_type)
            for patch_type, patches in test_patches.items()
        ]
        for generator in generators
    ]


def _measure_part_matching(parts: Array, crop: Array, part_count: int) -> Row:
    """Time the matching of `part_count` parts, repeated from `parts`, against two baselines."""
    packed_parts = PackedParts.from_parts(np.resize(parts, (part_count, 8, 8)))

    def count_matches() -> None:
        PartMatchCounter(sample_crops_to_scratch(SAMPLING_PATTERN, [crop], 1)).count_matches(
            packed_parts
        )

    with pin_to_cores(1):
        fewparts_ms = measure_min_ms(count_matches, pass_count=30)
        baseline_ms = call_baseline(
            "template_matching.measure_matching_ms", part_count=part_count, level_sizes=LEVEL_SIZES
        )
    return (
        part_count,
        fewparts_ms,
        baseline_ms["onnx_runtime"],
        f"{baseline_ms['onnx_runtime'] / fewparts_ms:.1f}×",
        baseline_ms["opencv"],
        f"{baseline_ms['opencv'] / fewparts_ms:.0f}×",
    )


def _print_model_table() -> None:
    rows = [
        _measure_classifier(dataset_name, *_TREE_OPTIONS, *part_options)
        for dataset_name in ("vehicles", "steel")
        for part_options in ((), ("--parts", 40))
    ]
    rows += [
        _measure_toy_detector("--detector", method, *classifier_options)
        for classifier_options in ((), _TREE_OPTIONS)
        for method in ("histogram", "intersection")
    ]
    print_table(("dataset", "options", "mean recall or AP50", "ms", "training s"), rows)


def _print_villamizar_table() -> None:
    results = [_run_villamizar_protocol(seed) for seed in range(_PROTOCOL_SEED_COUNT)]
    rows = [
        (method, *(f"{accuracy:.0%}" for accuracy in accuracies))
        for method, accuracies in zip(FIT_FUNCTIONS, np.mean(results, axis=0), strict=True)
    ]
    print_table(("accuracy", "validation", "background", "occlusion"), rows)


def _print_part_matching_table() -> None:
    classifier = load_model("crops/vehicles", *_TREE_OPTIONS).classifier
    assert isinstance(classifier, ClassTreeClassifier)
    crop = read_images(read_classification_dataset("steel"))[0]
    print_table(
        ("parts", "ms", "ONNX Runtime ms", "speedup", "matchTemplate ms", "speedup"),
        [_measure_part_matching(classifier.parts, crop, count) for count in (40, 400, 4000)],
    )


def run_benchmark() -> None:
    _print_model_table()
    print_table(
        ("frames/toy", "AP50 of the proposals alone"),
        [(method, _compute_proposal_ap50(method)) for method in FIT_FUNCTIONS],
    )
    print_table(
        ("default features", "one-versus-one", "tree", "with binAuto", "and 200 features per path"),
        map(_cross_validate_on_default_features, ("vehicles", "thermal")),
    )
    _print_villamizar_table()
    _print_part_matching_table()
