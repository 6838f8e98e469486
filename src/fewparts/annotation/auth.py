"""Restrict the server to the page of the user who started it."""

import hashlib
import re
import secrets
from http import HTTPStatus
from pathlib import Path

import platformdirs
from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fewparts.utils.key_value_cache import KeyValueCache

# Any port is allowed, because an SSH tunnel may use a different one.
_ALLOWED_HOST_PATTERN = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?")
_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data: blob:; base-uri 'none'; "
    "form-action 'self'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_TOKEN_BYTES = 24
_TOKEN_RETENTION_DAYS = 1


class TokenStore:
    """The access tokens of one project file.

    Each start creates a new token. Tokens from today and yesterday remain valid for the same file,
    so that a page with unsaved edits keeps working after a restart. Only digests are stored.

    Attributes:
        session_token: The token that this server prints in its URL.
        one_time_token: The token for opening the browser, or None once it is used. Other users can
            read a browser's command line, so the session token must not appear there.
    """

    def __init__(self, label_path: Path) -> None:
        self.session_token = secrets.token_urlsafe(_TOKEN_BYTES)
        self.one_time_token: str | None = secrets.token_urlsafe(_TOKEN_BYTES)
        self._label_path = label_path
        self._digests = KeyValueCache(
            platformdirs.user_state_path, "secrets", _TOKEN_RETENTION_DAYS
        )
        self._digests.put(self._hash_token(self.session_token))

    def verify_token(self, token: str) -> bool:
        """Return whether `token` is this server's session token or a recent one for this file."""
        if self._are_equal(token, self.session_token):
            return True
        return self._digests.contains(self._hash_token(token))

    def consume_one_time_token(self, token: str) -> bool:
        """Return whether `token` is the unused one-time token, and if so invalidate it."""
        if self.one_time_token is None or not self._are_equal(token, self.one_time_token):
            return False
        self.one_time_token = None
        return True

    def close(self) -> None:
        """Close the digest database."""
        self._digests.close()

    def _hash_token(self, token: str) -> bytes:
        return hashlib.sha256(ascii((token, str(self._label_path))).encode()).digest()

    def _are_equal(self, token: str, expected_token: str) -> bool:
        """Compare in constant time."""
        return secrets.compare_digest(self._hash_token(token), self._hash_token(expected_token))


class AuthMiddleware:
    """Requires a token as the first path segment, and adds security headers to every response.

    Checking Host and Origin blocks DNS rebinding and requests from other sites.
    """

    def __init__(self, app: ASGIApp, tokens: TokenStore) -> None:
        self._app = app
        self._tokens = tokens

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Handle one ASGI request."""

        async def send_with_security_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _SECURITY_HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        token = scope["path"].removeprefix("/").partition("/")[0]
        app = self._authorize_request(Headers(scope=scope), token) or self._app
        await app({**scope, "root_path": f"/{token}"}, receive, send_with_security_headers)

    def _authorize_request(self, headers: Headers, token: str) -> Response | None:
        """Return None to let the request through, or else the rejection or redirect to send."""
        host = headers.get("host", "")
        own_origin = f"http://{host}"
        is_same_origin = headers.get("origin", own_origin) == own_origin
        if not (_ALLOWED_HOST_PATTERN.fullmatch(host) and is_same_origin):
            message = "This server accepts only same-origin requests to 127.0.0.1 or localhost."
            return PlainTextResponse(message, HTTPStatus.FORBIDDEN)
        if self._tokens.consume_one_time_token(token):
            return RedirectResponse(f"/{self._tokens.session_token}/", HTTPStatus.SEE_OTHER)
        if not self._tokens.verify_token(token):
            message = "The access token is invalid. Open the full URL that fewparts label printed."
            return PlainTextResponse(message, HTTPStatus.FORBIDDEN)
        return None
