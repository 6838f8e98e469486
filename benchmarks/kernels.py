"""Measure the throughput of the kernels that dominate detection, to compare with the CPU's peak."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from harness.datasets import read_detection_dataset, read_images
from harness.models import load_model
from harness.tables import Row, print_table
from harness.timing import measure_min_ms, pin_to_cores

from fewparts.inference.classifiers.base import Classifier
from fewparts.inference.classifiers.cnn import QuantizedCNN
from fewparts.inference.proposals.cascade import NO_REJECTION_THRESHOLD, Cascade
from fewparts.inference.proposals.levels import compute_image_features, count_windows
from fewparts.ops.pyramid import build_pyramid

_BATCH_SIZE = 64
_CHANNEL_COUNT = 3
_UNREACHABLE_CASCADE_SCORE = 30_000
_NANOSECONDS_PER_MS = 1e6


def _measure_throughput(
    title: str, unit: str, unit_count: int, function: Callable[[], object]
) -> Row:
    """Return a row with the units per nanosecond of `function`, which handles `unit_count`."""
    nanoseconds = measure_min_ms(function, pass_count=100) * _NANOSECONDS_PER_MS
    return title, unit_count / nanoseconds, unit


def _count_multiply_adds(cnn: QuantizedCNN) -> int:
    """Return the multiply-adds of a forward pass on one region."""
    convolution_count = sum(
        layer.weights.size * len(index_table.input_offsets)
        for layer, index_table in zip(cnn.conv_layers, cnn.index_tables, strict=True)
    )
    return convolution_count + sum(layer.weights.size for layer in cnn.mlp.layers)


def _measure_cnn(title: str, cnn: Classifier) -> Row:
    assert isinstance(cnn, QuantizedCNN)
    rng = np.random.default_rng(0)
    samples = rng.integers(0, 128, (_BATCH_SIZE, cnn.sampler.row_size), np.uint8)
    return _measure_throughput(
        title,
        "multiply-adds",
        _BATCH_SIZE * _count_multiply_adds(cnn),
        lambda: cnn.classify_samples(samples, _BATCH_SIZE),
    )


def _disable_early_rejection(cascade: Cascade) -> Cascade:
    """Return a cascade that evaluates every tree on every window, and then rejects the window."""
    thresholds = np.full(len(cascade.rejection_thresholds), NO_REJECTION_THRESHOLD, np.int16)
    thresholds[-1] = _UNREACHABLE_CASCADE_SCORE
    return replace(cascade, rejection_thresholds=thresholds)


def run_benchmark() -> None:
    pipeline = load_model("frames/motorway").pipeline
    assert pipeline.prefilter is not None
    assert pipeline.rescorer is not None
    image = read_images(read_detection_dataset("motorway"))[0]
    features = pipeline.proposal_generator.features
    cascade = _disable_early_rejection(pipeline.proposal_generator.detectors[0].cascade)
    pyramid = build_pyramid(image, _CHANNEL_COUNT)
    pixel_count = pyramid.height * pyramid.width
    feature_maps, levels = compute_image_features(features, pyramid)
    with pin_to_cores(1):
        rows = [
            _measure_throughput(
                "pyramid",
                "pixels",
                pixel_count,
                lambda: build_pyramid(image, _CHANNEL_COUNT, "frame"),
            ),
            _measure_throughput(
                "features", "pixels", pixel_count, lambda: compute_image_features(features, pyramid)
            ),
            _measure_throughput(
                "cascade",
                "tree evaluations",
                count_windows(levels) * len(cascade.leaf_values),
                lambda: cascade.find_positive_windows(feature_maps, levels),
            ),
            _measure_cnn("prefilter", pipeline.prefilter.classifier),
            _measure_cnn("classifier", pipeline.classifier),
            _measure_cnn("rescorer", pipeline.rescorer.classifier),
        ]
    print_table(("kernel", "per nanosecond", "unit"), rows)
