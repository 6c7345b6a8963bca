"""Runs Codex as an app server that we talk to, and its terminal UI as a second client of that server."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from pathlib import Path

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed

from cotal.hosts.claude.hooks import deny
from cotal.hosts.codex.conversation import CodexConversation
from cotal.hosts.codex.sandbox import commit_profile
from cotal.hosts.codex.settings import WRITE_HOOK, overrides
from cotal.hosts.patches import patched_files
from cotal.hosts.sidecar.rpc import Rpc
from cotal.hosts.sidecar.run import Sidecar, main
from cotal.hosts.sidecar.tools import ToolServer
from cotal.system import sockets
from cotal.tools.definition import Call
from cotal.tools.protocol import Frame


async def drive(sidecar: Sidecar) -> int:
    class CodexTools(ToolServer):
        def receive(self, frame: Frame) -> None:
            if frame.method == "tools/call" and frame.params and frame.params.name == WRITE_HOOK:
                sidecar.nursery.start(self.guard_write(frame, frame.params.arguments or {}))
            else:
                super().receive(frame)

        async def guard_write(self, request: Frame, hook: dict[str, object]) -> None:
            warning = await self.session.before_write(patched_files(str(hook.get("patch"))), str(hook.get("cwd", "")))
            self.answer(request, deny(warning) if warning else "")  # Codex's hooks answer in Claude Code's format

        def by_subagent(self, call: Call) -> bool:
            return call.meta.get("threadId") != conversation.thread

    codex, path = sidecar.program.path, sidecar.socket_address("codex")
    settings = overrides(sidecar.spec, await sidecar.mcp(CodexTools), await commit_profile(sidecar))
    server = await sidecar.processes.server([codex, "app-server", "--listen", f"unix://{path}", *settings])
    async with await sidecar.until(_connect(Path(path)), server) as socket:
        conversation = CodexConversation(sidecar, rpc := _rpc_over(socket))
        # Approvals are asked of every client. They are the person's to answer, so we stay silent.
        sidecar.nursery.start(rpc.serve(refuse_unknown=False))
        await sidecar.until(conversation.open(), server)
        screen = await sidecar.processes.terminal([codex, "resume", "--remote", f"unix://{path}", conversation.thread])
        try:
            if sidecar.spec.prompt:
                await conversation.prompt(sidecar.spec.prompt)
            sidecar.session.ready()
            return await sidecar.attend(screen, server)
        finally:
            sidecar.session.not_ready()
            await conversation.interrupt()


async def _connect(path: Path) -> ClientConnection:
    """Connects to the app server's WebSocket once it listens, which it does not announce."""
    while True:
        with contextlib.suppress(FileNotFoundError, ConnectionRefusedError):
            # No pings: they would time out while the person has the job suspended.
            return await connect(
                "ws://localhost/",
                sock=sockets.connect(path),
                proxy=None,
                compression=None,
                max_size=None,
                ping_interval=None,
                open_timeout=None,
                close_timeout=0.2,
            )
        await asyncio.sleep(0.02)


def _rpc_over(socket: ClientConnection) -> Rpc:
    async def incoming() -> AsyncIterator[bytes]:
        with contextlib.suppress(ConnectionClosed):
            while True:
                yield await socket.recv(decode=False)

    async def send(data: bytes) -> None:
        try:
            await socket.send(data, text=True)
        except ConnectionClosed as error:
            raise ConnectionResetError from error

    return Rpc("Codex", incoming(), send)


if __name__ == "__main__":
    main(drive)
