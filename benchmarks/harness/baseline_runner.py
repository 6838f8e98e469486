"""Call the functions of benchmarks/baselines in their own virtual environment."""

import functools
import json
import os
import subprocess
from pathlib import Path
from typing import Any

from harness.paths import BENCHMARK_DIRECTORY, CACHE_DIRECTORY

_BASELINE_DIRECTORY = BENCHMARK_DIRECTORY / "baselines"
_OFFLINE_ENVIRONMENT = {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false"}


@functools.cache
def _prepare_interpreter() -> str | Path:
    """Return FEWPARTS_BASELINE_PYTHON, or else install the baselines and return their Python."""
    if configured_python := os.environ.get("FEWPARTS_BASELINE_PYTHON"):
        return configured_python
    venv_directory = CACHE_DIRECTORY / "baselines"
    python_path = venv_directory / "bin/python"
    marker_path = venv_directory / "ready"
    if not marker_path.exists():
        # ONNX Runtime has no build for Python 3.15, so the baselines pin their own version.
        version = (_BASELINE_DIRECTORY / ".python-version").read_text().strip()
        subprocess.run([f"python{version}", "-m", "venv", venv_directory], check=True)
        requirements_path = _BASELINE_DIRECTORY / "requirements.txt"
        subprocess.run([python_path, "-m", "pip", "install", "-qr", requirements_path], check=True)
        marker_path.touch()
    return python_path


def call_baseline(qualified_name: str, **arguments: object) -> Any:
    """Call MODULE.FUNCTION of benchmarks/baselines, with JSON arguments and a JSON result.

    Everything that the function prints is appended to baselines.log in `CACHE_DIRECTORY`.
    """
    with (CACHE_DIRECTORY / "baselines.log").open("a") as log_file:
        output = subprocess.check_output(
            [_prepare_interpreter(), _BASELINE_DIRECTORY / "call.py", qualified_name],
            input=json.dumps(arguments, default=str),
            stderr=log_file,
            text=True,
            cwd=CACHE_DIRECTORY,
            env=os.environ | _OFFLINE_ENVIRONMENT,
        )
    return json.loads(output)
