"""Runs an OpenCode server that only we and its terminal UI have the password for."""

import asyncio
import os
import re
import secrets

import msgspec

from cotal.hosts.opencode.http import HOST, Http
from cotal.hosts.opencode.launch import CONFIG, config
from cotal.hosts.opencode.v1 import OpenCodeV1
from cotal.hosts.opencode.v2 import OpenCodeV2
from cotal.hosts.patches import patched_files
from cotal.hosts.sidecar.rpc import Rpc
from cotal.hosts.sidecar.run import Sidecar, main
from cotal.hosts.sidecar.tools import ToolServer, relay_variables
from cotal.mesh.nursery import log
from cotal.tools.definition import Call, Tool

_LISTENING = re.compile(rb"listening on http://[\d.]+:(\d+)")
_WRITERS = ("write", "edit", "patch", "apply_patch")


class _OpenCodeToolCall(msgspec.Struct, frozen=True):
    tool: str
    path: str
    patch: str


async def drive(sidecar: Sidecar) -> int:
    spec, program = sidecar.spec, sidecar.program

    class OpenCodeTools(ToolServer):
        def by_subagent(self, call: Call) -> bool:
            """Returns whether a subagent calls. OpenCode 1 does not say, so there it is enough that one runs."""
            caller = call.meta.get("ai.opencode/sessionID", conversation.id)
            return caller != conversation.id or "task" in conversation.calls.values()

        async def run(self, tool: Tool, call: Call) -> str:
            await conversation.catch_up_with_call()
            return await super().run(tool, call)

    async def guard_write(call: _OpenCodeToolCall) -> str | None:
        paths = [call.path, *patched_files(call.patch)] if call.tool in _WRITERS else []
        return await sidecar.session.before_write(paths, spec.cwd)

    def connected(rpc: Rpc) -> None:
        def terminal_is_up(_: object) -> None:
            conversation.terminal = rpc

        rpc.on("tool_call", _OpenCodeToolCall, guard_write)
        rpc.on("terminal", object, terminal_is_up)

    password = secrets.token_urlsafe(24)
    env = {
        "OPENCODE_SERVER_PASSWORD": password,
        CONFIG: config(spec, program, await sidecar.mcp(OpenCodeTools, bare_names=True), os.environ),
        **relay_variables(await sidecar.relay(connected)),
    }
    plugin = {}
    if program.version < (2,):
        # With any plugin it waits for an npm install of its own, whose retries take over a minute with no network.
        plugin = {"npm_config_fetch_retries": "0", "COTAL_NPM_RETRIES": "0"}
    server = await sidecar.processes.piped([program.path, "serve", "--hostname", HOST, "--port", "0"], env | plugin)
    assert server.stdout
    port = asyncio.get_running_loop().create_future()
    sidecar.nursery.start(_read_output(server.stdout, port))
    http = Http(await sidecar.until(port, server), password)
    conversation = (OpenCodeV2 if program.version >= (2,) else OpenCodeV1)(sidecar, http)
    await sidecar.until(conversation.open(), server)
    async with http.events(conversation.events) as events:
        reading = sidecar.nursery.start(conversation.read(events))
        try:
            screen = await sidecar.processes.terminal([program.path, *conversation.attach()], env)
            if spec.prompt:
                await conversation.post(spec.prompt)
            sidecar.session.ready()
            return await sidecar.attend(screen, server)
        finally:
            sidecar.session.not_ready()
            reading.cancel()


async def _read_output(output: asyncio.StreamReader, port: asyncio.Future[int]) -> None:
    """Reads the server's output to its end, or the server would stall on a full pipe."""
    async for line in output:
        if not port.done() and (match := _LISTENING.search(line)):
            port.set_result(int(match[1]))
        else:
            log.info("OpenCode said: %s", line.decode(errors="replace").rstrip())


if __name__ == "__main__":
    main(drive)
