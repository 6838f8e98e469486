"""Run the command line in this process, or Python code in a new one."""

import contextlib
import io
import json
import logging
import subprocess
import sys
from typing import NamedTuple
from unittest import mock

from fewparts.cli.main import main

COMMAND = [sys.executable, "-m", "fewparts"]
SUBPROCESS_TIMEOUT_SECONDS = 300


class CliResult(NamedTuple):
    status: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)

    def has_error_line(self, *fragments):
        """Return whether the command failed with exactly one line that has all `fragments`."""
        lines = [line for line in self.stderr.splitlines() if not line.startswith("Compiling")]
        if self.status == 0 or len(lines) != 1:
            return False
        return all(str(fragment) in lines[0] for fragment in fragments)


class _TerminalStream(io.StringIO):
    def isatty(self):
        return True


def run_cli(*arguments, terminal=False):
    """Run `fewparts` with `arguments`. With `terminal`, standard output reports being a TTY."""
    stdout = _TerminalStream() if terminal else io.StringIO()
    stderr = io.StringIO()
    status = 0
    with (
        mock.patch("sys.argv", ["fewparts", *map(str, arguments)]),
        mock.patch.object(logging.getLogger("fewparts"), "handlers", []),
        mock.patch("signal.signal"),
        contextlib.redirect_stdout(stdout),
        contextlib.redirect_stderr(stderr),
    ):
        try:
            main()
        except SystemExit as system_exit:
            status = system_exit.code or 0
    return CliResult(status, stdout.getvalue(), stderr.getvalue())


def run_python(code, *arguments, **options):
    """Run `code` in a new Python process, which must succeed, and return its standard output."""
    command = [sys.executable, "-c", code, *map(str, arguments)]
    process = subprocess.run(
        command, capture_output=True, text=True, timeout=SUBPROCESS_TIMEOUT_SECONDS, **options
    )
    assert process.returncode == 0, process.stderr
    return process.stdout
