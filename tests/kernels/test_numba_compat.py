"""A contract test for each override of numba's private interface.

If one fails after a numba upgrade, port the override of that name in `kernels/_numba_compat.py`.
`test_packed_struct.py` and `test_workspace.py` cover the typing and lowering helpers.
"""

import json
import os
import re
from pathlib import Path

import llvmlite.binding as llvm
import numpy as np
import pytest
from helpers.cli import run_python
from numba import types
from numba.core.errors import TypingError

import fewparts
from fewparts.kernels._numba_compat import compile_to_llvm_module, get_target_cpu_features
from fewparts.kernels.decorators import jit_internal, jit_kernel

KERNEL_MODULE = """
from callee_module import get_offset
from fewparts.kernels.decorators import jit_kernel

@jit_kernel
def add_offset(value):
    return value + get_offset()
"""
CALLEE_MODULE = """
from fewparts.kernels.decorators import jit_internal

@jit_internal
def get_offset():
    return {offset}
"""
RUN_KERNEL = """
import json, logging, sys
sys.dont_write_bytecode = True
log_messages = []
logging.getLogger("fewparts").addFilter(lambda record: log_messages.append(record.getMessage()))
logging.getLogger("fewparts").setLevel(logging.INFO)
from kernel_module import add_offset
result = add_offset(1)
(overload,) = add_offset.overloads.values()
print(json.dumps({
    "result": result,
    "is_cache_hit": bool(add_offset.stats.cache_hits),
    "imported_compiler": "numba.np.linalg" in sys.modules,
    "llvm_ir": overload.library.get_llvm_str(),
    "log": " ".join(log_messages),
}))
"""
MAKE_CACHE_DIRECTORIES_READ_ONLY = """
from numba.core import caching
def raise_permission_error(self): raise PermissionError
caching._CacheLocator.ensure_cache_path = raise_permission_error
"""
SIMULATE_FULL_DISK = """
from numba.core import caching
def raise_disk_full(self, path): raise OSError(28, "No space left on device")
caching.IndexDataCacheFile._open_for_write = raise_disk_full
"""
PRINT_HELPER_LIBRARY_IR = """
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from fewparts.kernels._numba_compat import disable_host_optimization
disable_host_optimization()
library = cpu_target.target_context.codegen().create_library("helper")
module = library.create_ir_module("helper")
from llvmlite import ir
function = ir.Function(module, ir.FunctionType(ir.VoidType(), []), "helper")
builder = ir.IRBuilder(function.append_basic_block())
builder.alloca(ir.IntType(8))
builder.ret_void()
library.add_ir_module(module)
with global_compiler_lock:
    library.finalize()
print(library.get_llvm_str())
"""


@pytest.fixture
def run_kernel(tmp_path):
    """A function that runs one kernel in a new process, with its cache in `tmp_path`."""
    (tmp_path / "kernel_module.py").write_text(KERNEL_MODULE)
    (tmp_path / "callee_module.py").write_text(CALLEE_MODULE.format(offset=10))
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    return lambda setup="": json.loads(
        run_python(setup + RUN_KERNEL, cwd=tmp_path, env=environment)
    )


def test_kernel_cache_loads_without_compiler_imports_or_bitcode(run_kernel):
    compiled = run_kernel()
    assert not compiled["is_cache_hit"]
    assert compiled["imported_compiler"]
    assert "PyLong" in compiled["llvm_ir"]
    assert "This happens once" in compiled["log"]

    cached = run_kernel()
    assert cached["result"] == 11
    assert cached["is_cache_hit"]
    assert not cached["imported_compiler"]
    assert "PyLong" not in cached["llvm_ir"]
    assert not cached["log"]


def test_kernel_cache_key_covers_callee_in_other_file(run_kernel, tmp_path):
    assert run_kernel()["result"] == 11
    (tmp_path / "callee_module.py").write_text(CALLEE_MODULE.format(offset=20))
    assert run_kernel()["result"] == 21


def test_checksummed_cache_files_treat_damage_as_miss(run_kernel, tmp_path):
    run_kernel()
    (index_file,) = tmp_path.rglob("*.nbi")
    index_file.write_bytes(b"")
    assert not run_kernel()["is_cache_hit"]

    (data_file,) = tmp_path.rglob("*.nbc")
    content = data_file.read_bytes()
    data_file.write_bytes(content[:2000] + bytes(500) + content[2500:])
    recompiled = run_kernel()
    assert recompiled["result"] == 11
    assert not recompiled["is_cache_hit"]
    assert run_kernel()["is_cache_hit"]


def test_kernel_cache_ignores_full_disk(run_kernel):
    assert run_kernel(SIMULATE_FULL_DISK)["result"] == 11


def test_disabled_cache_runs_kernel_and_names_remedy(run_kernel):
    outcome = run_kernel(MAKE_CACHE_DIRECTORIES_READ_ONLY)
    assert outcome["result"] == 11
    assert "NUMBA_CACHE_DIR" in outcome["log"]


def test_jit_options_forbid_allocation():
    @jit_kernel
    def allocate_zeros(length):
        return np.zeros(length).sum()

    with pytest.raises(TypingError, match="zeros"):
        allocate_zeros(3)


def test_array_returning_type_inference_allows_views():
    @jit_internal
    def drop_first(values):
        return values[1:]

    @jit_internal
    def get_second(values):
        return drop_first(values)[0]

    get_second.compile((types.int64[::1],))
    assert drop_first.nopython_signatures[0].return_type == types.int64[::1]


def test_internal_dispatcher_compiles_once_for_constant_arguments():
    @jit_internal
    def square(value):
        return value * value

    @jit_internal
    def sum_squares():
        return square(2) + square(3)

    sum_squares.compile(())
    assert square.signatures == [(types.int64,)]


def test_compile_to_llvm_module_exports_only_named_symbols_unoptimized():
    @jit_kernel
    def square(value):
        return value * value

    @jit_internal
    def add_square(value):
        return value + square(value)

    module = compile_to_llvm_module({"entry": (add_square, (types.int64,))})
    definitions = [function for function in module.functions if not function.is_declaration]
    exported = [f.name for f in definitions if f.linkage != llvm.Linkage.internal]
    assert exported == ["entry"]
    assert any("square" in function.name for function in definitions)  # The kernel's own IR.
    assert "alloca" in str(module.get_function("entry"))  # Any optimization would remove it.


def test_disable_host_optimization_keeps_numba_helpers_unoptimized():
    assert "alloca" in run_python(PRINT_HELPER_LIBRARY_IR)


@pytest.mark.skipif("NUMBA_CPU_FEATURES" in os.environ, reason="the features are overridden")
def test_get_target_cpu_features_matches_host():
    assert get_target_cpu_features() == set(llvm.get_host_cpu_features().flatten().split(","))


def list_modules_importing(pattern):
    root = Path(fewparts.__file__).parent
    statement = re.compile(rf"^\s*(lazy )?(from|import) {pattern}", re.MULTILINE)
    paths = (path for path in root.rglob("*.py") if statement.search(path.read_text()))
    return {path.relative_to(root).as_posix() for path in paths}


def test_numba_core_is_imported_only_by_compat_module():
    importers = list_modules_importing(r"numba(\.| import )core")
    assert importers == {"kernels/_numba_compat.py"}


def test_llvmlite_is_imported_only_by_kernels_and_codegen():
    importers = list_modules_importing("llvmlite")
    assert {name for name in importers if not name.startswith("kernels/")} == {
        "exporter/codegen.py"
    }
