"""Every use of numba's private interface.

No other module imports `numba.core` or touches an underscored member of a numba object, so a port
to a new numba release changes only this file. `tests/kernels/test_numba_compat.py` has a contract
test for each override. The timings in comments were measured with numba 0.68 on an AMD EPYC.
"""

import contextlib
import functools
import logging
import pickle
import zlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir
from numba import types
from numba.core.caching import FunctionCache, IndexDataCacheFile, NullCache
from numba.core.cgutils import (
    alloca_once,
    for_range,
    get_or_insert_function,
    if_unlikely,
    intp_t,
    unpack_tuple,
    voidptr_t,
)
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.compiler_lock import global_compiler_lock
from numba.core.compiler_machinery import register_pass
from numba.core.cpu import CPUContext
from numba.core.registry import CPUDispatcher, cpu_target
from numba.core.typed_passes import NopythonTypeInference
from numba.core.typing.templates import (
    AbstractTemplate,
    AttributeTemplate,
    Signature,
    infer_getattr,
)
from numba.extending import lower_builtin

from fewparts.kernels.source_hash import hash_kernel_source

__all__ = [
    "CPUContext",
    "InternalDispatcher",
    "KernelDispatcher",
    "Signature",
    "alloca_once",
    "compile_to_llvm_module",
    "disable_host_optimization",
    "emit_array",
    "emit_raise",
    "for_range",
    "get_or_insert_function",
    "get_target_cpu_features",
    "if_unlikely",
    "intp_t",
    "make_callable_from_kernels",
    "register_attribute_resolver",
    "resolve_method_type",
    "unpack_tuple",
    "voidptr_t",
]

logger = logging.getLogger("fewparts")

_JIT_OPTIONS: dict[str, Any] = {
    "nopython": True,
    "nogil": True,
    # Kernels allocate nothing, so they need no reference counts, and exports need no numba runtime.
    "_nrt": False,
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    # There is no fastmath: strict IEEE arithmetic gives the same bits on every instruction set.
}
_CHECKSUM_BYTES = 4


# The on-disk cache


class _ChecksummedCacheFiles(IndexDataCacheFile):
    """The cache's files. One that is damaged, for example by a power failure, is a cache miss."""

    def _load_index(self) -> dict[Any, str]:
        try:
            return dict(super()._load_index())
        except Exception:  # noqa: BLE001  # Unpickling damaged data can raise any exception.
            return {}

    def _save_data(self, name: str, data: Any) -> None:
        payload = self._dump(data)
        with self._open_for_write(self._data_path(name)) as file:
            file.write(_compute_checksum(payload) + payload)

    def _load_data(self, name: str) -> Any:
        # Without the checksum, damaged machine code would unpickle and then crash the process.
        content = Path(self._data_path(name)).read_bytes()
        payload = content[_CHECKSUM_BYTES:]
        if payload and content[:_CHECKSUM_BYTES] == _compute_checksum(payload):
            return pickle.loads(payload)
        return None


def _compute_checksum(payload: bytes) -> bytes:
    return zlib.crc32(payload).to_bytes(_CHECKSUM_BYTES)


@functools.cache
def _log_compilation_once(hint: str) -> None:
    logger.info("Compiling kernels for this processor. %s", hint)


