"""Link object files, `runtime.c` and a model's data into libraries, with ziglang's toolchain."""

import subprocess
import tempfile
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from fewparts.errors import InputError
from fewparts.exporter.targets import FILES_DIRECTORY, Target
from fewparts.model import Model


def find_zig_directory() -> Path:
    """Return the directory of the ziglang package.

    Raises:
        InputError: The package is not installed.
    """
    package = find_spec("ziglang")
    if package is None or package.origin is None:
        raise InputError(
            'export needs a compiler; in the fewparts directory, run: pip install ".[export]"'
        )
    return Path(package.origin).parent


def link_libraries(
    model: Model, target: Target, objects: Sequence[bytes], zig_directory: Path
) -> dict[str, bytes]:
    """Return the content of each library by file name. `objects` has one item per variant."""
    inputs = {f"{index}.o": code for index, code in enumerate(objects)}
    link_commands = _build_link_commands(target, [*inputs, "runtime.o"])
    inputs["model.h"] = _generate_model_header(model).encode()
    inputs["model.bin"] = model.entry_point.packed_bytes.tobytes()
    with tempfile.TemporaryDirectory() as build_directory:
        for name, content in inputs.items():
            Path(build_directory, name).write_bytes(content)
        for command in (_build_compile_command(target, zig_directory), *link_commands.values()):
            subprocess.run([zig_directory / "zig", *command], cwd=build_directory, check=True)
        return {name: Path(build_directory, name).read_bytes() for name in link_commands}


def _generate_model_header(model: Model) -> str:
    """Return `model.h`, which `runtime.c` includes."""
    threshold = model.threshold if model.is_detector else 0
    return (
        f"#define IS_DETECTOR {int(model.is_detector)}\n"
        f"#define NEEDS_SINGLE_CHANNEL {int(model.channel is not None)}\n"
        f"#define THRESHOLD {float(threshold).hex()}\n"
        f"#define CLASS_NAMES {', '.join(map(_to_c_string_literal, model.classes))}\n"
    )


def _to_c_string_literal(text: str) -> str:
    """Escape every byte in octal, so that no class name can be read as C syntax."""
    escapes = (f"\\{byte:03o}" for byte in text.encode(errors="backslashreplace"))
    return '"' + "".join(escapes) + '"'


def _build_compile_command(target: Target, zig_directory: Path) -> list[str]:
    """Return the arguments with which `zig` compiles `runtime.c` to `runtime.o`."""
    command = ["clang", "-target", target.triple, "-std=c23", "-O2", "-ffreestanding", "-nostdinc"]
    command += ["-isystem", str(zig_directory / "lib/include"), "-I.", "--embed-dir=."]
    command += ["-c", str(FILES_DIRECTORY / "runtime.c")]
    command.append("-fvisibility=default" if target.is_wasm else "-fPIC")
    return command


def _build_link_commands(target: Target, object_names: list[str]) -> dict[str, list[str]]:
    """Return the arguments with which `zig` links each library, by the library's file name."""
    if target.is_wasm:
        options = ["--no-entry", "--export-dynamic", "--export=__heap_base", "-s"]
        return {"fewparts.wasm": ["wasm-ld", *options, *object_names, "-o", "fewparts.wasm"]}
    options = ["-shared", "-Bsymbolic", "-z", "noexecstack", "-soname", "libfewparts.so", "-s"]
    return {
        "libfewparts.a": ["ar", "--format=gnu", "rcsD", "libfewparts.a", *object_names],
        "libfewparts.so": ["ld.lld", *options, *object_names, "-o", "libfewparts.so"],
    }
