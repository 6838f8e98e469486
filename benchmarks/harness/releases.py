"""Check out and run earlier releases of fewparts."""

import io
import subprocess
import tarfile
from pathlib import Path

from harness.cache import make_file_stem
from harness.commands import Environment, run_fewparts
from harness.datasets import get_split_path
from harness.paths import CACHE_DIRECTORY, REPOSITORY_DIRECTORY

# The commit of each release, oldest first. Add a row after each release.
RELEASE_COMMITS = {
    "0.1": "f6d9110",
    "0.2": "23bfa67",
}
FIRST_VERSION = next(iter(RELEASE_COMMITS))
PREVIOUS_VERSION = next(reversed(RELEASE_COMMITS))


def _get_release_directory(version: str) -> Path:
    return CACHE_DIRECTORY / f"release-{version}"


def check_out_release(version: str) -> Environment:
    """Extract a release's source once, and return the environment that makes Python import it."""
    directory = _get_release_directory(version)
    if not (directory / "src").exists():
        archive = subprocess.check_output(
            ["git", "archive", RELEASE_COMMITS[version], "src"], cwd=REPOSITORY_DIRECTORY
        )
        with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
            tar.extractall(directory)
    return {"PYTHONPATH": str(directory / "src")}


def train_release_model(version: str, dataset_id: str) -> Path:
    """Train a release's default model unless it is cached, and return its path."""
    model_path = _get_release_directory(version) / f"{make_file_stem(dataset_id)}.fewparts"
    if not model_path.exists():
        environment = check_out_release(version)
        train_path = get_split_path(dataset_id, "train")
        run_fewparts("train", train_path, "-o", model_path, environment=environment)
    return model_path
