"""The classifiers' kernels give the same bits when compiled for other x86 processors.

The export tests run whole detectors on every instruction set except AVX-512 without VNNI.
"""

import importlib
import os
import platform
from typing import NamedTuple

import llvmlite.binding as llvm
import pytest
from helpers.cli import run_python

from fewparts.kernels.instruction_sets import select_instruction_set


class Processor(NamedTuple):
    cpu_name: str
    features: str
    required_host_feature: str


AVX2_FEATURES = "+sse2,+sse3,+ssse3,+sse4.1,+sse4.2,+avx,+avx2"
AVX512_FEATURES = f"{AVX2_FEATURES},+avx512f,+avx512bw,+avx512dq,+avx512vl"
PROCESSORS = {
    "AVX-512": Processor("skylake-avx512", AVX512_FEATURES, "avx512bw"),
    "portable": Processor("x86-64", "+sse2", "sse2"),
}
HASH_MODEL_OUTPUTS = """
import hashlib, sys, fewparts
from fewparts.demo import street
from fewparts.kernels.instruction_sets import INSTRUCTION_SET
image = street.generate_labeled_images(1, 5)[0][0]
checksum = hashlib.sha256()
for path in sys.argv[1:]:
    checksum.update(fewparts.load(path).scores([image[200:, :99]]).tobytes())
print(INSTRUCTION_SET, checksum.hexdigest(), sep="|")
"""


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it compiles for x86 processors")
@pytest.mark.parametrize("instruction_set", PROCESSORS)
def test_instruction_set_matches_host_bit_for_bit(
    instruction_set, classifier, tree_model, tmp_path
):
    processor = PROCESSORS[instruction_set]
    if not llvm.get_host_cpu_features()[processor.required_host_feature]:
        pytest.skip(f"this processor cannot run {instruction_set}")
    model_paths = tmp_path / "classifier", tmp_path / "tree"
    classifier.save(model_paths[0])
    tree_model.save(model_paths[1])
    environment = os.environ | {
        "NUMBA_CPU_NAME": processor.cpu_name,
        "NUMBA_CPU_FEATURES": processor.features,
        "NUMBA_CACHE_DIR": str(tmp_path),
    }
    _, expected_hash = run_python(HASH_MODEL_OUTPUTS, *model_paths).split("|")
    name, actual_hash = run_python(HASH_MODEL_OUTPUTS, *model_paths, env=environment).split("|")
    assert name == instruction_set
    assert actual_hash == expected_hash


def test_select_instruction_set_raises_after_kernels_are_imported():
    importlib.import_module("fewparts.kernels.int8_gemm")
    with pytest.raises(RuntimeError, match="before int8_gemm is imported"):
        select_instruction_set("portable")
