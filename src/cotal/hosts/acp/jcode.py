"""Describes jcode, whose ACP mode is a thin client of its daemon.

It takes MCP servers only from `mcp.json` in its home. So each agent gets a daemon of its own, and a home that holds
that file and links to everything else in the person's.
"""

import asyncio
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from cotal.hosts.acp.launch import Acp, AgentStart
from cotal.hosts.acp.protocol import McpServer, ToolCall
from cotal.hosts.host import LaunchSpec, Program, settings_folder
from cotal.hosts.sidecar.launch import PROVIDER_VARIABLES
from cotal.system import sockets
from cotal.system.conventions import user_config_home
from cotal.wire.errors import CotalError
from cotal.workspace.files import write_text

if TYPE_CHECKING:
    from cotal.hosts.sidecar.run import Sidecar

_OF_ONE_DAEMON = ("mcp.json", "mcp-schema-cache.json", "servers.json")


class _JcodeMcpFile(msgspec.Struct, frozen=True, rename="camel"):
    mcp_servers: dict[str, object] = {}
    servers: dict[str, object] = {}


class Jcode(Acp):
    name = command = title = "jcode"
    install = "brew install 1jehuang/jcode/jcode"
    oldest = tested = (0, 67, 1)
    supports = frozenset({"model", "prompt", "continue"})
    inherits = ("JCODE_*", *PROVIDER_VARIABLES)
    withholds = ("JCODE_SOCKET", "JCODE_API_SOCKET", "JCODE_RUNTIME_DIR")
    model_in_arguments = keeps_failed_prompts = True

    def check(self, spec: LaunchSpec, program: Program, environ: Mapping[str, str]) -> None:
        if not sockets.UNIX_SOCKETS:
            raise CotalError("Cotal needs Unix sockets to run jcode: use WSL, or another host.", "unimplemented")

    def arguments(self, spec: LaunchSpec) -> list[str]:
        return ["--no-update", "acp"]

    async def prepare(self, sidecar: "Sidecar", server: McpServer) -> AgentStart:
        """Starts the daemon. One that `jcode acp` started by itself would outlive the agent."""
        spec, run = sidecar.spec, Path(sidecar.socket_address("jcode-debug.sock")).parent  # its longest socket name
        env = {
            "JCODE_HOME": str(_make_home(spec, server)),
            "JCODE_RUNTIME_DIR": str(run),
            "JCODE_ACP_TOOL_PROFILE": "full",  # the default hides every MCP tool
            "JCODE_NO_TELEMETRY": "1",  # or each launch would report itself as a new install
            **({"JCODE_MODEL": spec.model} if spec.model else {}),
        }
        daemon = await sidecar.processes.server([sidecar.program.path, "--no-update", "serve"], env)
        await sidecar.until(_appears(run / "jcode.sock"), daemon)
        return AgentStart(self.arguments(spec), env)

    def after_turn(self, spec: LaunchSpec) -> None:
        """Moves back a login that jcode has renewed in place of its link. The person's old one no longer works."""
        for file in Path(spec.folder, "jcode").glob("*auth*.json"):
            if not file.is_symlink() and (theirs := _their_home() / file.name).exists():
                write_text(theirs, file.read_text(), private=True)
                file.unlink()
                file.symlink_to(theirs)

    def named(self, call: ToolCall) -> tuple[str, object]:
        """Undoes the spaces that jcode puts in an MCP tool's title."""
        title = call.title or ""
        return super().named(replace(call, title=title.replace(" ", "_")) if title.startswith("mcp  ") else call)


def _their_home() -> Path:
    return settings_folder(os.environ, "JCODE_HOME", ".jcode").absolute()


def _make_home(spec: LaunchSpec, server: McpServer) -> Path:
    theirs, home = _their_home(), Path(spec.folder, "jcode")
    file = theirs / "mcp.json"
    try:
        own = msgspec.json.decode(file.read_text("utf-8-sig"), type=_JcodeMcpFile) if file.exists() else _JcodeMcpFile()
    except (OSError, ValueError) as error:
        raise CotalError(f"jcode's MCP servers in {file} cannot be read ({error}); correct that file.") from error
    spec.write("jcode/mcp.json", json.dumps({"mcpServers": own.servers | own.mcp_servers | server.entry()}))
    links = {entry.name: entry for entry in theirs.glob("*") if entry.name not in _OF_ONE_DAEMON}
    if not os.environ.get("JCODE_HOME"):  # with that set, it looks here for its API keys and other tools' logins
        links |= {"config": user_config_home(), "external": Path.home()}
    for name, target in links.items():
        if target.exists():
            (home / name).symlink_to(target)
    return home


async def _appears(socket: Path) -> None:
    while not socket.exists():
        await asyncio.sleep(0.02)
