"""The entry point of the command line.

The command modules import the rest of the package lazily, so a command loads only what it uses.
"""

import gc
import io
import logging
import os
import signal
import sys
import threading
from collections.abc import Callable
from typing import Annotated, Any, override

import typer
from typer.core import TyperCommand

import fewparts
from fewparts.cli import count, data, demo, export, images, label, train, videos
from fewparts.cli.printing import print_stderr, print_stdout
from fewparts.errors import InputError
from fewparts.redaction import RedactingStream

_COMMANDS: dict[str, Callable[..., None]] = {  # In the order of `fewparts --help`.
    "demo": demo.run_demo_command,
    "label": label.run_label_command,
    "frames": videos.run_frames_command,
    "check": data.run_check_command,
    "train": train.run_train_command,
    "evaluate": data.run_evaluate_command,
    "explain": images.run_explain_command,
    "detect": images.run_detect_command,
    "classify": images.run_classify_command,
    "preview": videos.run_preview_command,
    "track": videos.run_track_command,
    "count": count.run_count_command,
    "export": export.run_export_command,
    "study": data.run_study_command,
}


class _Command(TyperCommand):
    """A command that reports an invalid option value as it does other bad input, in one line."""

    @override
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except typer.BadParameter as error:
            if type(error) is not typer.BadParameter:  # A missing parameter gets the usage text.
                raise
            # An InputError would alter a URL argument before RedactingStream could match it whole.
            print_stderr(f"fewparts: {error.format_message().replace('Value error, ', '')}")
            raise typer.Exit(1) from error


class _StderrHandler(logging.Handler):
    """Prints log messages without decoration, and with control characters escaped."""

    @override
    def emit(self, record: logging.LogRecord) -> None:
        print_stderr(record.getMessage())


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print_stdout(f"fewparts {fewparts.__version__}")
        raise typer.Exit


def _accept_global_options(
    show_version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Show the version and exit."
        ),
    ] = False,
) -> None:
    """Declare the options that precede a command's name."""


def _create_app() -> typer.Typer:
    app = typer.Typer(
        help="Train an object detector from a few dozen images, in minutes, on a CPU.",
        callback=_accept_global_options,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    for name, function in _COMMANDS.items():
        app.command(name, cls=_Command)(function)
    return app


def _speed_up_start() -> None:
    """Avoid needless work during imports.

    The savings are in CPU time, out of about 560 ms for `detect` on one image with two cores.
    """
    # The package has its own thread pools, and idle OpenBLAS threads busy-wait: 60 ms.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports leave little garbage, so collections are postponed: 80 ms. A higher collection
    # threshold saves only half of that.
    gc.disable()
    gc_timer = threading.Timer(1, gc.enable)
    gc_timer.daemon = True
    gc_timer.start()


def _configure_output() -> None:
    sys.stderr = RedactingStream(sys.stderr, sys.argv[1:])
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Redirected output is UTF-8 like every other output file, whatever the system's code page.
        encoding = None if sys.stdout.isatty() else "utf-8"
        sys.stdout.reconfigure(encoding=encoding, errors="backslashreplace")
    logger = logging.getLogger("fewparts")
    logger.handlers = [_StderrHandler()]
    logger.propagate = False
    logger.setLevel(logging.INFO)
    # Silence other libraries. They log and warn about damaged files, which fewparts reports itself.
    logging.getLogger().addHandler(logging.NullHandler())
    logging.captureWarnings(True)


def main() -> None:
    """Run the command in `sys.argv`. Bad input gives one line of error and exit status 1."""
    _speed_up_start()
    _configure_output()
    # A service manager stops a run with SIGTERM, which should end it as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        try:
            _create_app()(prog_name="fewparts")
        finally:
            sys.stdout.flush()
            # The final collection would traverse all of numba's objects: 100 ms of CPU time.
            gc.freeze()
    except InputError as error:
        print_stderr(f"fewparts: {error}")
        sys.exit(1)
    except OSError as error:
        print_stderr(
            f"fewparts: {error.filename or 'the output'}: {error.strerror}; check its "
            "permissions and the disk"
        )
        # Discard buffered output, or the interpreter's final flush would fail with a traceback.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        sys.exit(1)
    except MemoryError:
        print_stderr("fewparts: out of memory; use smaller images or fewer --threads")
        sys.exit(1)
