"""Remove camera credentials from messages, even if the URL that holds them is malformed.

Text leaves the package in three ways, and each applies `redact_credentials`: `InputError`
messages, `WarningLog` lines (which also reach JSON output and reports), and the command line's
standard error (`RedactingStream`).
"""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TextIO

# Evidence that a string is a URL, possibly mistyped, and not a file path.
_URL_PATTERN = re.compile(
    r"""
      [a-z][a-z\d+]:[/\\]                       # A scheme, but not a Windows drive letter.
    | ^\s*(?:rtsps?|rtmps?|https?)[:;/\\]       # A known scheme with a wrong separator.
    | ^(?![a-z]:[/\\])[^@:;]*[:;].*@            # user:password@
    | ^[a-z]\w+:\S+/                            # user:password/
    | @\d+\.\d+\.\d+                            # An IP address after an @.
    | \d\.\d+\.\d+:\d                           # An IP address with a port.
    | \?\w+=                                    # A query string.
    | (?:pass\w{0,12}|pwd|pas|token|key|auth|secret)=
    """,
    re.IGNORECASE | re.DOTALL | re.VERBOSE,
)
_SCHEME_PATTERN = re.compile(r"\s*[a-z][a-z\d+]+:/+", re.IGNORECASE)
_HOST_PATTERN = re.compile(r"(?P<host>[\w.-]+|\[[\da-f:.]+\])(:\d{1,5})?", re.IGNORECASE)
# A whitespace-delimited token, without the quotes and punctuation around it.
_TOKEN_PATTERN = re.compile(r"""[^\s('"]\S*[^\s:;,.)'"]""")
# A password that contains spaces spans several tokens. Each alternative ends at the ": " that
# follows an input's name in a message.
_SPACED_CREDENTIALS_PATTERN = re.compile(
    r"""
    (?<![^\s('"])
    (?:
        (?:[a-z][a-z\d+]+:?[/\\]+)?             # An optional scheme, possibly mistyped.
        (?![a-z]:[/\\])[a-z][\w.-]*[:;]          # A user name, but not a Windows drive letter.
        (?![\s/\\])(?:(?!:\s).){1,256}           # The password.
        @[^\s'"]*[^\s:;,.)'"]                   # The host and the rest.
      | [^\s('"]\S*?(?:pass\w{0,12}|pwd|pas|token|key|auth|secret)=
        .{1,256}?(?=:\s)                        # A password in the path or query.
    )
    """,
    re.IGNORECASE | re.VERBOSE,
)


def looks_like_url(text: str) -> bool:
    """Return whether `text` resembles a URL and is not the path of an existing file."""
    return bool(_URL_PATTERN.search(text)) and not os.path.lexists(text)


def has_url_scheme(text: str) -> bool:
    """Return whether `text` starts with a scheme such as `rtsp://`."""
    return bool(_SCHEME_PATTERN.match(text))


def get_url_origin(url: str) -> str:
    """Return at most the scheme, host and port of `url`.

    Cameras take a password before the host, in the path or in the query, so all of those are
    dropped. The host is replaced by an ellipsis if it cannot be told apart from a password.
    """
    scheme_match = _SCHEME_PATTERN.match(url)
    scheme = scheme_match[0] if scheme_match else ""
    user_info, _, remainder = url.removeprefix(scheme).rpartition("@")
    host_and_port = re.split(r"[/?&;#]", remainder)[0]
    host_match = _HOST_PATTERN.fullmatch(host_and_port)
    # An @ that follows a /, ? or # may be inside a password in the path or query.
    if not host_match or re.search(r"[/?#]", user_info):
        return f"{scheme}…"
    # A host without a dot may be a user name, in which case the "port" is a numeric password.
    if not re.search(r"[.\[]", host_match["host"]):
        return scheme + host_match["host"]
    return scheme + host_and_port


def redact_url(text: str) -> str:
    """Return the origin of `text` if it looks like a URL, and otherwise `text` unchanged."""
    return get_url_origin(text) if looks_like_url(text) else text


def redact_credentials(message: str) -> str:
    """Replace each URL in `message` with its origin."""
    if "@" in message or "=" in message:
        message = _SPACED_CREDENTIALS_PATTERN.sub(lambda match: redact_url(match[0]), message)
    return _TOKEN_PATTERN.sub(lambda token: redact_url(token[0]), message)


class RedactingStream:
    """A text stream wrapper that redacts everything written through it.

    It covers text that this package does not compose: Typer's usage errors, which quote the
    offending argument, and tracebacks.
    """

    def __init__(self, stream: TextIO, arguments: Iterable[str]) -> None:
        """Wrap `stream`.

        Args:
            stream: The stream to write to.
            arguments: The command-line arguments. They are matched whole, because a password that
                contains a space or a quote spans several tokens.
        """
        self._stream = stream
        self._replacements = {
            spelling: redacted
            for argument in arguments
            if (redacted := redact_url(argument)) != argument
            for spelling in (argument, repr(argument)[1:-1], str(Path(argument)))
        }

    def write(self, text: str) -> int:
        """Write the redacted `text`, and return the number of characters written."""
        for spelling, redacted in self._replacements.items():
            text = text.replace(spelling, redacted)
        return self._stream.write(redact_credentials(text))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
