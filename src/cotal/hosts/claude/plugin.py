"""The plugin that lets a hand-started `claude` join. Claude Code's own commands make every change to its settings."""

import shutil
import subprocess
import zlib
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import msgspec

from cotal import __version__
from cotal.hosts import catalog
from cotal.hosts.claude import hooks
from cotal.hosts.claude.launch import Claude, can_relay, connector_command, mcp_server
from cotal.hosts.claude.routes import MARKETPLACE, PLUGIN, PLUGIN_ID, relay_files
from cotal.system.programs import direct_command
from cotal.wire.errors import CotalError
from cotal.wire.text import one_line
from cotal.workspace.files import make_private_folder, write_text
from cotal.workspace.project import cotal_home

_LOCAL = ("--scope", "local")


class _Installed(msgspec.Struct, frozen=True):
    id: str
    enabled: bool = False  # in this project; other projects' installs are listed too


def install(project: Path, environ: Mapping[str, str]) -> None:
    program = catalog.find(Claude(), environ)
    run = partial(_run, program.path, project, environ)
    run("marketplace", "add", str(_write_marketplace(relayed=can_relay(program))), *_LOCAL)
    run("install", PLUGIN_ID, *_LOCAL)
    run("update", PLUGIN_ID, *_LOCAL)


def uninstall(project: Path, environ: Mapping[str, str]) -> bool:
    """Removes the plugin from a project, and returns whether it was there."""
    run = partial(_run, catalog.find(Claude(), environ).path, project, environ)

    def installs() -> list[_Installed]:
        return [one for one in msgspec.json.decode(run("list", "--json"), type=list[_Installed]) if one.id == PLUGIN_ID]

    if not any(one.enabled for one in installs()):
        return False
    run("uninstall", PLUGIN_ID, *_LOCAL)
    if not installs():  # removing the marketplace uninstalls the plugin from every project
        run("marketplace", "remove", MARKETPLACE, *_LOCAL)
    return True


def _write_marketplace(*, relayed: bool) -> Path:
    folder = cotal_home() / "claude-plugin"
    make_private_folder(folder.parent)
    meeting = cotal_home() / "claude-sessions"
    plugin = {
        "name": "cotal",
        "description": "Joins a Cotal mesh when COTAL_NAME, COTAL_AGENT_FILE or COTAL_LINK is set",
        "mcpServers": {"cotal": mcp_server(connector_command(PLUGIN, meeting))},
        "hooks": hooks.settings(PLUGIN, meeting),
    }
    shutil.rmtree(folder / "cotal/hooks", ignore_errors=True)
    module = relay_files(PLUGIN, meeting) if relayed else {}
    for path, text in module.items():
        write_text(folder / "cotal" / path, text)
    # Claude Code copies a plugin again only when its version changes, and ours holds this Python's path.
    plugin["version"] = f"{__version__}-{zlib.crc32(msgspec.json.encode([plugin, module])):08x}"
    listing = {"name": MARKETPLACE, "owner": {"name": "Cotal"}, "plugins": [{"name": "cotal", "source": "./cotal"}]}
    for path, content in ((".claude-plugin/marketplace.json", listing), ("cotal/.claude-plugin/plugin.json", plugin)):
        write_text(folder / path, msgspec.json.format(msgspec.json.encode(content).decode()))
    return folder


def _run(claude: str, project: Path, environ: Mapping[str, str], *command: str) -> str:
    argv = direct_command([claude, "plugin", *command], environ)
    done = subprocess.run(
        argv, cwd=project, env=environ, stdin=subprocess.DEVNULL, capture_output=True, encoding="utf-8"
    )
    if done.returncode:
        said = one_line(done.stderr or done.stdout, 400)
        raise CotalError(f"`claude plugin {command[0]}` failed ({said}); fix that and run this again.")
    return done.stdout
