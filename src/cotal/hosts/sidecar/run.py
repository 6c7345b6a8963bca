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
from cotal.agent.peer import Peer
from cotal.agent.session import Session, Wake, Waker
from cotal.hosts.condensing import Condenser, describe
from cotal.hosts.sidecar.launch import Order
from cotal.hosts.sidecar.listener import Serve, listening
from cotal.hosts.sidecar.processes import Processes
from cotal.hosts.sidecar.rpc import Rpc
from cotal.hosts.sidecar.tools import ToolServer
from cotal.mesh.tasks import first_of
from cotal.system import console, signals, sockets, stdio_bridge
from cotal.system.logs import log_to
from cotal.tools.catalog import INSTRUCTIONS, tools_for
from cotal.tools.presence import orientation_summary
from cotal.tools.protocol import ToolListing
from cotal.wire import limits
from cotal.wire.errors import CotalError
from cotal.wire.text import one_line
from cotal.workspace.children import shell_status
from cotal.workspace.variables import flag

T = TypeVar("T")

_NOT_READY = "the host is not ready"


class Sidecar:
    """What `drive` works with. All that it starts through here ends when it returns, or is cancelled by a signal."""

    def __init__(self, order: Order, peer: Peer, processes: Processes, cleanup: contextlib.AsyncExitStack) -> None:
        self.spec = order.spec
        self.program = order.program
        self.folder = Path(order.spec.folder)
        self.processes = processes
        self.session = Session(peer, self._wake, steers=True, mirrors=flag(os.environ, "COTAL_TRANSCRIPT"))
        self.session.hold(_NOT_READY)
        self.tasks = self.session.tasks
        self._waker: Waker | None = None
        self._cleanup = cleanup
        self._step_had_tools = False
        self._tools = tools_for(peer.identity.expected_rights(), automatic=True)
        self._condenser = Condenser(payloads=peer.identity.persona.event_payloads)

    # The host's ways in

    async def mcp(self, server: Callable[..., ToolServer] = ToolServer, *, bare_names: bool = False) -> list[str]:
        """Gives the command to hand the host as a stdio MCP server. See `ToolListing` for `bare_names`."""
        listing = ToolListing(self._tools, bare_names=bare_names)

        async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            await server(self.session, listing, writer.write).serve(reader)

        return [sys.executable, "-I", "-S", stdio_bridge.__file__, await self._listen("mcp", serve)]

    async def relay(self, setup: Callable[[Rpc], object], server: Callable[..., ToolServer] = ToolServer) -> str:
        """Gives the path of a socket for code inside the host: JSON-RPC, one message a line.

        `tools/list`, `tools/call` and their cancelling work as in MCP. `setup` adds the adapter's own methods.
        """

        async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            rpc = Rpc.over_lines("The host", reader, writer)
            tools = server(self.session, ToolListing(self._tools), writer.write)
            for method in ("tools/list", "tools/call", "notifications/cancelled"):
                rpc.divert(method, tools.feed)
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

    # Waking

    def ready(self, wake: Waker) -> None:
        """The host can take a wake from now on. It is also called mid-turn, when `session.busy` is true."""
        self._waker = wake
        self.session.lift(_NOT_READY)

    def not_ready(self) -> None:
        self.session.hold(_NOT_READY)

    async def _wake(self, wake: Wake) -> None:
        assert self._waker
        await self._waker(wake)

    # Text for the model

    @property
    def system_prompt(self) -> str:
        """For a host that shows its model no MCP instructions."""
        return f"{self.spec.persona}\n\n{INSTRUCTIONS}".strip()

    async def card(self) -> str:
        """What the agent must know again after a compaction."""
        try:
            return "\n".join(await orientation_summary(self.session.peer))
        except CotalError as error:
            return f"You are not on the Cotal mesh just now. {error}"

    # What the agent does, for its presence and its transcript

    def tool_started(self, key: str, tool: str, arguments: object) -> None:
        self._step_had_tools = True
        self.session.tool_started(describe(tool, arguments))
        self.session.mirror(self._condenser.call(key, tool, arguments))

    def tool_ended(self, key: str, output: str, *, failed: bool = False) -> None:
        self.session.mirror(self._condenser.result(key, output, failed=failed))

    def step_ended(self, interrupt: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """The tools of one model response have finished. Where a host does not wait for us, a pause takes hold here."""
        goes_on, self._step_had_tools = self._step_had_tools, False
        if goes_on and self.session.halts():
            self.tasks.start(self._halt(interrupt))

    async def _halt(self, interrupt: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """A host may miss an interrupt that falls between two of its steps."""
        while self.session.busy and self.session.peer.brake.applied:
            await interrupt()
            await asyncio.sleep(1)

    def used(self, tokens: int) -> None:
        """Adds to the count of tokens that the agent has used."""
        beacon = self.session.peer.beacon
        beacon.set(tokens=(beacon.presence.tokens or 0) + tokens)

    # The host's processes

    async def until(self, work: Awaitable[T], server: Process) -> T:
        """The result of `work`, unless the server exits first: then a CotalError quotes its last words."""
        return await first_of(self._fail_on_exit(server), work)

    async def _fail_on_exit(self, server: Process) -> NoReturn:
        await server.wait()
        said = one_line(" ".join(self.processes.log.read_text(errors="replace").strip().splitlines()[-3:]), 400)
        name = Path(self.program.path).name
        raise CotalError(f"{name} exited with status {server.returncode}{said and f': {said}'}", "unavailable")

    async def attend(self, host: Process, server: Process | None = None) -> int:
        """Reports `host` as the agent's process, and gives its exit status once it has ended."""
        self.session.peer.beacon.set(host_pid=host.pid)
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
        sys.exit(one_line(str(error), 1000))


async def _run(order: Order, drive: Drive) -> int:
    log = Path(order.spec.folder, "host.log")
    async with Processes(log) as processes, Peer(resolve(os.environ)) as peer, contextlib.AsyncExitStack() as cleanup:
        sidecar = Sidecar(order, peer, processes, cleanup)
        await cleanup.enter_async_context(sidecar.session)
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
