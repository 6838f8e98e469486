"""Time YOLO26n and MobileNetV3-small, and classify crops with the latter's features.

Exported ONNX files are cached in the working directory. The frameworks that export them are
imported only when a file is missing.
"""

import math
import timeit
from pathlib import Path

import numpy as np
import onnxruntime
import openvino
from PIL import Image

_YOLO_LONG_SIDE = 640
_YOLO_STRIDE = 32
_YOLO_RUN_COUNT = 15
_MOBILENET_NAME = "hf-hub:timm/mobilenetv3_small_100.lamb_in1k"
_MOBILENET_INPUT_SIZE = 128
_MOBILENET_INPUT_SHAPE = (1, 3, _MOBILENET_INPUT_SIZE, _MOBILENET_INPUT_SIZE)
_MOBILENET_RUN_COUNT = 500
_IMAGENET_MEAN = (0.485, 0.456, 0.406)
_IMAGENET_STD = (0.229, 0.224, 0.225)


def create_session(model, thread_count=1):
    """Return an ONNX Runtime CPU session for a model's path or its serialized bytes."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count
    options.inter_op_num_threads = 1
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def _create_openvino_request(model_path, batch, thread_count, precision_config):
    config = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": thread_count}
    compiled_model = openvino.Core().compile_model(model_path, "CPU", config | precision_config)
    request = compiled_model.create_infer_request()
    request.set_input_tensor(openvino.Tensor(batch))
    return request


def _measure_runtimes_ms(model_path, input_shape, thread_count, run_count):
    """Return the minimum milliseconds of a forward pass, by runtime.

    OpenVINO gets the faster of float32 and its own choice of precision.
    """

    def measure_min_ms(function):
        return 1000 * min(timeit.repeat(function, number=1, repeat=run_count))

    batch = np.random.default_rng(0).random(input_shape, np.float32)
    session = create_session(str(model_path), thread_count)
    inputs = {session.get_inputs()[0].name: batch}
    requests = [
        _create_openvino_request(model_path, batch, thread_count, config)
        for config in ({"INFERENCE_PRECISION_HINT": "f32"}, {"EXECUTION_MODE_HINT": "PERFORMANCE"})
    ]
    return {
        "onnx_runtime": measure_min_ms(lambda: session.run(None, inputs)),
        "openvino": min(measure_min_ms(request.infer) for request in requests),
    }


def measure_yolo_ms(image_shape, thread_count=1):
    """Time the network alone, on the letterboxed input that Ultralytics uses for `image_shape`."""
    scaled_shape = [round(size * _YOLO_LONG_SIDE / max(image_shape)) for size in image_shape]
    height, width = (math.ceil(size / _YOLO_STRIDE) * _YOLO_STRIDE for size in scaled_shape)
    model_path = Path(f"yolo26n-{height}x{width}.onnx")
    if not model_path.exists():
        from ultralytics import YOLO

        network = YOLO("yolo26n.yaml")
        Path(network.export(format="onnx", imgsz=[height, width], simplify=True)).rename(model_path)
    return _measure_runtimes_ms(model_path, (1, 3, height, width), thread_count, _YOLO_RUN_COUNT)


def _export_mobilenet():
    """Return the path of an ONNX model that outputs MobileNetV3-small's pooled features."""
    model_path = Path(f"mobilenet-{_MOBILENET_INPUT_SIZE}.onnx")
    if not model_path.exists():
        import timm
        import torch

        network = timm.create_model(_MOBILENET_NAME, pretrained=True, num_classes=0).eval()
        example_inputs = (torch.zeros(_MOBILENET_INPUT_SHAPE),)
        torch.onnx.export(network, example_inputs, model_path, external_data=False)
    return model_path


def measure_mobilenet_ms():
    """Time the network alone, on one thread with a batch size of 1."""
    return _measure_runtimes_ms(
        _export_mobilenet(), _MOBILENET_INPUT_SHAPE, thread_count=1, run_count=_MOBILENET_RUN_COUNT
    )


def _extract_features(session, image_path):
    size = (_MOBILENET_INPUT_SIZE, _MOBILENET_INPUT_SIZE)
    image = Image.open(image_path).convert("RGB").resize(size, Image.Resampling.BICUBIC)
    pixels = (np.asarray(image) / 255 - _IMAGENET_MEAN) / _IMAGENET_STD
    batch = pixels.transpose(2, 0, 1)[None].astype(np.float32)
    return session.run(None, {session.get_inputs()[0].name: batch})[0][0]


def classify_with_mobilenet(train_paths, train_class_ids, test_paths):
    """Return the test images' class IDs, from logistic regression on the pretrained features.

    The regularization parameter C is chosen by cross-validation.
    """
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import GridSearchCV
    from sklearn.preprocessing import StandardScaler

    session = create_session(str(_export_mobilenet()))
    scaler = StandardScaler()
    train_features = scaler.fit_transform(
        [_extract_features(session, path) for path in train_paths]
    )
    test_features = scaler.transform([_extract_features(session, path) for path in test_paths])
    regression = LogisticRegression(class_weight="balanced", max_iter=500)
    search = GridSearchCV(regression, {"C": [0.003, 0.03, 0.3, 3]}, scoring="balanced_accuracy")
    return search.fit(train_features, train_class_ids).predict(test_features).tolist()
