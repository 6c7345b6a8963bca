"""The running sidecar. An adapter's run-time side is one function, `drive(sidecar)`, which it passes to `main`."""

import asyncio
import contextlib
import os
import sys
from asyncio.subprocess import Process
from collections.abc import Awaitable, Callable, Coroutine
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import msgspec

from cotal.agent.identity import resolve
from cotal.agent.session import Session
from cotal.hosts import catalog
from cotal.hosts.sidecar.launch import Order
from cotal.hosts.sidecar.processes import Processes
from cotal.hosts.sidecar.rpc import Rpc
from cotal.hosts.sidecar.tools import Serve, ToolServer, listening
from cotal.mesh.nursery import first_of, wait_for
from cotal.system import console, signals, sockets, stdio_bridge
from cotal.system.logs import log_to
from cotal.tools.catalog import INSTRUCTIONS, tools_for
from cotal.tools.protocol import ToolListing
from cotal.wire import limits
from cotal.wire.errors import CotalError
from cotal.wire.text import one_line
from cotal.workspace.children import shell_status
from cotal.workspace.variables import flag

T = TypeVar("T")
LISTING_SECONDS = 30


class Sidecar:
    """What `drive` works with. All that it starts through here ends when it returns, or is cancelled by a signal."""

    def __init__(
        self, order: Order, session: Session, processes: Processes, cleanup: contextlib.AsyncExitStack
    ) -> None:
        self.spec = order.spec
        self.program = order.program
        self.folder = Path(order.spec.folder)
        self.processes = processes
        self.session = session
        self.nursery = session.nursery
        self._cleanup = cleanup
        self._listed = asyncio.Event()
        self._tools = tools_for(session.peer.identity.expected_rights(), automatic=True)

    # The host's ways in

    async def mcp(self, server: Callable[..., ToolServer] = ToolServer, *, bare_names: bool = False) -> list[str]:
        """Gives the command to hand the host as a stdio MCP server. See `ToolListing` for `bare_names`."""
        listing = ToolListing(self._tools, bare_names=bare_names)

        async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            await server(self.session, listing, writer.write).serve(reader, self._listed)

        return [sys.executable, "-I", "-S", stdio_bridge.__file__, await self._listen("mcp", serve)]

    async def tools_listed(self) -> None:
        """Waits until the host has asked the MCP server for its tools. Without them the agent could answer nobody."""
        if not await wait_for(self._listed, LISTING_SECONDS):
            raise CotalError(
                f"{Path(self.program.path).name} did not load Cotal's tools within {LISTING_SECONDS} seconds; "
                "check that its settings allow a stdio MCP server named cotal.",
                "failed-precondition",
            )

    async def relay(self, setup: Callable[[Rpc], object], server: Callable[..., ToolServer] = ToolServer) -> str:
        """Gives the path of a socket for code inside the host: JSON-RPC, one message a line.

        `tools/list`, `tools/call` and their cancelling work as in MCP. `setup` adds the adapter's own methods.
        """

        async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            rpc = Rpc.over_lines("The host", reader, writer)
            tools = server(self.session, ToolListing(self._tools), writer.write)
            for method in ("tools/list", "tools/call", "notifications/cancelled"):
                rpc.divert(method, tools.feed)
            rpc.on_misread(self.session.misread)
            setup(rpc)
            with contextlib.closing(tools):
                await rpc.serve()

        return await self._listen("relay", serve)

    async def _listen(self, name: str, serve: Serve) -> str:
        await self._cleanup.enter_async_context(listening(self.folder / name, serve))
        return self.socket_address(name)

    def socket_address(self, name: str) -> str:
        """Returns the path by which a host can reach, or make, the socket of that name in the launch folder."""
        return self._cleanup.enter_context(sockets.address(self.folder / name))

    # Text for the model

    @property
    def system_prompt(self) -> str:
        """The persona and the mesh's rules, for a host that shows its model no MCP instructions."""
        return f"{self.spec.persona}\n\n{INSTRUCTIONS} Your name is {self.session.peer.name}.".strip()

    # The host's processes

    async def until(self, work: Awaitable[T], server: Process) -> T:
        """Returns the result of `work`, unless the server exits first: then a CotalError quotes its last words."""
        return await first_of(self._fail_on_exit(server), work)

    async def _fail_on_exit(self, server: Process) -> NoReturn:
        await server.wait()
        said = one_line(" ".join(self.processes.log.read_text(errors="replace").strip().splitlines()[-3:]), 400)
        name = Path(self.program.path).name
        raise CotalError(f"{name} exited with status {server.returncode}{said and f': {said}'}", "unavailable")

    async def attend(self, host: Process, server: Process | None = None) -> int:
        """Reports `host` as the agent's process, and gives its exit status once it has ended."""
        self.session.describe(pid=host.pid)
        status = await (self.until(host.wait(), server) if server else host.wait())
        return shell_status(status)


Drive = Callable[[Sidecar], Coroutine[Any, Any, int]]


def main(drive: Drive) -> None:
    """Exits with the status that `drive` returns."""
    order = msgspec.json.decode(Path(sys.argv[1]).read_bytes(), type=Order)
    log_to(Path(order.spec.folder, "connector.log"), limits.LOG_BYTES, limits.LOGS_KEPT)  # the screen is taken
    try:
        with console.modes_restored():  # a host that is ended by a signal may leave the terminal raw
            sys.exit(asyncio.run(_run(order, drive)))
    except CotalError as error:
        untested = catalog.load(order.spec.host).untested(order.program)
        sys.exit(one_line(f"{error} {untested}." if untested else str(error), 1000))


async def _run(order: Order, drive: Drive) -> int:
    log = Path(order.spec.folder, "host.log")
    session = Session(resolve(os.environ), "steered", mirrors=flag(os.environ, "COTAL_TRANSCRIPT"))
    async with Processes(log) as processes, session, contextlib.AsyncExitStack() as cleanup:
        sidecar = Sidecar(order, session, processes, cleanup)
        driving, status = asyncio.create_task(drive(sidecar)), 1

        def stop(number: int) -> None:
            nonlocal status
            status = shell_status(-number)  # not 0, which would say that the agent meant to leave
            driving.cancel()

        signals.on_terminate(stop)
        signals.on_interrupt(lambda number: None if processes.has_terminal else stop(number))  # or it is the host's key
        with contextlib.suppress(asyncio.CancelledError):  # by a signal, or by a failure that leaving the block raises
            return await driving
    return status
