"""Access control: other origins and other local users cannot reach the viewer."""

import re
import secrets

from starlette.middleware.base import BaseHTTPMiddleware, RequestResponseEndpoint
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp

# Any port, so that the viewer can be reached through an SSH tunnel.
_LOOPBACK_HOST_PATTERN = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?")
_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; connect-src 'self'; "
    "img-src 'self' data: blob:; style-src 'self' 'unsafe-inline'; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class SecurityMiddleware(BaseHTTPMiddleware):
    """Rejects a request without the token, a loopback `Host` and the viewer's own `Origin`.

    The token is the first path segment, because a cookie would also be sent to other ports.
    """

    def __init__(self, app: ASGIApp, token: str) -> None:
        super().__init__(app)
        self._token = token.encode()

    async def dispatch(self, request: Request, call_next: RequestResponseEndpoint) -> Response:
        if self._is_authorised(request):
            response = await call_next(request)
        else:
            response = PlainTextResponse("Open the URL that `gleason view` printed.", 403)
        response.headers.update(_SECURITY_HEADERS)
        return response

    def _is_authorised(self, request: Request) -> bool:
        host = request.headers.get("host", "")
        origin = request.headers.get("origin")
        token = request.scope["path"].removeprefix("/").partition("/")[0]
        return (
            bool(_LOOPBACK_HOST_PATTERN.fullmatch(host))
            and (origin == f"http://{host}" or (origin is None and request.method == "GET"))
            and secrets.compare_digest(token.encode(), self._token)
        )
