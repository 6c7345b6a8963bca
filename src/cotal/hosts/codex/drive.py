"""Runs Codex as an app server that we talk to, and its terminal UI as a second client of that server."""

import contextlib
from collections.abc import AsyncIterator

from websockets.asyncio.client import ClientConnection
from websockets.exceptions import ConnectionClosed

from cotal.hosts.claude.hooks import deny
from cotal.hosts.codex.addresses import LoopbackAddress, SocketAddress
from cotal.hosts.codex.conversation import CodexConversation
from cotal.hosts.codex.sandbox import commit_profile
from cotal.hosts.codex.settings import COMMAND_HOOK, WRITE_HOOK, overrides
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
            elif frame.method == "tools/call" and frame.params and frame.params.name == COMMAND_HOOK:
                self.guard_keys(frame, str((frame.params.arguments or {}).get("command")))
            else:
                super().receive(frame)

        def guard_keys(self, request: Frame, command: str) -> None:
            denied = any(words in command for words in sidecar.spec.denied_words)
            self.answer(request, deny("Access to the keys of Cotal is denied.") if denied else "")

        async def guard_write(self, request: Frame, hook: dict[str, object]) -> None:
            warning = await self.session.before_write(patched_files(str(hook.get("patch"))), str(hook.get("cwd", "")))
            self.answer(request, deny(warning) if warning else "")  # Codex's hooks answer in Claude Code's format

        def by_subagent(self, call: Call) -> bool:
            return call.meta.get("threadId") != conversation.thread

    codex, log = sidecar.program.path, sidecar.processes.log
    address = SocketAddress(sidecar.socket_address("codex")) if sockets.UNIX_SOCKETS else LoopbackAddress(log)
    settings = overrides(sidecar.spec, await sidecar.mcp(CodexTools), await commit_profile(sidecar))
    server = await sidecar.processes.server([codex, "app-server", *address.server_flags, *settings])
    async with await sidecar.until(address.connect(), server) as socket:
        conversation = CodexConversation(sidecar, rpc := _rpc_over(socket))
        # Approvals are asked of every client. They are the person's to answer, so we stay silent.
        sidecar.nursery.start(rpc.serve(refuse_unknown=False))
        await sidecar.until(conversation.open(), server)
        resume = [codex, "resume", *address.client_flags, conversation.thread]
        screen = await sidecar.processes.terminal(resume, address.client_variables)
        try:
            if sidecar.spec.prompt:
                await conversation.prompt(sidecar.spec.prompt)
            sidecar.session.ready()
            return await sidecar.attend(screen, server)
        finally:
            sidecar.session.not_ready()
            await conversation.interrupt()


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
