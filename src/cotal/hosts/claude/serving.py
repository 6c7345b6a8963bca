"""The running connector: the MCP server that also takes the hooks, and the socket that the start hook calls."""

import asyncio
import contextlib
import os
import shutil
import socket
from collections.abc import Iterator
from pathlib import Path

import msgspec

from cotal.agent.identity import Identity
from cotal.agent.session import Session
from cotal.hosts.claude import hooks, status
from cotal.hosts.claude.conversation import ClaudeConversation, RequestId
from cotal.hosts.claude.folders import config_folder
from cotal.hosts.claude.hooks import Hook
from cotal.hosts.claude.routes import Route
from cotal.hosts.claude.start_hook import SOCKET
from cotal.hosts.claude.transcript import ClaudeTranscript
from cotal.hosts.claude.waking import Waker
from cotal.inbox.paging import Page
from cotal.inbox.state import Wake
from cotal.mesh.nursery import log, wait_for
from cotal.system import sockets
from cotal.tools import protocol
from cotal.tools.catalog import INSTRUCTIONS
from cotal.tools.connector import notify_channel
from cotal.tools.definition import Call
from cotal.tools.presence import orientation_summary
from cotal.tools.server import Server, serve_stdio
from cotal.wire.errors import CotalError
from cotal.workspace.files import make_private_folder

_TOOL_USE_ID = "claudecode/toolUseId"  # on every call that a model makes, and on no hook's
_ADOPT_SECONDS = 0.3  # from our tool list to Claude Code having it in place
_START_SECONDS = 5


class ClaudeServer(Server):
    def __init__(self, session: Session, listing: protocol.ToolListing, route: Route, waker: Waker) -> None:
        super().__init__(session, listing, protocol.write_stdout)
        self.conversation = ClaudeConversation(session, route, waker)
        self.transcript = ClaudeTranscript(payloads=session.peer.identity.persona.event_payloads)
        self.hooked = asyncio.Event()
        self._waker = waker
        self._greeted = asyncio.Event()
        self._adopted = asyncio.Event()

    def receive(self, frame: protocol.Frame) -> None:
        params = frame.params
        if not (frame.method == "tools/call" and params and params.name == hooks.TOOL) or _TOOL_USE_ID in params.meta:
            return super().receive(frame)
        try:
            hook = msgspec.convert(params.arguments, Hook)
            output = self.conversation.handle(hook, frame.id)
        except msgspec.DecodeError as error:
            return self.answer(frame, f"Cotal could not read this hook: {error}.", failed=True)
        if hook.about_to_write and not self.session.paused:
            self.session.nursery.start(self._guard_write(frame, hook))
        else:
            self.answer(frame, output)
        self.transcript.grew(hook.transcript_path)
        return self.hooked.set()

    async def _guard_write(self, request: protocol.Frame, hook: Hook) -> None:
        warning = await self.session.before_write([hook.about_to_write], hook.cwd)
        with contextlib.suppress(BrokenPipeError):  # the host has gone
            self.answer(request, hooks.deny(warning) if warning else "")

    def cancelled(self, request: RequestId) -> None:
        if request is not None:  # Claude Code cancels a call that timed out, and ignores the answer
            self.session.lost(request)
        super().cancelled(request)

    def by_subagent(self, call: Call) -> bool:
        return call.meta.get(_TOOL_USE_ID) in self.conversation.subagent_calls

    def delivered(self, call: Call, page: Page) -> None:
        self.conversation.returned(call.id, page)

    async def start(self) -> None:
        """Lets wakes begin, even with no start hook: none comes after a reconnect from /mcp, or with hooks off."""
        await self.listed.wait()
        await asyncio.sleep(_ADOPT_SECONDS)
        self._adopted.set()
        await wait_for(self._greeted, _START_SECONDS)
        self.session.ready()

    async def answer_start_hooks(self, listener: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        while True:
            connection, _ = await loop.sock_accept(listener)
            reader, writer = await asyncio.open_connection(sock=connection)
            try:
                with contextlib.closing(writer):
                    writer.write((await self._greet(msgspec.json.decode(await reader.read(), type=Hook))).encode())
                    await writer.drain()
            except (OSError, msgspec.DecodeError) as error:
                log.warning("The start hook was not answered: %s", error)
            self._greeted.set()

    async def _greet(self, hook: Hook) -> str:
        """Answers SessionStart with the mesh's rules, since a turn that a wake opened gets no MCP instructions."""
        if hook.agent_id:
            return ""
        self.conversation.started(hook)
        self.transcript.started(hook.transcript_path)
        try:
            async with asyncio.timeout(_START_SECONDS):
                card = await orientation_summary(self.session.peer)
        except (CotalError, TimeoutError) as error:
            card = [f"The mesh has not answered yet; cotal_orientation tries again. {error}"]
        await self._adopted.wait()
        context = "\n".join([INSTRUCTIONS, *card])
        return hooks.answer("SessionStart", additionalContext=context, watchPaths=[str(self._waker.file)])


@contextlib.contextmanager
def _meeting_place(folder: Path) -> Iterator[socket.socket]:
    make_private_folder(folder)
    try:
        with sockets.listen(folder / SOCKET) as listener:
            listener.setblocking(False)
            yield listener
    finally:
        shutil.rmtree(folder, ignore_errors=True)


async def serve(
    identity: Identity,
    listing: protocol.ToolListing,
    unread: bytes,
    route: Route,
    folder: Path,
    *,
    channel: bool,
    mirrors: bool,
) -> None:
    status_file = config_folder(os.environ) / "sessions" / f"{os.getppid()}.json"
    with _meeting_place(folder) as listener:
        waker = Waker(os.environ, folder / hooks.WAKE_FILE)

        async def wake(reason: Wake) -> None:
            if waker.unheard and (dialog := status.open_dialog(status_file)):
                session.blocked(dialog)
                server.hooked.set()
                return
            await waker.wake()
            if channel:
                await notify_channel(reason)

        async with Session(identity, "woken", mirrors=mirrors) as session:
            session.describe(host="claude", pid=os.getppid())
            server = ClaudeServer(session, listing, route, waker)
            session.wake_with(wake)
            session.nursery.start(server.start())
            session.nursery.start(server.answer_start_hooks(listener))
            session.nursery.start(status.watch(status_file, server.conversation, session, waker, server.hooked))
            session.nursery.start(server.transcript.follow(session))
            await serve_stdio(server, unread)
