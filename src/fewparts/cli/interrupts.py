"""Let Ctrl-C end a video command in an orderly way, and choose the exit status."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

from typer import Exit

from fewparts.cli.printing import exit_if_inputs_skipped, print_stderr
from fewparts.utils.text import format_count
lazy from fewparts.video.recording import Video

_INTERRUPTED_EXIT_STATUS = 130  # 128 + SIGINT, as shells report it.


@dataclass
class InterruptState:
    """Whether a `catch_interrupt` block was ended by Ctrl-C."""

    is_interrupted: bool = False


@contextlib.contextmanager
def catch_interrupt() -> Iterator[InterruptState]:
    """Suppress a `KeyboardInterrupt` in the block, and record it in the yielded state."""
    state = InterruptState()
    try:
        yield state
    except KeyboardInterrupt:
        state.is_interrupted = True


def report_video_status(video: Video, is_interrupted: bool) -> None:
    """Print how reading `video` ended, and exit with an error status if it was incomplete.

    Ctrl-C is the normal way to stop a live source, so it is an error only for files.
    """
    if video.is_live:
        print_stderr(f"Dropped {format_count(video.dropped, 'frame')} to stay current.")
    elif is_interrupted:
        print_stderr("Stopped before the end.")
        raise Exit(_INTERRUPTED_EXIT_STATUS)
    exit_if_inputs_skipped(video.problems)
