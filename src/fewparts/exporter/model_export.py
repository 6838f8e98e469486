"""Export a model as a library that runs without Python.

The library contains the same inference code that Python runs, compiled ahead of time.
"""

from pathlib import Path

from fewparts.errors import InputError, check_choice
from fewparts.exporter.targets import FILES_DIRECTORY, TARGETS, Target
from fewparts.io.files import PathLike, write_file
from fewparts.io.outputs import (
    check_output_directory,
    check_outputs,
    get_label_output_type,
    register_output,
)
lazy from fewparts.exporter.linker import find_zig_directory, link_libraries
lazy from fewparts.exporter.object_cache import compile_variants
lazy from fewparts.model import Model


def export(
    model: Model,
    folder: PathLike,
    target: str,
    *,
    threads: int | None = None,
    overwrite: bool = False,
) -> list[Path]:
    """Write a library that runs `model` without Python, with an example program and a README.

    The first export of a model architecture for a target compiles the inference code. Later ones
    reuse that code from the user's cache directory.

    Args:
        model: A detector or classifier. One trained with `categoriser="tree"` cannot be exported.
        folder: The output directory. It is created if it does not exist.
        target: `"x86-64"` or `"arm64"` for a Linux C library, or `"wasm"` for a WebAssembly module.
        threads: The number of instruction sets to compile at once. By default, one per CPU core.
        overwrite: Whether to replace files in `folder` that are not unmodified export outputs.

    Returns:
        The paths of the files that were written.

    Raises:
        InputError: `target` is unknown, the model cannot be exported, the `export` extra is not
            installed, or a file cannot be written or would be overwritten.
    """
    check_choice("the target", target, tuple(TARGETS))
    if not model.classifier.is_compiled:
        raise InputError("a model with --categoriser tree cannot be exported; train without it")
    zig_directory = find_zig_directory()
    output_directory = Path(folder)
    check_output_directory(output_directory)
    contents = _read_support_files(TARGETS[target])
    contents["README.md"] += _describe_model_input(model).encode()
    _check_overwrites(output_directory, contents, overwrite)  # Fail before the slow compilation.
    objects = compile_variants(model, target, threads)
    contents |= link_libraries(model, TARGETS[target], objects, zig_directory)
    _check_overwrites(output_directory, contents, overwrite)
    for name, content in contents.items():
        write_file(output_directory / name, content)
        register_output("export", output_directory / name)
    return [output_directory / name for name in contents]


def _read_support_files(target: Target) -> dict[str, bytes]:
    """Return the content of each exported file that does not depend on the model, by name."""
    architecture = target.architecture.encode()
    contents = {
        name: (FILES_DIRECTORY / name).read_bytes().replace(b"@machine@", architecture)
        for name in target.file_names
    }
    contents["README.md"] = (FILES_DIRECTORY / target.readme_name).read_bytes()
    return contents


def _describe_model_input(model: Model) -> str:
    """Return the README's section on the model's channel and value range, if it has either."""
    paragraphs = []
    if model.channel is not None:
        paragraphs.append(
            f"It was trained on channel {model.channel}. Pass that channel as a gray image; a "
            "color image is refused."
        )
    if model.value_range is not None:
        low, high = model.value_range
        paragraphs.append(
            "It depends on absolute values. Convert a 16-bit or float image to 8 bits by mapping "
            f"{low!r} to 0 and {high!r} to 255, linearly, and clip the rest."
        )
    if not paragraphs:
        return ""
    return "\n## This model's input\n\n" + "\n\n".join(paragraphs) + "\n"


def _check_overwrites(directory: Path, contents: dict[str, bytes], overwrite: bool) -> None:
    """Apply the overwrite policy to each file whose content would change."""
    changed_outputs = []
    for name, content in contents.items():
        path = directory / name
        if not (path.is_file() and path.read_bytes() == content):
            changed_outputs.append((path, get_label_output_type("export")))
    check_outputs(changed_outputs, (), overwrite)
