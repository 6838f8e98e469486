"""Measure what int8 inference costs in accuracy, against the same weights in float32."""

import copy
from unittest import mock

import numpy as np
from harness.cache import cache_on_disk
from harness.datasets import DETECTION_DATASETS, read_detection_dataset, read_images
from harness.tables import print_table

import fewparts
from fewparts.detections import Detections
from fewparts.evaluation.metrics import compute_detection_metrics
from fewparts.inference.classifiers import extract_roi_samples
from fewparts.inference.classifiers.cnn import QuantizedCNN
from fewparts.inference.classifiers.mlp import BOX_DELTA_SCALE
from fewparts.ops.pyramid import build_pyramid
from fewparts.training.nn.cnn import TrainableCNN
from fewparts.training.nn.micro_batch import MICRO_BATCH_SIZE, MicroBatch, allocate_gradients


def record_float_networks(float_networks):
    """Return a patch under which `float_networks` maps each int8 CNN to its float original."""
    quantize_weights = TrainableCNN.quantize_weights

    def quantize_and_record(network, features):
        quantized = quantize_weights(network, features)
        float_networks[quantized] = copy.deepcopy(network)
        return quantized

    return mock.patch.object(TrainableCNN, "quantize_weights", quantize_and_record)


def use_float_networks(float_networks):
    """Return a patch under which `Pipeline.detect` runs each CNN's float original."""

    def classify_rois(quantized, pyramid, rois, out, _workspace):
        network = float_networks[quantized]
        architecture = network.architecture
        samples = extract_roi_samples(quantized.sampler, pyramid, rois)
        features = np.pad(samples, ((0, 0), (architecture.first_feature_column, 0)))
        micro_batch = MicroBatch(architecture, allocate_gradients(architecture, 1), 0)
        no_mixup = np.zeros(MICRO_BATCH_SIZE, np.float32)
        for start in range(0, len(rois), MICRO_BATCH_SIZE):
            indices = np.arange(start, start + MICRO_BATCH_SIZE).clip(max=len(rois) - 1)
            micro_batch.load_inputs(features, indices, indices, no_mixup)
            out[indices] = micro_batch.run_forward_pass(network.layers)[:, : out.shape[1]]
        out[:, quantized.class_count :] *= BOX_DELTA_SCALE

    return mock.patch.object(QuantizedCNN, "classify_rois", classify_rois)


def score_pipeline(pipeline, dataset):
    """Return the mAP50 and the mAP50:95 at the images' native scale."""
    detections = []
    for image in read_images(dataset):
        raw = pipeline.detect(build_pyramid(image, pipeline.plane_count), 0)
        detections.append(
            Detections(raw.xyxy, raw.confidence, raw.class_id, dataset.classes, image.shape[:2])
        )
    metrics = compute_detection_metrics(dataset.classes, dataset.frames, detections, 0).as_dict()
    return metrics["map50"], metrics["map50_95"]


@cache_on_disk
def measure_quantization(dataset_name):
    """Return both scores in int8, followed by both in float32."""
    float_networks = {}
    with record_float_networks(float_networks):
        pipeline = fewparts.train(read_detection_dataset(dataset_name, "train")).pipeline
    test_dataset = read_detection_dataset(dataset_name)
    int8_scores = score_pipeline(pipeline, test_dataset)
    with use_float_networks(float_networks):
        return *int8_scores, *score_pipeline(pipeline, test_dataset)


def run_benchmark():
    scores = [measure_quantization(name) for name in DETECTION_DATASETS]
    rows = [(name, *values) for name, values in zip(DETECTION_DATASETS, scores, strict=True)]
    rows.append(("mean", *np.mean(scores, axis=0)))
    print_table(("dataset", "int8 mAP50", "mAP50:95", "float32 mAP50", "mAP50:95"), rows)
