"""External programs that some tests need."""

import os
import shutil

import pytest


def require_program(name):
    """Return the path of program `name`. If it is missing, fail in CI and skip elsewhere."""
    if path := shutil.which(name):
        return path
    if os.environ.get("CI"):
        pytest.fail(f"{name} is not on the PATH; .ci/run must install it")
    pytest.skip(f"{name} is not on the PATH")