class _KernelCache(FunctionCache):
    """numba's cache, with a key that also covers callees and constants in other files."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = _ChecksummedCacheFiles(
            self.cache_path, self._impl.filename_base, self._impl.locator.get_source_stamp()
        )

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        return *super()._index_key(signature, codegen), hash_kernel_source(self._py_func)

    def load_overload(self, signature: Any, context: CPUContext) -> Any:
        # Omit numba's `context.refresh()`, which imports modules that only compilation needs.
        # This cuts the CPU time to start up and detect one image from 0.83 s to 0.52 s.
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)

    def save_overload(self, signature: Any, result: Any) -> None:
        _log_compilation_once("This happens once for each kernel.")
        # numba stores the kernel's LLVM bitcode beside its machine code, and parses it on every
        # load. Only the function names are needed, so store empty functions instead.
        # This cuts the CPU time to load a detector's kernels from 44 ms to 14 ms.
        names = result.fndesc.llvm_func_name, result.fndesc.llvm_cpython_wrapper_name
        stubs = "".join(f'define void @"{name}"() {{ ret void }}' for name in names)
        result.library._shared_module = llvm.parse_assembly(stubs)
        with contextlib.suppress(OSError):  # On a full disk, continue without caching.
            super().save_overload(signature, result)


class _DisabledCache(NullCache):
    """Replaces `_KernelCache` when no cache directory is writable."""

    def save_overload(self, signature: Any, result: Any) -> None:
        _log_compilation_once("Set NUMBA_CACHE_DIR to a writable directory to do this only once.")


# Compilation


class _UnoptimizedLibrary(JITCodeLibrary):
    """Keeps a function as unoptimized LLVM IR until a kernel links it in.

    Export needs IR that has not been optimized for the host. It also saves compile time, since
    numba would optimize and emit each function again for every level of its callers.
    Without those optimization passes, compiling a detector takes 22 s of CPU time, not 39 s.
    """

    codegen = SimpleNamespace(set_env=lambda *_: None)

    def _optimize_functions(self, module: llvm.ModuleRef) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        return 0


@register_pass(mutates_CFG=True, analysis_only=False)
class _ArrayReturningTypeInference(NopythonTypeInference):
    """Type inference that lets a function return an array.

    numba forbids that without reference counts. It is safe here, because every array is a view of
    the caller's memory.
    """

    _name = "fewparts_type_inference"

    def run_pass(self, state: Any) -> bool:
        original_context = state.targetctx
        state.targetctx = original_context.subtarget(enable_nrt=True)
        try:
            return super().run_pass(state)
        finally:
            state.targetctx = original_context


class _InternalCompiler(Compiler):
    def define_pipelines(self) -> list[Any]:
        state = self.state
        (pass_manager,) = super().define_pipelines()
        state.library = _UnoptimizedLibrary(state.targetctx.codegen(), state.func_id.func_name)
        pass_manager.passes = [
            (_ArrayReturningTypeInference if step is NopythonTypeInference else step, description)
            for step, description in pass_manager.passes
        ]
        return [pass_manager]


class InternalDispatcher(CPUDispatcher):
    """A compiled function that only other compiled functions can call."""

    def __init__(self, function: Callable[..., Any], *, force_inline: bool = False) -> None:
        options = _JIT_OPTIONS | {"no_cpython_wrapper": True, "forceinline": force_inline}
        super().__init__(function, {}, options, _InternalCompiler)

    def get_call_template(self, argument_types: Sequence[types.Type], keyword_types: Any) -> Any:
        """Type a call without literals, so that constant arguments share one compilation."""
        return super().get_call_template([*map(types.unliteral, argument_types)], keyword_types)


class KernelDispatcher(CPUDispatcher):
    """A compiled function that Python can call, and whose machine code is cached on disk."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function, {}, dict(_JIT_OPTIONS))
        try:
            self._cache = _KernelCache(function)
        except RuntimeError:  # numba found no writable cache directory.
            self._cache = _DisabledCache()

    @functools.cached_property
    def _internal_dispatcher(self) -> InternalDispatcher:
        return InternalDispatcher(self.py_func)

    @property
    def _numba_type_(self) -> types.Type:
        # Compiled callers need the function's IR, which the cache does not store.
        return self._internal_dispatcher._numba_type_


def make_callable_from_kernels(function: Callable[..., Any]) -> None:
    """Attach a compiled version to the Python `function`, which compiled callers then use."""
    dispatcher = InternalDispatcher(function)
    vars(function).update(
        py_func=function,
        dispatcher=dispatcher,  # The type below holds only a weak reference to it.
        _numba_type_=dispatcher._numba_type_,
    )


