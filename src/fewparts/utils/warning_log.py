"""Collect the non-fatal errors and warnings of a job."""

import logging
from dataclasses import dataclass, field

from fewparts.errors import InputError
from fewparts.redaction import redact_credentials

logger = logging.getLogger("fewparts")

# A run without any result is an error, so that it does not replace an earlier run's output.
NO_INPUT_READ_MESSAGE = "no input could be read, so nothing was written"
# Bounds the memory of a long run on a failing camera. Later warnings are logged but not stored.
_MAX_STORED_LINES = 1000


@dataclass
class WarningLog:
    """The warnings of one job, which are also sent to the `fewparts` logger as they occur.

    Attributes:
        lines: The first 1,000 warnings, one line each, with credentials redacted.
        skipped_count: The number of inputs that produced no result.
        quiet: Whether to store warnings without logging them.
    """

    lines: list[str] = field(default_factory=list)
    skipped_count: int = 0
    quiet: bool = False

    def log_warning(self, message: str) -> None:
        """Store `message`, and log it unless `quiet` is set."""
        message = redact_credentials(message)
        if not self.quiet:
            logger.warning("%s", message)
        if len(self.lines) < _MAX_STORED_LINES:
            self.lines.append(message)

    def log_skipped_input(self, error: InputError) -> None:
        """Count one input as skipped, and log `error` as the reason."""
        self.skipped_count += 1
        self.log_warning(str(error))
