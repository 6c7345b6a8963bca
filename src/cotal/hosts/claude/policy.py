"""Reads what an organisation's policy lets a launch do, so that Cotal keeps to it or else names it."""

import plistlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct

from cotal.hosts.claude.folders import config_folder
from cotal.hosts.claude.routes import LAUNCHED
from cotal.system.conventions import machine_settings
from cotal.wire.errors import CotalError

STABLE_COMMAND = ("cotal", "mcp")  # the same for every user and launch, so that a policy can list it

_FOLDER = machine_settings("ClaudeCode", in_etc="claude-code")
_PREFERENCES = Path("/Library/Managed Preferences/com.anthropic.claudecode.plist")
_MANAGED_SERVERS = _FOLDER / "managed-mcp.json"
_ENTRY = '{"command": "cotal", "args": ["mcp"]}'

# module: by --mcp-config, as usual.   command: by --mcp-config, as `cotal mcp`.
# registered: the user or the policy has given Claude Code `cotal mcp` already.
ConnectorRoute = Literal["module", "command", "registered"]


class _ServerRule(Struct, frozen=True, rename="camel"):
    server_name: str = ""
    server_command: tuple[str, ...] = ()


class ManagedSettings(Struct, frozen=True, rename="camel"):
    """The managed settings that bear on Cotal."""

    allowed_mcp_servers: tuple[_ServerRule, ...] | None = None
    denied_mcp_servers: tuple[_ServerRule, ...] = ()
    allow_managed_permission_rules_only: bool = False
    allow_managed_hooks_only: bool = False
    allow_managed_mods_only: bool = False
    disable_all_hooks: bool = False
    disable_sideload_flags: bool = False

    @property
    def loads_plugins(self) -> bool:
        return not (self.disable_sideload_flags or self.allow_managed_mods_only or self._bars_hooks)

    @property
    def _bars_hooks(self) -> bool:
        return self.allow_managed_hooks_only or self.disable_all_hooks

    def bars_added_servers(self) -> str | None:
        """Names the policy under which a launch cannot bring MCP servers of its own, if there is one."""
        if _MANAGED_SERVERS.exists():
            return str(_MANAGED_SERVERS)
        return "disableSideloadFlags" if self.disable_sideload_flags else None

    def connector_route(self, own_servers: Mapping[str, Any]) -> ConnectorRoute:
        """Chooses how Claude Code comes to run the connector, or raises if the policy leaves no way."""
        if LAUNCHED.server in {rule.server_name for rule in self.denied_mcp_servers} or any(
            rule.server_command == STABLE_COMMAND for rule in self.denied_mcp_servers
        ):
            raise refusal("deniedMcpServers", "bars Cotal's MCP server: ask its administrator to take `cotal` off it")
        allowed = self.allowed_mcp_servers
        commands = [rule.server_command for rule in allowed or () if rule.server_command]  # any rules out the names
        names = [rule.server_name for rule in allowed or ()]
        if allowed is not None and not (STABLE_COMMAND in commands if commands else LAUNCHED.server in names):
            rule = '{"serverCommand": ["cotal", "mcp"]}' if commands else '{"serverName": "cotal"}'
            raise refusal("allowedMcpServers", f"leaves out Cotal's MCP server: ask its administrator to add {rule}")
        if _MANAGED_SERVERS.exists():
            if not _is_connector(_read(_MANAGED_SERVERS).get("mcpServers", {}).get(LAUNCHED.server)):
                raise refusal(
                    _MANAGED_SERVERS, f'fixes its MCP servers: ask its administrator to add "cotal": {_ENTRY}'
                )
        elif not self.disable_sideload_flags:
            return "command" if commands else "module"
        elif not _is_connector(own_servers.get(LAUNCHED.server)):
            fix = "run `claude mcp add cotal -- cotal mcp` in this project"
            raise refusal("disableSideloadFlags", f"lets no launch add an MCP server: {fix}")
        return "registered"

    def drawbacks(self) -> list[str]:
        """Says what an agent does less well under this policy."""
        found = []
        if self._bars_hooks:
            name = "disableAllHooks" if self.disable_all_hooks else "allowManagedHooksOnly"
            found.append(f"The policy {name} turns off Cotal's hooks, so an agent always shows as idle.")
        elif not self.loads_plugins:
            name = "disableSideloadFlags" if self.disable_sideload_flags else "allowManagedModsOnly"
            found.append(
                f"The policy {name} turns off Cotal's plugin, so each DM adds more text, and `cotal compact` fails."
            )
        if self.allow_managed_permission_rules_only:
            found.append(
                "The policy allowManagedPermissionRulesOnly drops the rules that keep an agent from Cotal's keys."
            )
        return found


def refusal(policy: object, rest: str) -> CotalError:
    return CotalError(f"Your organisation's policy for Claude Code ({policy}) {rest}.", "failed-precondition")


def read_policy(environ: Mapping[str, str]) -> ManagedSettings:
    """Reads the first source of managed settings that has any. The user's own lists of servers add to its lists."""
    config = config_folder(environ)
    own_provider = any(name == "ANTHROPIC_BASE_URL" or name.startswith("CLAUDE_CODE_USE_") for name in environ)
    files = [_FOLDER / "managed-settings.json", *sorted(_FOLDER.glob("managed-settings.d/[!.]*.json"))]
    managed = (
        (not own_provider and _read(config / "remote-settings.json"))
        or _read(_PREFERENCES)
        or _merge([_read(file) for file in files])
    )
    lists = ("deniedMcpServers", *(() if managed.get("allowManagedMcpServersOnly") else ("allowedMcpServers",)))
    own = {key: value for key, value in _read(config / "settings.json").items() if key in lists}
    try:
        return msgspec.convert(_merge([managed, own]), ManagedSettings)
    except msgspec.ValidationError:  # Claude Code reports such a file itself
        return ManagedSettings()


def _read(file: Path) -> dict[str, Any]:
    try:
        data = file.read_bytes()
        found = _parse_plist(data) if file.suffix == ".plist" else msgspec.json.decode(data.decode("utf-8-sig"))
    except (OSError, ValueError):
        return {}
    return found if isinstance(found, dict) else {}


def _parse_plist(data: bytes) -> object:
    try:
        return plistlib.loads(data)
    except Exception as error:  # ExpatError for bad XML, but also AttributeError for a bad date, IndexError and others
        raise ValueError(error) from error


def _merge(sources: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Merges settings as Claude Code does: lists are joined, and otherwise the last value wins."""
    merged: dict[str, Any] = {}
    for source in sources:
        for key, value in source.items():
            joins = isinstance(value, list) and isinstance(merged.get(key), list)
            merged[key] = merged[key] + value if joins else value
    return merged


def _is_connector(server: object) -> bool:
    """Says whether an MCP server's entry runs `cotal mcp`, by any path."""
    match server:
        case {"command": str(command), "args": [*arguments]}:
            return (Path(command).name.removesuffix(".exe"), *arguments) == STABLE_COMMAND
    return False
