import shutil
from pathlib import Path

import pytest
from helpers.cli import run_python

import fewparts
from fewparts.kernels.source_hash import hash_package_source

# Prints the hash of a kernel in `ops`, after each edit to a copy of the package.
HASH_AFTER_EDITS = """
import pathlib, sys
sys.path.insert(0, sys.argv[1])
from fewparts.kernels import source_hash
from fewparts.ops.sampling import SamplingPattern
for name in sys.argv[2:]:
    with pathlib.Path(sys.argv[1], "fewparts", name).open("a") as file:
        file.write("# An edit.\\n")
    source_hash.hash_package_source.cache_clear()
    source_hash._hash_file.cache_clear()
    print(source_hash.hash_kernel_source(SamplingPattern.sample_rois.py_func))
"""


@pytest.fixture
def hash_after_edits(tmp_path):
    ignored = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(fewparts.__file__).parent, tmp_path / "fewparts", ignore=ignored)
    return lambda *file_names: run_python(HASH_AFTER_EDITS, tmp_path, *file_names).splitlines()


def test_hash_package_source_raises_for_missing_package():
    with pytest.raises(FileNotFoundError, match="no_such_package"):
        hash_package_source("kernels", "no_such_package")


def test_hash_kernel_source_changes_only_with_compilable_packages(hash_after_edits):
    original, after_cli_edit, *after_kernel_edits = hash_after_edits(
        "cli/main.py", "cli/main.py", "kernels/math.py", "ops/columns.py", "inference/pipeline.py"
    )
    assert after_cli_edit == original
    assert len({original, *after_kernel_edits}) == 4
