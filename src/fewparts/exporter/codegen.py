"""Cross-compile the inference code for one variant of a target, on any host.

    python -m fewparts.exporter.codegen TARGET SYMBOL < pickled model > object file

This runs as a separate process, because kernels fix their instruction set when they are imported.
"""

import pickle
import sys

import llvmlite.binding as llvm
import numba

from fewparts.exporter.targets import TARGETS, Target, Variant
from fewparts.kernels._numba_compat import compile_to_llvm_module, disable_host_optimization
from fewparts.kernels.instruction_sets import select_instruction_set
lazy from fewparts.exporter.c_abi import EXPORTED_FUNCTIONS


def _build_llvm_module(entry_point: object, variant: Variant) -> llvm.ModuleRef:
    """Return a module that exports each function of `c_abi` as `fewparts_SYMBOL_NAME`."""
    entry_point_type = numba.typeof(entry_point)
    functions = {}
    for function, argument_types in EXPORTED_FUNCTIONS.items():
        symbol = f"fewparts_{variant.symbol}_{function.__name__}"
        functions[symbol] = function, (entry_point_type, *argument_types)
    return compile_to_llvm_module(functions)


def _emit_object_file(module: llvm.ModuleRef, target: Target, variant: Variant) -> bytes:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    target_machine = llvm.Target.from_triple(target.triple).create_target_machine(
        variant.cpu,
        variant.features,
        opt=3,
        reloc="static" if target.is_wasm else "pic",
        codemodel="small",
    )
    module.triple = target.triple
    module.data_layout = str(target_machine.target_data)
    tuning_options = llvm.create_pipeline_tuning_options(speed_level=3)
    pass_builder = llvm.create_pass_builder(target_machine, tuning_options)
    pass_builder.getModulePassManager().run(module, pass_builder)
    return target_machine.emit_object(module)


def main(target_name: str, symbol: str) -> None:
    """Read a pickled model from standard input, and write its object file to standard output."""
    target = TARGETS[target_name]
    (variant,) = (candidate for candidate in target.variants if candidate.symbol == symbol)
    select_instruction_set(variant.instruction_set)
    disable_host_optimization()
    model = pickle.load(sys.stdin.buffer)
    module = _build_llvm_module(model.entry_point, variant)
    sys.stdout.buffer.write(_emit_object_file(module, target, variant))


if __name__ == "__main__":
    main(*sys.argv[1:])
