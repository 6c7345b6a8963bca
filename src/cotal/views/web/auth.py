"""Who gets into the dashboard: a browser that came by a one-time link, and pages of the dashboard's own origin."""

import hmac
import re
import secrets
from collections.abc import Callable

from msgspec import Struct
from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from cotal.views.web.site import Site
from cotal.wire.addresses import LOOPBACK

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; frame-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)
# xterm.js writes styles into its page, so it gets a frame of its own.
_TERMINAL_POLICY = _POLICY.replace("style-src 'self'", "style-src 'self' 'unsafe-inline'").replace(
    "frame-ancestors 'none'", "frame-ancestors 'self'"
)
_HOST = re.compile(rf"({re.escape(LOOPBACK)}|localhost|\[::1\])(:\d+)?")  # a tunnel's near end may have any port
_COOKIE_SECONDS = 365 * 86_400
_GET_A_LINK = "Run `cotal web` in the project, and open the link that it prints. A dashboard that is running stays up."
_HEADERS = {
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def _same(given: str | None, secret: str) -> bool:
    return secrets.compare_digest((given or "").encode(), secret.encode())


class PageProofs(Struct, frozen=True):
    """A page's answer to a challenge, with one proof for each key that it has, and its own challenge."""

    proofs: tuple[str, ...]
    challenge: str


class Welcome(Struct, frozen=True, rename="camel"):
    proof: str
    key: str
    tab_key: str


def _sign(key: str, text: str) -> str:
    return hmac.new(key.encode(), text.encode(), "sha256").hexdigest()


def welcome_for(site: Site, challenge: str, page: PageProofs) -> Welcome | None:
    """Answers a page that has proved a key. Neither side shows one first, since another program may have the port."""
    kept = site.secrets
    for key in (kept.tab_key, kept.key):
        if any(_same(proof, _sign(key, f"page {challenge}")) for proof in page.proofs[:2]):
            return Welcome(_sign(key, f"dashboard {page.challenge}"), kept.key, kept.tab_key)
    return None


def has_cookie(site: Site, request: HTTPConnection) -> bool:
    return _same(request.cookies.get(f"cotal-{site.port}"), site.secrets.cookie)


class AuthMiddleware:
    """Checks each request's host, origin and cookie.

    A browser sends a cookie to every port of a host, and so to any server that an agent runs on this machine. The
    socket therefore also wants proof of a key, which the page keeps in storage that only its own port can read.
    """

    def __init__(self, app: ASGIApp, site: Site, on_entry: Callable[[], None]) -> None:
        self._app = app
        self._site = site
        self._on_entry = on_entry

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                policy = _TERMINAL_POLICY if scope["path"] == "/terminal.html" else _POLICY
                MutableHeaders(scope=message).update(_HEADERS | {"Content-Security-Policy": policy})
            await send(message)

        await (self._answer(HTTPConnection(scope)) or self._app)(scope, receive, send_with_headers)

    def _answer(self, request: HTTPConnection) -> ASGIApp | None:
        """Gives a refusal or a redirect, or None to let the request through."""
        host, origin = request.headers.get("host", ""), request.headers.get("origin")
        if request.scope["type"] == "websocket":  # it checks the cookie itself, so that it can tell the page
            ours = _HOST.fullmatch(host) and origin == f"http://{host}" and request.scope["path"] == "/api/socket"
            return None if ours else WebSocketClose()
        if not _HOST.fullmatch(host):
            return PlainTextResponse(f"The dashboard answers only at {LOOPBACK} or localhost.", 403)
        if origin not in (None, f"http://{host}") or request.scope["method"] not in ("GET", "HEAD"):
            return PlainTextResponse("The dashboard answers only its own pages.", 403)
        if request.scope["path"] == "/enter":
            return self._enter(request)
        if not has_cookie(self._site, request):
            return PlainTextResponse(f"This browser is not signed in to the dashboard. {_GET_A_LINK}", 401)
        return None

    def _enter(self, request: HTTPConnection) -> Response:
        if request.scope["method"] != "GET" or not self._site.use_link(request.query_params.get("token", "")):
            used = PlainTextResponse(f"That link works once, and has been used. {_GET_A_LINK}", 401)
            return RedirectResponse("/", 303) if has_cookie(self._site, request) else used
        self._on_entry()
        kept = self._site.secrets
        response = RedirectResponse(f"/#key={kept.key}", 303)
        # Lax, because a link that was opened from another page would lose a strict cookie in this redirect.
        response.set_cookie(f"cotal-{self._site.port}", kept.cookie, _COOKIE_SECONDS, httponly=True, samesite="lax")
        return response
