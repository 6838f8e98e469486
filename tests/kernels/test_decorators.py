import numpy as np
from helpers.cli import run_python

from fewparts.kernels.decorators import jit_kernel, jitable

COUNT_COMPILATIONS_ON_IMPORT = """
import sys, numpy, fewparts, fewparts.cli.main
assert "numba" not in sys.modules
from numba.core import event
with event.install_recorder("numba:compile") as compilations:
    import fewparts.model, fewparts.runners.batch, fewparts.training.api
print(len(compilations.buffer))
"""
LIST_HEAVY_IMPORTS_OF_DETECTION = """
import sys, numpy, fewparts
fewparts.load(sys.argv[1]).detect(numpy.zeros((320, 480, 3), "uint8"))
print({"sklearn", "matplotlib", "av", "jinja2", "fewparts.training"} & set(sys.modules))
"""


@jitable
def double_first(values, trace):
    if trace is not None:
        trace.setdefault("calls", []).append(values)
    return 2 * values[0]


@jit_kernel
def double_first_in_kernel(values):
    return double_first(values, None)


def test_import_compiles_nothing():
    assert run_python(COUNT_COMPILATIONS_ON_IMPORT).strip() == "0"


def test_detection_imports_no_training_code(model_file):
    assert run_python(LIST_HEAVY_IMPORTS_OF_DETECTION, model_file).strip() == "set()"


def test_jitable_runs_as_python_for_python_callers():
    trace = {}
    assert double_first([3], trace) == 6
    assert trace == {"calls": [[3]]}


def test_jitable_compiles_without_python_only_branch():
    assert double_first_in_kernel(np.array([3])) == 6
