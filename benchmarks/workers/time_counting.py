"""A `TimingWorker` that times `fewparts.count` on a whole video, with one counting line.

Usage: time_counting.py MODEL VIDEO X1,Y1,X2,Y2

This script must use only the API that every release has.
"""

import json
import sys
import time

import fewparts


def main() -> None:
    model_path, video_path, line_text = sys.argv[1:]
    model = fewparts.load(model_path)
    line = [int(coordinate) for coordinate in line_text.split(",")]
    for _ in sys.stdin:
        start_time = time.perf_counter()
        list(fewparts.count(model, video_path, [line]))
        print(json.dumps([1000 * (time.perf_counter() - start_time)]), flush=True)


if __name__ == "__main__":
    main()
