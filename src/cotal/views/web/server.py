"""The dashboard's HTTP server: its files, its event stream, and one address for each method of the controller."""

import asyncio
import contextlib
import inspect
import socket
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path
from typing import Any

import msgspec
import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from cotal.views.controller import Controller
from cotal.views.web.auth import AuthMiddleware
from cotal.views.web.events import events
from cotal.wire import limits
from cotal.wire.addresses import LOOPBACK
from cotal.wire.errors import CotalError

_BODY_BYTES = 2 * limits.MESSAGE_BYTES
_LAST_REQUEST_SECONDS = 5


def _json(value: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(value), status, media_type="application/json")


def _route(method: Callable[..., Awaitable[Any]]) -> Route:
    """The method's parameters are the fields of the request's JSON."""
    fields = [
        (name, given.annotation, msgspec.NODEFAULT if given.default is given.empty else given.default)
        for name, given in inspect.signature(method).parameters.items()
    ]
    arguments = msgspec.defstruct(method.__name__, fields, forbid_unknown_fields=True)

    async def call(request: Request) -> Response:
        if int(request.headers.get("content-length", _BODY_BYTES + 1)) > _BODY_BYTES:
            return _json({"error": "That is more than a message may hold, which is 1 MiB: shorten it."}, 413)
        try:
            given = msgspec.structs.asdict(msgspec.json.decode(await request.body(), type=arguments))
        except ValueError as error:
            return _json({"error": f"The request cannot be read ({error})."}, 400)
        try:
            return _json({"result": await method(**given)})
        except CotalError as error:
            return _json({"error": str(error)}, 400)

    return Route(f"/api/{method.__name__}", call, methods=["POST"])


def listen(port: int | None) -> socket.socket:
    try:
        return socket.create_server((LOOPBACK, port or 0))
    except (OSError, OverflowError):
        raise CotalError(f"Port {port} cannot be used: choose another with --port, or leave it out.") from None


class _UvicornServer(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Signals are left to the command, because the event streams must end before the server can."""
        yield


class Dashboard:
    def __init__(self, controller: Controller, listener: socket.socket, on_entry: Callable[[], None]) -> None:
        self._listener = listener
        self._closing = asyncio.Event()

        async def stream(_: Request) -> Response:
            return StreamingResponse(events(controller.model, self._closing), media_type="text/event-stream")

        methods = (*controller.READS, *(controller.ACTIONS if controller.model.connection.acts else ()))
        routes = [
            Route("/api/events", stream),
            *(_route(getattr(controller, name)) for name in methods),
            Mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True)),
        ]
        self.auth = AuthMiddleware(Starlette(routes=routes), listener.getsockname()[1], on_entry)

    async def serve(self, until: asyncio.Event) -> None:
        config = uvicorn.Config(
            self.auth,
            lifespan="off",
            ws="none",
            proxy_headers=False,
            server_header=False,
            log_config=None,
            access_log=False,  # addresses hold the secrets
            timeout_graceful_shutdown=_LAST_REQUEST_SECONDS,
        )
        server = _UvicornServer(config)
        serving = asyncio.create_task(server.serve([self._listener]))
        serving.add_done_callback(lambda _: until.set())
        try:
            await until.wait()
        finally:
            self._closing.set()
            server.should_exit = True
            await serving
