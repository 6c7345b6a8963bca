"""The plugin that lets a hand-started `claude` join. Claude Code's own commands make every change to its settings."""

import subprocess
import zlib
from collections.abc import Mapping
from pathlib import Path

import msgspec

from cotal import __version__
from cotal.hosts import catalog
from cotal.hosts.claude import hooks
from cotal.hosts.claude.launch import Claude, mcp_server
from cotal.hosts.claude.routes import MARKETPLACE, PLUGIN, PLUGIN_ID
from cotal.wire.errors import CotalError
from cotal.wire.text import one_line
from cotal.workspace.files import read_text, write_text
from cotal.workspace.project import cotal_home

SETTINGS = Path(".claude/settings.local.json")


class _Settings(msgspec.Struct, frozen=True, rename="camel"):
    enabled_plugins: dict[str, object] = {}
    extra_known_marketplaces: dict[str, object] = {}


def install(project: Path, environ: Mapping[str, str]) -> None:
    _settings(project)
    claude = catalog.find(Claude(), environ).path
    marketplace = _write_marketplace()
    for command in (("marketplace", "add", str(marketplace)), ("install", PLUGIN_ID), ("update", PLUGIN_ID)):
        _run(claude, command, project, environ)


def uninstall(project: Path, environ: Mapping[str, str]) -> bool:
    """Whether there was anything to remove."""
    settings = _settings(project)
    commands: list[tuple[str, ...]] = []
    if PLUGIN_ID in settings.enabled_plugins:
        commands.append(("uninstall", PLUGIN_ID))
    if MARKETPLACE in settings.extra_known_marketplaces:
        commands.append(("marketplace", "remove", MARKETPLACE))
    for command in commands:
        _run(catalog.find(Claude(), environ).path, command, project, environ)
    return bool(commands)


def _settings(project: Path) -> _Settings:
    file = project / SETTINGS
    try:
        return msgspec.json.decode((read_text(file).strip() if file.exists() else "") or "{}", type=_Settings)
    except msgspec.DecodeError as error:
        raise CotalError(f"{file} is not valid ({error}), so it was left alone; correct it first.") from error


def _write_marketplace() -> Path:
    folder = cotal_home() / "claude-plugin"
    folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    meeting = cotal_home() / "claude-sessions"
    plugin = {
        "name": "cotal",
        "description": "Joins a Cotal mesh when COTAL_NAME, COTAL_AGENT_FILE or COTAL_LINK is set",
        "mcpServers": {"cotal": mcp_server(PLUGIN, meeting)},
        "hooks": hooks.settings(PLUGIN, meeting),
    }
    # Claude Code copies a plugin again only when its version changes, and ours holds this Python's path.
    plugin["version"] = f"{__version__}-{zlib.crc32(msgspec.json.encode(plugin)):08x}"
    listing = {"name": MARKETPLACE, "owner": {"name": "Cotal"}, "plugins": [{"name": "cotal", "source": "./cotal"}]}
    for path, content in ((".claude-plugin/marketplace.json", listing), ("cotal/.claude-plugin/plugin.json", plugin)):
        write_text(folder / path, msgspec.json.format(msgspec.json.encode(content).decode()))
    return folder


def _run(claude: str, command: tuple[str, ...], project: Path, environ: Mapping[str, str]) -> None:
    done = subprocess.run(
        [claude, "plugin", *command, "--scope", "local"],
        cwd=project,
        env=environ,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    if done.returncode:
        said = one_line(done.stderr or done.stdout, 300)
        raise CotalError(f"`claude plugin {' '.join(command)}` failed ({said}); mend that and run this again.")
