"""Run the fewparts command in a subprocess, and measure it."""

import os
import subprocess
import sys
import time
from collections.abc import Mapping
from dataclasses import dataclass

from harness.paths import WORKER_DIRECTORY

# Variables to add to a subprocess's environment.
type Environment = Mapping[str, str]


@dataclass(frozen=True, kw_only=True)
class CommandResult:
    seconds: float  # Wall-clock time, including the interpreter's start-up.
    peak_megabytes: float
    stdout: str


def run_fewparts(*arguments: object, environment: Environment | None = None) -> CommandResult:
    """Run `fewparts *arguments`, and raise RuntimeError if it fails."""
    command = [sys.executable, str(WORKER_DIRECTORY / "peak_memory.py"), *map(str, arguments)]
    start_time = time.perf_counter()
    process = subprocess.run(
        command, capture_output=True, text=True, env={**os.environ, **(environment or {})}
    )
    seconds = time.perf_counter() - start_time
    if process.returncode:
        raise RuntimeError(
            f"fewparts {arguments[0]} exited with status {process.returncode}:\n{process.stderr}"
        )
    peak_megabytes = float(process.stderr.split()[-1])
    return CommandResult(seconds=seconds, peak_megabytes=peak_megabytes, stdout=process.stdout)