def get_target_cpu_features() -> set[str]:
    """Return the LLVM features that numba compiles for, such as `"+avx2"`."""
    _triple, _cpu_name, features = cpu_target.target_context.codegen().magic_tuple()
    return set(features.split(","))


# Ahead-of-time compilation


def disable_host_optimization() -> None:
    """Keep numba's own helper functions as unoptimized IR for the rest of this process.

    Optimizing them would fix the host's pointer size in their IR. Afterward, Python cannot call
    any newly compiled kernel.
    """
    cpu_target.target_context.codegen()._library_class = _UnoptimizedLibrary


@global_compiler_lock
def compile_to_llvm_module(
    functions: Mapping[str, tuple[InternalDispatcher, tuple[types.Type, ...]]],
) -> llvm.ModuleRef:
    """Return an unoptimized LLVM module with `functions` and everything that they call.

    Args:
        functions: The function and its argument types, for each symbol to export. All other
            symbols get internal linkage.
    """
    module = llvm.parse_assembly("")
    exported_names = {}
    for symbol, (dispatcher, argument_types) in functions.items():
        dispatcher.compile(argument_types)
        result = dispatcher.overloads[argument_types]
        result.library._ensure_finalized()  # This links in the callees.
        module.link_in(result.library._final_module, preserve=True)
        exported_names[result.fndesc.llvm_func_name] = symbol
    for value in (*module.functions, *module.global_variables):
        if value.name in exported_names:
            value.name = exported_names[value.name]
        elif not value.is_declaration:
            value.linkage = "internal"
    return module


# Typing and lowering of extension types


def register_attribute_resolver(
    type_class: type[types.Type], resolve: Callable[[Any, str], types.Type | None]
) -> None:
    """Type `value.name` with `resolve(value_type, name)`, for every instance of `type_class`."""

    @infer_getattr
    class Attributes(AttributeTemplate):
        key = type_class

        def generic_resolve(self, value_type: types.Type, name: str) -> types.Type | None:
            return resolve(value_type, name)


def resolve_method_type(method: object, receiver_type: types.Type) -> types.Type | None:
    """Return the type of `method` bound to a `receiver_type`, or None if it is not compiled."""
    function_type = getattr(method, "_numba_type_", None)
    if function_type is None:
        return None
    return types.BoundFunction(_register_method_template(function_type), receiver_type)


@functools.cache
def _register_method_template(function_type: types.Type) -> type:
    class MethodTemplate(AbstractTemplate):
        key = "method", function_type

        def generic(self, argument_types: Any, keyword_types: Any) -> Signature:
            all_types = self.this, *argument_types
            return function_type.get_call_type(self.context, all_types, keyword_types).as_method()

    @lower_builtin(MethodTemplate.key, types.VarArg(types.Any))
    def emit_call(
        context: CPUContext, builder: ir.IRBuilder, signature: Signature, arguments: Any
    ) -> ir.Value:
        return context.get_function(function_type, signature)(builder, arguments)

    return MethodTemplate


def emit_array(
    context: CPUContext,
    builder: ir.IRBuilder,
    array_type: types.Array,
    pointer: ir.Value,
    shape: Sequence[ir.Value],
) -> ir.Value:
    """Emit a C-contiguous array that views the memory at `pointer`, without owning it."""
    array = context.make_array(array_type)(context, builder)
    itemsize = intp_t(context.get_abi_sizeof(context.get_data_type(array_type.dtype)))
    strides = [itemsize]
    for length in reversed(shape[1:]):
        strides.insert(0, builder.mul(strides[0], length))
    data = builder.bitcast(pointer, array.data.type)
    context.populate_array(
        array, data=data, shape=shape, strides=strides, itemsize=itemsize, meminfo=None
    )
    return array._getvalue()


def emit_raise(context: CPUContext, builder: ir.IRBuilder, error_type: type[Exception]) -> None:
    """Emit `raise error_type()`."""
    context.call_conv.return_user_exc(builder, error_type, ())
