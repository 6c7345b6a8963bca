"""The dashboard's server: its files, and one WebSocket for each page, which carries events and calls.

A browser opens only six HTTP connections to a server and silently queues the rest, but has no such limit on these.
"""

import asyncio
import contextlib
import inspect
import secrets
import socket
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path
from typing import Any

import msgspec
import uvicorn
from starlette.applications import Starlette
from starlette.routing import Mount, WebSocketRoute
from starlette.staticfiles import StaticFiles
from starlette.websockets import WebSocket, WebSocketDisconnect, WebSocketState

from cotal.mesh.nursery import Nursery, first_of, log
from cotal.views.controller import Controller
from cotal.views.lookups import Lookups
from cotal.views.web.auth import AuthMiddleware, PageProofs, has_cookie, welcome_for
from cotal.views.web.events import events
from cotal.views.web.site import Site
from cotal.wire import limits
from cotal.wire.errors import CotalError

_LAST_REQUEST_SECONDS = 5
_PROOF_SECONDS = 30
_SIGNED_OUT = 4401  # the code with which a socket is closed


class PageCall(msgspec.Struct, frozen=True):
    id: int
    method: str
    args: msgspec.Raw


def _from_json(method: Callable[..., Awaitable[Any]]) -> Callable[[msgspec.Raw], Awaitable[Any]]:
    """Wraps a method, so that it takes its arguments from the fields of a JSON object."""
    fields = [
        (name, given.annotation, msgspec.NODEFAULT if given.default is given.empty else given.default)
        for name, given in inspect.signature(method).parameters.items()
    ]
    arguments = msgspec.defstruct(method.__name__, fields, forbid_unknown_fields=True)

    async def call(raw: msgspec.Raw) -> Any:
        try:
            given = msgspec.structs.asdict(msgspec.json.decode(raw, type=arguments))
        except ValueError as error:
            raise CotalError(f"The request cannot be read ({error}).") from None
        return await method(**given)

    return call


class _UvicornServer(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Leaves signals to the command."""
        yield


class Dashboard:
    def __init__(self, controller: Controller, site: Site, on_entry: Callable[[], None]) -> None:
        self._model = controller.model
        self._site = site
        self._calls = Nursery()  # an action goes on to its end, even if its page is closed
        offered = inspect.getmembers(
            Controller if self._model.connection.acts else Lookups, inspect.iscoroutinefunction
        )
        self._methods = {name: _from_json(getattr(controller, name)) for name, _ in offered if name[0] != "_"}
        files = StaticFiles(directory=Path(__file__).with_name("static"), html=True)
        routes = [WebSocketRoute("/api/socket", self._serve_page), Mount("/", files)]
        self._app = AuthMiddleware(Starlette(routes=routes), site, on_entry)

    async def serve(self, listener: socket.socket, until: asyncio.Event) -> None:
        config = uvicorn.Config(
            self._app,
            lifespan="off",
            ws="websockets-sansio",
            ws_max_size=8 * limits.MESSAGE_BYTES,
            ws_per_message_deflate=False,
            proxy_headers=False,
            server_header=False,
            log_config=None,
            access_log=False,  # a link's address is a secret
            timeout_graceful_shutdown=_LAST_REQUEST_SECONDS,
        )
        server = _UvicornServer(config)
        async with self._calls:
            serving = asyncio.create_task(server.serve([listener]))
            serving.add_done_callback(lambda _: until.set())
            try:
                await until.wait()
            finally:
                server.should_exit = True
                await serving

    async def _serve_page(self, page: WebSocket) -> None:
        with contextlib.suppress(WebSocketDisconnect, TimeoutError, msgspec.DecodeError):
            await page.accept()
            await page.send_json({"challenge": (challenge := secrets.token_hex(32))})
            proofs = msgspec.json.decode(await asyncio.wait_for(page.receive_text(), _PROOF_SECONDS), type=PageProofs)
            if has_cookie(self._site, page) and (welcome := welcome_for(self._site, challenge, proofs)):
                await _send(page, msgspec.json.encode(welcome).decode())
                await first_of(self._send_events(page), self._take_calls(page))
            if WebSocketState.DISCONNECTED not in (page.client_state, page.application_state):
                await page.close(_SIGNED_OUT)

    async def _send_events(self, page: WebSocket) -> None:
        async with contextlib.aclosing(events(self._model)) as stream:
            async for event in stream:
                if not has_cookie(self._site, page):
                    return
                await _send(page, event)

    async def _take_calls(self, page: WebSocket) -> None:
        async for text in page.iter_text():
            try:
                call = msgspec.json.decode(text, type=PageCall)
            except (ValueError, RecursionError) as error:
                await _send(page, msgspec.json.encode({"error": f"The request cannot be read ({error})."}).decode())
            else:
                self._calls.start(self._answer(page, call))

    async def _answer(self, page: WebSocket, call: PageCall) -> None:
        try:
            if call.method not in self._methods:
                raise CotalError("This dashboard cannot do that: it may be read-only.", "permission-denied")
            answer = {"id": call.id, "result": await self._methods[call.method](call.args)}
        except CotalError as error:
            answer = {"id": call.id, "error": str(error)}
        except Exception:
            log.exception("The dashboard's %s failed", call.method)
            answer = {"id": call.id, "error": "That failed on a fault in Cotal, which `cotal web` has printed."}
        await _send(page, msgspec.json.encode(answer).decode())


async def _send(page: WebSocket, text: str) -> None:
    with contextlib.suppress(WebSocketDisconnect, RuntimeError):  # the page has gone, and reading will say so
        await page.send_text(text)
