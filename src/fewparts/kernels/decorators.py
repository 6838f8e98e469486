"""Decorators that compile plain Python loops to machine code on their first call."""

from collections.abc import Callable
from typing import Any

from fewparts.kernels._numba_compat import (
    InternalDispatcher,
    KernelDispatcher,
    make_callable_from_kernels,
)


def jit_kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls. Other compiled functions can call it too.

    The kernel releases the GIL, cannot allocate memory and does not check indices. Its machine
    code is cached on disk.
    """
    return KernelDispatcher(function)


def jit_internal(function: Callable[..., Any]) -> Any:
    """Compile a function that only compiled functions call. It may return array views."""
    return InternalDispatcher(function)


def jit_inline(function: Callable[..., Any]) -> Any:
    """Compile like `jit_internal` and always inline, so that vectors stay in registers."""
    return InternalDispatcher(function, force_inline=True)


def jitable[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function for compiled callers, and leave it interpreted for Python callers.

    Use it for code that calls kernels in sequence. A branch under `if argument is not None` may
    use any Python feature, because numba removes the branch when a compiled caller passes None.
    """
    make_callable_from_kernels(function)
    return function
