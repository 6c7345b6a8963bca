"""Runs Codex as an app server that we talk to, and its terminal UI as a second client of that server."""

from pathlib import Path

from cotal.hosts.claude.hooks import deny
from cotal.hosts.codex.connection import dial, rpc_over
from cotal.hosts.codex.conversation import Conversation
from cotal.hosts.codex.settings import WRITE_HOOK, overrides
from cotal.hosts.patches import patched_files
from cotal.hosts.sidecar.run import Sidecar, main
from cotal.hosts.sidecar.tools import ToolServer
from cotal.tools.definition import Call
from cotal.tools.protocol import Frame


async def drive(sidecar: Sidecar) -> int:
    conversation = Conversation(sidecar)

    class Tools(ToolServer):
        def receive(self, frame: Frame) -> None:
            if frame.method == "tools/call" and frame.params and frame.params.name == WRITE_HOOK:
                sidecar.tasks.start(self.guard_write(frame, frame.params.arguments or {}))
            else:
                super().receive(frame)

        async def guard_write(self, request: Frame, hook: dict[str, object]) -> None:
            held = await self.session.before_write(patched_files(str(hook.get("patch"))), str(hook.get("cwd", "")))
            self.answer(request, deny(held) if held else "")  # Codex's hooks answer in Claude Code's format

        def by_subagent(self, call: Call) -> bool:
            return call.meta.get("threadId") != conversation.thread

    codex, path = sidecar.program.path, sidecar.socket_address("codex")
    settings = overrides(sidecar.spec, await sidecar.mcp(Tools))
    server = await sidecar.processes.server([codex, "app-server", "--listen", f"unix://{path}", *settings])
    async with await sidecar.until(dial(Path(path)), server) as socket:
        conversation.listen(rpc_over(socket))
        # Approvals are asked of every client. They are the person's to answer, so we stay silent.
        sidecar.tasks.start(conversation.rpc.serve(refuse_unknown=False))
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


if __name__ == "__main__":
    main(drive)
