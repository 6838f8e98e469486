"""Make FFmpeg trust the system's certificates, or those in `SSL_CERT_FILE`.

The TLS library in PyAV's Linux wheel knows only the certificate path of the distribution that built
it, and reads no environment variable.
"""

import http.client
import io
import os
import ssl
import sys
import urllib.parse
import urllib.request
from collections.abc import Mapping
from pathlib import Path

# The certificate bundles of Debian, Fedora, openSUSE and Alpine.
_LINUX_CA_FILES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
)
_MAX_RESOURCE_BYTES = 256 << 20  # Far more than a segment of a few seconds.


def find_ca_file() -> str | None:
    """Return the PEM file of trusted certificates, or None to let FFmpeg ask the system."""
    if ca_file := os.environ.get("SSL_CERT_FILE"):
        return ca_file
    if sys.platform != "linux":
        return None
    system_files = (path for path in _LINUX_CA_FILES if Path(path).is_file())
    return next(system_files, None) or ssl.get_default_verify_paths().cafile


def open_playlist_resource(
    url: str, flags: int, options: Mapping[str, str], *, ca_file: str, timeout_seconds: float
) -> io.BytesIO:
    """Download an HLS playlist, key or segment. This is an `io_open` callback of PyAV.

    FFmpeg's HLS demuxer does not pass its `ca_file` option on to these requests.

    Args:
        url: An HTTP or HTTPS URL, with or without credentials.
        flags: FFmpeg's access mode, which is always reading.
        options: FFmpeg's protocol options, of which the byte range is used.
        ca_file: The trusted certificates.
        timeout_seconds: The silence after which the request fails.

    Returns:
        The content. It is empty if the request fails, which FFmpeg handles as invalid data.
    """
    try:
        parts = urllib.parse.urlsplit(url)
        if parts.scheme not in ("http", "https"):
            return io.BytesIO()
        public_url = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
        passwords = urllib.request.HTTPPasswordMgrWithDefaultRealm()
        if parts.username:
            user, password = map(urllib.parse.unquote, (parts.username, parts.password or ""))
            passwords.add_password(None, public_url, user, password)
        opener = urllib.request.build_opener(
            urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=ca_file)),
            urllib.request.HTTPBasicAuthHandler(passwords),
            urllib.request.HTTPDigestAuthHandler(passwords),
        )
        request = urllib.request.Request(public_url)
        if "end_offset" in options:
            last_byte = int(options["end_offset"]) - 1
            request.add_header("Range", f"bytes={options.get('offset', 0)}-{last_byte}")
        with opener.open(request, timeout=timeout_seconds) as response:
            return io.BytesIO(response.read(_MAX_RESOURCE_BYTES))
    except OSError, ValueError, http.client.HTTPException:
        return io.BytesIO()
