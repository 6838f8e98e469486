"""Hashes of this installation's source code, for the keys of on-disk caches."""

import functools
import hashlib
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

_PACKAGE_DIRECTORY = Path(__file__).parents[1]

# The code and constants of these subpackages can be compiled into any kernel: directly, or as the
# methods of a `PackedStruct` argument, which the kernel's module does not need to import.
SHARED_KERNEL_PACKAGES = ("kernels", "ops", "inference")


@functools.cache
def _hash_file(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


@functools.cache
def hash_package_source(*subpackages: str) -> str:
    """Return one SHA-256 of all Python files in `subpackages`, or in all of fewparts if none.

    Each file is read once per process.

    Raises:
        FileNotFoundError: A subpackage does not exist. Ignoring it would give a cache key that
            never changes.
    """
    directories = [_PACKAGE_DIRECTORY / name for name in subpackages] or [_PACKAGE_DIRECTORY]
    for directory in directories:
        if not (directory / "__init__.py").is_file():
            raise FileNotFoundError(f"cannot hash {directory}: it is not a Python package")
    paths = sorted(path for directory in directories for path in directory.rglob("*.py"))
    return hashlib.sha256("".join(map(_hash_file, paths)).encode()).hexdigest()


def hash_kernel_source(function: Callable[..., Any]) -> tuple[str, ...]:
    """Return hashes that cover all source code that can be compiled into the kernel `function`.

    They cover `SHARED_KERNEL_PACKAGES`, the subpackage that defines `function`, and the subpackages
    of the compiled functions that its module imports, transitively. A module that belongs to no
    subpackage of fewparts is hashed alone.
    """
    subpackages = set(SHARED_KERNEL_PACKAGES)
    file_hashes = []
    for path in _find_callee_files(function):
        if path.parent != _PACKAGE_DIRECTORY and path.is_relative_to(_PACKAGE_DIRECTORY):
            subpackages.add(path.relative_to(_PACKAGE_DIRECTORY).parts[0])
        else:
            file_hashes.append(_hash_file(path))
    return *map(hash_package_source, sorted(subpackages)), *sorted(file_hashes)


def _find_callee_files(function: Callable[..., Any]) -> set[Path]:
    """Return the file of `function` and those of the compiled functions that it can reach."""
    functions_by_module = {function.__module__: function}
    pending = [function]
    while pending:
        for value in list(pending.pop().__globals__.values()):
            callee = getattr(value, "py_func", None) if callable(value) else None
            if callee and callee.__module__ not in functions_by_module:
                functions_by_module[callee.__module__] = callee
                pending.append(callee)
    return {Path(inspect.getfile(callee)) for callee in functions_by_module.values()}
