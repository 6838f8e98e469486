"""The `demo` command."""

import shlex
from pathlib import Path
from typing import Annotated

from fewparts.cli.options import OverwriteOption, ThreadsOption, make_output_option
from fewparts.cli.printing import print_saved_paths, print_stderr, print_stdout
from fewparts.cli.summaries import print_training_summary
from fewparts.io.outputs import check_output_directory
lazy from fewparts.demo.runner import CLIP_FILE_NAME, TRAINING_IMAGE_COUNT, run_demo

_DEFAULT_OUTPUT_DIRECTORY = Path("fewparts-demo")


def run_demo_command(
    output_directory: Annotated[
        Path, make_output_option("DIR", "Where to save the model, images, videos and report.")
    ] = _DEFAULT_OUTPUT_DIRECTORY,
    threads: ThreadsOption = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Train on synthetic streets, then detect and count vehicles."""
    check_output_directory(output_directory)
    print_stderr(
        f"Generating {TRAINING_IMAGE_COUNT} synthetic street scenes. Real scenes are harder."
    )
    result = run_demo(output_directory, threads, progress=True, overwrite=overwrite)
    print_training_summary(result.model)
    print_stdout(f"mAP50 on new synthetic streets: {result.map50:.3f}")
    if counts := result.counts:
        print_stdout(
            f"Counted {counts.counted} of the {counts.expected} vehicles in a synthetic clip."
        )
    else:
        print_stdout('To count vehicles in a clip as well, run: pip install ".[label]"')
    print_saved_paths(*result.files)
    if counts:
        clip_path = shlex.quote(str(output_directory / CLIP_FILE_NAME))
        print_stdout(f"To label that clip yourself: fewparts label {clip_path}")
