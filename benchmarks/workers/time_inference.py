"""A `TimingWorker` that times single-threaded detection on each image.

Usage: time_inference.py MODEL IMAGE...

MODEL is a model file or the directory of a native export. This script must use only the API that
every release has.
"""

import functools
import json
import runpy
import sys
import time
from pathlib import Path

import numpy as np
from PIL import Image

import fewparts


def main() -> None:
    model_path, *image_paths = map(Path, sys.argv[1:])
    images = [np.array(Image.open(path)) for path in image_paths]
    if model_path.is_dir():
        detect = runpy.run_path(str(model_path / "fewparts_model.py"))["Model"]().detect
    else:
        detect = functools.partial(fewparts.load(model_path).detect, threads=1)
    for _ in sys.stdin:
        image_ms = []
        for image in images:
            start_time = time.perf_counter()
            detect(image)
            image_ms.append(1000 * (time.perf_counter() - start_time))
        print(json.dumps(image_ms), flush=True)


if __name__ == "__main__":
    main()
