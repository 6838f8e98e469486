"""Print one SHA-256 per image of a model's unrounded detections or class scores.

Usage: hash_outputs.py detect|classify MODEL IMAGE...

This script must use only the API that the previous release has.
"""

import hashlib
import sys

import fewparts

_MIN_CONFIDENCE = 0.01  # Far below a model's threshold, so that weak detections are compared too.


def main() -> None:
    task, model_path, *image_paths = sys.argv[1:]
    model = fewparts.load(model_path)
    for image_path in image_paths:
        if task == "detect":
            detections = model.detect(image_path, _MIN_CONFIDENCE)
            arrays = [detections.xyxy, detections.confidence, detections.class_id]
        else:
            arrays = [model.scores([image_path])]
        print(hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest())


if __name__ == "__main__":
    main()
