"""JSON-RPC in both directions, over anything that carries one JSON text at a time."""

import asyncio
import inspect
import itertools
import logging
from collections.abc import AsyncIterable, Awaitable, Callable
from typing import Any, Self, TypeVar

import msgspec

from cotal.wire.errors import CotalError

T = TypeVar("T")
log = logging.getLogger(__name__)

_NO_PARAMS = msgspec.Raw(b"{}")
_NULL = msgspec.Raw(b"null")
_UNKNOWN_METHOD = -32601
_FAILED = -32000


class RpcFailure(msgspec.Struct, frozen=True, omit_defaults=True):
    """The peer's refusal of a call. It is the `details` of the CotalError that is raised."""

    code: int
    message: str
    data: Any = None

    def __str__(self) -> str:
        details = self.data.get("details") if isinstance(self.data, dict) else None
        return f"{self.message}: {details}" if isinstance(details, str) else self.message


class _Frame(msgspec.Struct, frozen=True):
    id: int | str | None = None
    method: str | None = None
    params: msgspec.Raw = _NO_PARAMS
    result: msgspec.Raw = _NULL
    error: RpcFailure | None = None


class _Cancelled(msgspec.Struct, frozen=True, rename="camel"):
    request_id: int | str


class Rpc:
    """One conversation with `peer`, whose name goes into error messages. Nothing arrives until `serve` runs."""

    def __init__(self, peer: str, incoming: AsyncIterable[bytes], send: Callable[[bytes], Awaitable[None]]) -> None:
        self._peer = peer
        self._incoming = incoming
        self._send = send
        self._ids = itertools.count(1)
        self._calls: dict[int | str | None, asyncio.Future[_Frame]] = {}
        self._answering: dict[int | str, asyncio.Task[None]] = {}
        self._handlers: dict[str, tuple[Any, Callable[[Any], object]]] = {}
        self._diverted: dict[str, Callable[[bytes], object]] = {}
        self._open = True
        self._misread: Callable[[str], object] = log.warning
        self.cancel_on("notifications/cancelled")

    @classmethod
    def over_lines(cls, peer: str, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> Self:
        """Speaks one message a line, over a socket, or a child's stdout and stdin."""

        async def send(data: bytes) -> None:
            writer.write(data + b"\n")
            await writer.drain()

        return cls(peer, reader, send)

    def on(self, method: str, params: type[T], handler: Callable[[T], object]) -> None:
        """Handles `method`, with a plain or an async function.

        A request runs in a task of its own, and is answered with the handler's result or its CotalError.
        Notifications run one by one in the reading task, so their handlers must not wait for a `call`.
        """
        self._handlers[method] = (params, handler)

    def cancel_on(self, method: str) -> None:
        """Takes this notification, which has a `requestId`, as word that a request needs no answer any more."""
        self.on(method, _Cancelled, self._cancel)

    def on_misread(self, report: Callable[[str], object]) -> None:
        """Has `report` told of each message that has a handler and is not in the shape that the handler reads."""
        self._misread = report

    def divert(self, method: str, take: Callable[[bytes], object]) -> None:
        """Hands whole lines with this method to `take`, which answers them by itself."""
        self._diverted[method] = take

    async def call(self, method: str, params: object, result: type[T]) -> T:
        """Asks the peer. Raises CotalError if it refuses or goes away."""
        key = next(self._ids)
        answer = self._calls[key] = asyncio.get_running_loop().create_future()
        try:
            await self._write(id=key, method=method, params=params)
            frame = await answer
        finally:
            del self._calls[key]
        if frame.error:
            raise CotalError(
                f"{self._peer} refused {method}: {frame.error}", "failed-precondition", details=frame.error
            )
        try:
            return msgspec.json.decode(frame.result, type=result)
        except msgspec.ValidationError as error:
            unread = f"Cotal cannot read {self._peer}'s answer to {method} ({error})"
            raise CotalError(f"{unread}; use the version that `cotal docs hosts` names.", "unimplemented") from error

    async def notify(self, method: str, params: object) -> None:
        await self._write(method=method, params=params)

    async def serve(self, *, refuse_unknown: bool = True) -> None:
        """Reads until the peer hangs up. Pass `refuse_unknown=False` where another client answers its requests."""
        async with asyncio.TaskGroup() as tasks:
            try:
                async for text in self._incoming:
                    await self._receive(text, tasks, refuse_unknown)
            except ConnectionError as error:
                log.info("%s hung up: %s", self._peer, error)
            finally:
                self._open = False
                for answer in self._calls.values():
                    if not answer.done():
                        answer.set_exception(self._gone())
                for task in self._answering.values():
                    task.cancel()

    async def _receive(self, text: bytes, tasks: asyncio.TaskGroup, refuse_unknown: bool) -> None:
        try:
            frame = msgspec.json.decode(text, type=_Frame)
            if frame.method is None:
                if (answer := self._calls.get(frame.id)) and not answer.done():
                    answer.set_result(frame)
            elif take := self._diverted.get(frame.method):
                take(text)
            elif frame.id is None:
                if frame.method in self._handlers:
                    await self._handle(frame.method, frame.params)
            elif refuse_unknown or frame.method in self._handlers:
                self._answering[frame.id] = tasks.create_task(self._answer(frame.id, frame.method, frame.params))
        except (msgspec.DecodeError, CotalError) as error:
            # A host's next version may send what this one cannot read. That must not end the person's session.
            log.warning("Skipped a message from %s: %s", self._peer, error)

    async def _handle(self, method: str, params: msgspec.Raw) -> object:
        shape, handler = self._handlers[method]
        try:
            result = handler(msgspec.json.decode(params, type=shape))
        except msgspec.ValidationError as error:
            self._misread(f"{method}: {error}")
            raise
        return await result if inspect.isawaitable(result) else result

    async def _answer(self, key: int | str, method: str, params: msgspec.Raw) -> None:
        try:
            if method in self._handlers:
                outcome = {"result": await self._handle(method, params)}
            else:
                outcome = {"error": RpcFailure(_UNKNOWN_METHOD, f"There is no method {method}.")}
        except (msgspec.DecodeError, CotalError) as error:
            outcome = {"error": RpcFailure(_FAILED, str(error))}
        finally:
            self._answering.pop(key, None)
        try:
            await self._write(id=key, **outcome)
        except CotalError as error:
            log.info("Could not answer %s: %s", method, error)

    def _cancel(self, cancelled: _Cancelled) -> None:
        if task := self._answering.pop(cancelled.request_id, None):
            task.cancel()

    async def _write(self, **fields: object) -> None:
        if not self._open:
            raise self._gone()
        try:
            await self._send(msgspec.json.encode({"jsonrpc": "2.0", **fields}))
        except ConnectionError as error:
            raise self._gone() from error

    def _gone(self) -> CotalError:
        return CotalError(f"{self._peer} closed its connection; start the agent again.", "unavailable", "unknown")
