"""Record a release's models and their outputs, which every later release must reproduce.

    PYTHONPATH=RELEASE/src python tests/models/record.py FORMAT_VERSION

Apart from the demo's image generator, this script uses only the documented interface. It keeps
every model and scene image that already exists.
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

import fewparts

MODEL_DIRECTORY = Path(__file__).parent
SCENE_NAMES = ("scene-1.png", "scene-2.png")
DETECTOR_OPTIONS = {
    "streets-enlarged": {"parts": 16},  # Its objects are large, so inference skips octaves.
    "streets-histogram": {"detector": "histogram", "parts": 16},
    "streets-tree": {"categoriser": "tree", "parts": 20, "transform": "ranging"},
}
CLASSIFIER_OPTIONS = {
    "vehicles": {"parts": 16},
    "vehicles-votes": {"categoriser": "tree", "parts": 20, "strategy": "one-vs-one"},
}


def upscale_image(image, factor):
    return np.repeat(np.repeat(image, factor, axis=0), factor, axis=1)


def compute_outputs(model, model_name):
    """Return named arrays: the crops' logits and confidences, and all boxes at any confidence."""
    first, second = (np.asarray(Image.open(MODEL_DIRECTORY / name)) for name in SCENE_NAMES)
    crops = [first[y : y + 60, x : x + 90] for y in (120, 190, 250) for x in range(0, 390, 65)]
    outputs = {"scores": model.scores(crops), "confidences": model.answers(crops).confidence}
    if model_name.endswith(("crops", *CLASSIFIER_OPTIONS)):
        return outputs
    if "enlarged" in model_name:
        first = upscale_image(first, 4)
        second = upscale_image(second, 4)
    inputs = {
        "plain": (first, "auto"),
        "grey": (second[..., 1], "auto"),
        "larger": (upscale_image(second, 2), "auto"),
        "mosaic": (np.vstack([np.hstack([first, second])] * 2)[:-7], "auto"),
        "trimmed": (second[20:, 30:], "auto"),
        "shrunk": (upscale_image(first, 2), 0.3),
    }
    for input_name, (image, scale) in inputs.items():
        detections = model.detect(image, 0, scale=scale)
        columns = [detections.xyxy, detections.confidence, detections.class_id]
        outputs[input_name] = np.column_stack(columns).astype(np.float32)
        outputs[f"{input_name} scaling"] = np.array(detections.scaling)
    return outputs


def add_clutter(pixels, rng):
    """Draw colored shapes over the image, so that many boxes have a middling confidence."""
    image = Image.fromarray(pixels)
    drawing = ImageDraw.Draw(image)
    for corner in rng.uniform(0, image.size, (60, 2)):
        box = (*corner, *(corner + rng.uniform(4, (50, 25))))
        draw_shape = drawing.ellipse if rng.random() < 0.5 else drawing.rectangle
        draw_shape(box, (*rng.integers(256, size=3),))
    return np.asarray(image)


def train_model(name):
    from fewparts.demo import street

    if name == "demo":  # The model of `fewparts demo`. Most tests use it as their detector.
        return fewparts.train(
            *street.generate_labeled_images(40, 0), classes=list(street.VEHICLE_SIZES)
        )
    images, labels = street.generate_labeled_images(12, 5)
    if name in CLASSIFIER_OPTIONS:
        samples = [
            (image[int(y1) : int(y2), int(x1) : int(x2)], class_name)
            for image, boxes in zip(images, labels, strict=True)
            for x1, y1, x2, y2, class_name in boxes
            if class_name != "ignore"
        ]
        return fewparts.train(*zip(*samples, strict=True), **CLASSIFIER_OPTIONS[name])
    if "enlarged" in name:
        images = [upscale_image(image, 4) for image in images]
        labels = [[(*np.multiply(box[:4], 4), box[4]) for box in boxes] for boxes in labels]
    return fewparts.train(images, labels, **DETECTOR_OPTIONS[name])


def record_release(format_version):
    from fewparts.demo import street

    rng = np.random.default_rng(0)
    for name, image in zip(SCENE_NAMES, street.generate_labeled_images(2, 6)[0], strict=True):
        if not (MODEL_DIRECTORY / name).exists():
            Image.fromarray(add_clutter(image, rng)).save(MODEL_DIRECTORY / name)
    for name in ("demo", *DETECTOR_OPTIONS, *CLASSIFIER_OPTIONS):
        path = MODEL_DIRECTORY / f"format-{format_version}-{name}.fewparts"
        if not path.exists():
            train_model(name).save(path)
    for path in MODEL_DIRECTORY.glob(f"format-{format_version}-*.fewparts"):
        outputs = compute_outputs(fewparts.load(path), path.stem)
        np.savez_compressed(path.with_suffix(".npz"), **outputs)


if __name__ == "__main__":
    record_release(sys.argv[1])
