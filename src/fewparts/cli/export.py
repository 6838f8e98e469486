"""The `export` command."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

import fewparts
from fewparts.cli.options import ModelArgument, OverwriteOption, ThreadsOption, make_output_option
from fewparts.cli.printing import print_saved_paths, print_stderr


def run_export_command(
    model_path: ModelArgument,
    output_directory: Annotated[
        Path, make_output_option("DIR", "Where to save the library and its example.")
    ],
    target: Annotated[
        Literal["x86-64", "arm64", "wasm"],
        Option("--target", help="The platform. Use arm64 for a Raspberry Pi."),
    ],
    threads: ThreadsOption = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Compile a model to a C library or a WebAssembly module."""
    model = fewparts.load(model_path)
    fewparts.export(model, output_directory, target, threads=threads, overwrite=overwrite)
    print_saved_paths(output_directory)
    print_stderr(f"{output_directory / 'README.md'} explains how to run it.")
