"""Who gets into the dashboard: a browser that came by a one-time link, and pages of the dashboard's own origin."""

import secrets
from collections.abc import Callable

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from cotal.wire.addresses import LOOPBACK

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def _same(given: str | None, secret: str) -> bool:
    return secrets.compare_digest((given or "").encode(), secret.encode())


class AuthMiddleware:
    """A browser sends a cookie to every port of a host, and so to any server that an agent runs on this machine.

    The data therefore also takes a key, which the page keeps in storage that only its own port can read.
    """

    def __init__(self, app: ASGIApp, port: int, on_entry: Callable[[], None]) -> None:
        self._app = app
        self._port = port
        self._on_entry = on_entry
        self._cookie_name = f"cotal-{port}"
        self._cookie, self._key = secrets.token_urlsafe(32), secrets.token_urlsafe(32)
        self._tokens: set[str] = set()

    def new_link(self) -> str:
        self._tokens.add(token := secrets.token_urlsafe(24))
        return f"http://{LOOPBACK}:{self._port}/enter?token={token}"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        await (self._answer(Request(scope)) or self._app)(scope, receive, send_with_headers)

    def _answer(self, request: Request) -> Response | None:
        """None lets the request through."""
        host, origin, path = request.headers.get("host"), request.headers.get("origin"), request.scope["path"]
        if host not in (f"{LOOPBACK}:{self._port}", f"localhost:{self._port}"):
            return PlainTextResponse(f"The dashboard answers only at {LOOPBACK}:{self._port}.", 403)
        if origin != f"http://{host}" and (origin or request.method not in ("GET", "HEAD")):
            return PlainTextResponse("The dashboard answers only its own pages.", 403)
        known = _same(request.cookies.get(self._cookie_name), self._cookie)
        if path == "/enter":
            return self._enter(request, known=known)
        if not known or (path.startswith("/api/") and not _same(request.query_params.get("key"), self._key)):
            return PlainTextResponse("Enter the dashboard by the link that `cotal web` printed.", 401)
        return None

    def _enter(self, request: Request, *, known: bool) -> Response:
        token = next((token for token in self._tokens if _same(request.query_params.get("token"), token)), None)
        if token is None or request.method != "GET":
            used = PlainTextResponse("That link works once, and has been used: get another from `cotal web`.", 401)
            return RedirectResponse("/", 303) if known else used
        self._tokens.remove(token)
        self._on_entry()
        response = RedirectResponse(f"/#key={self._key}", 303)
        # Lax, because a link that was opened from another page would lose a strict cookie in this redirect.
        response.set_cookie(self._cookie_name, self._cookie, httponly=True, samesite="lax")
        return response
