"""Compile a model's inference code to object files, which are cached between exports.

The code depends on the model's architecture, which is the type of its entry point, and not on its
weights.
"""

import contextlib
import functools
import hashlib
import pickle
import subprocess
import sys
from importlib.metadata import version

import numba
import platformdirs

from fewparts.exporter.targets import TARGETS, Variant
from fewparts.kernels.source_hash import SHARED_KERNEL_PACKAGES, hash_package_source
from fewparts.model import Model
from fewparts.utils.key_value_cache import KeyValueCache
from fewparts.utils.parallel import parallel_map
from fewparts.utils.warning_log import logger

_RETENTION_DAYS = 90  # A longer time saves compilations, and keeps more obsolete code on disk.


def compile_variants(model: Model, target_name: str, thread_count: int | None) -> list[bytes]:
    """Return the object file of each variant of a target, compiling those that are not cached."""
    variants = TARGETS[target_name].variants
    keys = {variant: _compute_cache_key(model, variant) for variant in variants}
    cache = KeyValueCache(platformdirs.user_cache_path, "code", _RETENTION_DAYS)
    with contextlib.closing(cache):
        objects = {variant: code for variant in variants if (code := cache.get(keys[variant]))}
        missing_variants = [variant for variant in variants if variant not in objects]
        if missing_variants:
            logger.info("Compiling for %s. This happens once per model architecture.", target_name)
        compile_variant = functools.partial(_run_codegen_process, model, target_name)
        results = parallel_map(compile_variant, missing_variants, thread_count)
        for variant, code in zip(missing_variants, results, strict=True):
            objects[variant] = code
            cache.put(keys[variant], code)
    return [objects[variant] for variant in variants]


def _compute_cache_key(model: Model, variant: Variant) -> bytes:
    dependencies = (
        hash_package_source(*SHARED_KERNEL_PACKAGES, "exporter"),
        version("numba"),
        version("llvmlite"),
        numba.typeof(model.entry_point).name,
        variant,
    )
    return hashlib.sha256(repr(dependencies).encode()).digest()


def _run_codegen_process(model: Model, target_name: str, variant: Variant) -> bytes:
    command = [sys.executable, "-P", "-m", "fewparts.exporter.codegen", target_name, variant.symbol]
    return subprocess.check_output(command, input=pickle.dumps(model))
