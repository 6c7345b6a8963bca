"""The holder process. It runs in its manager's folder, where its socket is.

It leaves when no program is running and no client is connected, or on SIGTERM, which stops every program first.
"""

import asyncio
import json
from contextlib import closing, suppress
from pathlib import Path

import msgspec

from cotal.manager.terminals import protocol
from cotal.manager.terminals.terminal import Terminal
from cotal.mesh.nursery import log
from cotal.system import services, signals, sockets
from cotal.system.locks import pid_file
from cotal.system.logs import log_to
from cotal.wire import limits
from cotal.wire.errors import CotalError

_FIRST_CLIENT_SECONDS = 60  # its starter may be killed before it has connected


class Holder:
    """Answers requests about the terminals that it owns."""

    def __init__(self, tasks: asyncio.TaskGroup) -> None:
        self._tasks = tasks
        self._terminals: dict[str, Terminal] = {}
        self._clients = 0
        self._closing = False
        self._idle = asyncio.Event()

    async def serve(self, listener: sockets.Listener) -> None:
        signals.on_stop(lambda _: self._close())
        asyncio.get_running_loop().call_later(_FIRST_CLIENT_SECONDS, self._check_idle)
        with closing(await sockets.serve(listener, self._serve_client)):
            await self._idle.wait()

    async def _serve_client(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._clients += 1
        try:
            with closing(writer), suppress(ConnectionError, asyncio.IncompleteReadError):  # the client was killed
                request = await reader.readuntil()
                async with asyncio.TaskGroup() as tasks:
                    answering = tasks.create_task(self._answer(request, writer))
                    with suppress(ConnectionError):
                        await reader.read()
                    answering.cancel()
        finally:
            self._clients -= 1
            self._check_idle()

    async def _answer(self, line: bytes, writer: asyncio.StreamWriter) -> None:
        reply: protocol.Done[object] | protocol.Refused
        try:
            reply = protocol.Done(await self._handle(msgspec.convert(json.loads(line), protocol.Request)))
        except CotalError as error:
            reply = protocol.Refused(str(error), error.code)
        except Exception as error:
            log.exception("A request failed")
            reply = protocol.Refused(f"The terminal holder could not do that: {error}.", "internal")
        writer.write(msgspec.json.encode(reply) + b"\n")

    async def _handle(self, request: protocol.Request) -> object:
        if isinstance(request, protocol.List):
            return {terminal.id: terminal.pid for terminal in self._terminals.values()}
        if isinstance(request, protocol.Start):
            return self._start(request)
        terminal = self._terminals.get(request.terminal)
        if terminal is None:
            raise CotalError("That agent's terminal has closed; see cotal ps.", "not-found")
        match request:
            case protocol.Read(offset=offset):
                return await terminal.read(offset)
            case protocol.Snap():
                return terminal.snapshot()
            case protocol.Wait():
                return await terminal.wait()
            case protocol.Write(data=data):
                await terminal.write(data)
            case protocol.Resize(size=size):
                await terminal.resize(size)
            case protocol.Stop(graceful=graceful):
                terminal.stop(graceful)
            case protocol.Forget():
                terminal.stop(graceful=False)
                await terminal.wait()
                self._terminals.pop(terminal.id, None)
        return None

    def _start(self, request: protocol.Start) -> int:
        if self._closing:
            raise CotalError("The terminal holder is shutting down; try again.", "unavailable")
        if request.terminal not in self._terminals:
            self._terminals[request.terminal] = terminal = Terminal(request)
            self._tasks.create_task(terminal.run()).add_done_callback(lambda _: self._check_idle())
        return self._terminals[request.terminal].pid

    def _close(self) -> None:
        self._closing = True
        for terminal in self._terminals.values():
            terminal.stop(graceful=True)
        self._check_idle()

    def _check_idle(self) -> None:
        running = any(terminal.exit is None for terminal in self._terminals.values())
        if not running and (self._closing or not self._clients):
            self._idle.set()


async def _main() -> None:
    async with asyncio.TaskGroup() as tasks:
        await Holder(tasks).serve(services.service_listener(Path(protocol.SOCKET)))


if __name__ == "__main__":
    services.become_service()  # the manager then has no child to wait for, and can be killed with its whole tree
    with pid_file(Path("holder.pid")):
        log_to(Path("holder.log"), limits.LOG_BYTES, limits.LOGS_KEPT)
        asyncio.run(_main())
