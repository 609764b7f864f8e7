"""Access control: a token, or else protection against cross-site requests and DNS rebinding."""

import base64
import re
import secrets
from http import HTTPStatus

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MAX_REQUEST_BYTES = 64_000_000
# Any port is allowed, because an SSH tunnel can change it.
_LOOPBACK_HOST_PATTERN = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:\d+)?")
_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class SecurityMiddleware:
    """Reject unauthorized requests, and add `_SECURITY_HEADERS` to every response.

    Args:
        app: The application.
        token: The secret that every request must carry, under any host name. It suits only a read-only `app`, since a
            browser also sends it with cross-site requests. Without one, only same-origin loopback requests pass.
    """

    def __init__(self, app: ASGIApp, token: str | None = None) -> None:
        self.app = app
        self._token = token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_SECURITY_HEADERS)
            await send(message)

        rejection = _check_token(scope, self._token) if self._token else _check_request(scope)
        await (rejection or self.app)(scope, receive, send_with_headers)


def _check_token(scope: Scope, token: str) -> JSONResponse | None:
    """Accept `token` as a bearer token, or as the password of basic authentication, for which a browser prompts."""
    scheme, _, credentials = Headers(scope=scope).get("authorization", "").partition(" ")
    secret = credentials.encode("latin-1")
    if scheme.lower() == "basic":
        try:
            secret = base64.b64decode(secret).partition(b":")[2]
        except ValueError:
            secret = b""
    if secrets.compare_digest(secret, token.encode()):
        return None
    content = {"detail": "Send the token as a bearer token, or as the password with any user name."}
    return JSONResponse(content, HTTPStatus.UNAUTHORIZED, {"WWW-Authenticate": 'Basic realm="livestock"'})


def _check_request(scope: Scope) -> JSONResponse | None:
    """Return the error response for a request that must be rejected, or None."""
    headers = Headers(scope=scope)
    host = headers.get("host", "")
    if not _LOOPBACK_HOST_PATTERN.fullmatch(host):
        return JSONResponse({"detail": "The host name must be 127.0.0.1 or localhost."}, HTTPStatus.FORBIDDEN)

    expected_origin = f"http://{host}"
    is_expected_origin = headers.get("origin", expected_origin) == expected_origin
    is_cross_site = headers.get("sec-fetch-site", "none") not in ("same-origin", "none")
    # Another site may link to the index page, which contains no data.
    if not is_expected_origin or (is_cross_site and scope["path"] != "/"):
        return JSONResponse({"detail": "Cross-origin requests are not allowed."}, HTTPStatus.FORBIDDEN)

    if "transfer-encoding" in headers or int(headers.get("content-length", 0)) > MAX_REQUEST_BYTES:
        detail = f"A request body requires a Content-Length of at most {MAX_REQUEST_BYTES // 10**6} MB."
        return JSONResponse({"detail": detail}, HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
    return None
