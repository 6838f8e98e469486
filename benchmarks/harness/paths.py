"""The directories that the benchmarks read and write."""

import hashlib
import os
from pathlib import Path

import fewparts

BENCHMARK_DIRECTORY = Path(__file__).resolve().parents[1]
REPOSITORY_DIRECTORY = BENCHMARK_DIRECTORY.parent
WORKER_DIRECTORY = BENCHMARK_DIRECTORY / "workers"
DATA_DIRECTORY = Path(
    os.environ.get("FEWPARTS_DATA", REPOSITORY_DIRECTORY.parent / "shared/data")
).resolve()


def _hash_source_code() -> str:
    paths = [
        *Path(fewparts.__file__).parent.rglob("*.py"),
        *BENCHMARK_DIRECTORY.glob("*.py"),
        *BENCHMARK_DIRECTORY.glob("harness/*.py"),
        *WORKER_DIRECTORY.glob("*.py"),
    ]
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(paths))).hexdigest()[:12]


# For files that do not depend on the working tree: earlier releases and the baselines.
CACHE_DIRECTORY = BENCHMARK_DIRECTORY / ".work"
# For the working tree's models and results. Any change to the code selects a new directory.
RESULT_DIRECTORY = CACHE_DIRECTORY / _hash_source_code()
