"""The `label` command."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import fewparts
from fewparts.cli.options import ChannelOption, ThreadsOption
from fewparts.cli.printing import print_stderr, print_stdout


def run_label_command(
    input_paths: Annotated[
        list[Path],
        Argument(
            metavar="IMAGES_OR_VIDEO...",
            help="Images, videos, directories, or existing labels to start from.",
        ),
    ],
    labels_path: Annotated[
        Path | None,
        Option(
            "--labels",
            metavar="FILE",
            help="The COCO file to write. A file from another tool is imported, not modified.",
        ),
    ] = None,
    port: Annotated[
        int | None,
        Option(
            "--port",
            metavar="N",
            help="The server's port. By default, it is derived from the label file's path.",
        ),
    ] = None,
    no_browser: Annotated[
        bool, Option("--no-browser", help="Print the URL without opening a browser.")
    ] = False,
    channel: ChannelOption = None,
    threads: ThreadsOption = None,
) -> None:
    """Label images in the browser while a model trains.

    Run the same command again to resume.
    """
    saved_path = fewparts.label(
        input_paths,
        labels_path,
        browser=not no_browser,
        ready=_print_server_url,
        port=port,
        channel=channel,
        threads=threads,
    )
    if saved_path.exists():
        print_stderr(f"Your labels are in {saved_path}. Run the same command to resume.")


def _print_server_url(url: str) -> None:
    print_stdout(url)
    sys.stdout.flush()
    print_stderr("Open that URL to label. Every edit is saved at once; Ctrl-C stops the server.")
