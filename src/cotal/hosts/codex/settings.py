"""A launch as `-c key=value` arguments, which hold for every thread of one app server and are written nowhere."""

import hashlib
import json
import tomllib
from collections.abc import Mapping, Sequence

import msgspec

from cotal.hosts.host import LaunchSpec, settings_folder
from cotal.hosts.sidecar.launch import TOOL_SECONDS
from cotal.wire import limits
from cotal.wire.errors import CotalError
from cotal.wire.names import quote

SANDBOX_MODES = ("read-only", "workspace-write", "danger-full-access")
WRITE_HOOK, COMMAND_HOOK = "before_write", "before_command"  # tools that are not listed, so only the hooks call them
_FLAG_SOURCES = ("/<session-flags>/config.toml", r"C:\<session-flags>\config.toml")  # Codex's names for `-c`
_OURS = ("hooks.PreToolUse.", "hooks.state.", "mcp_servers.cotal.", "features.instant_interrupt.")


class _Service(msgspec.Struct, frozen=True):
    """The keys by which a model provider or an MCP server names environment variables."""

    env_key: str = ""
    bearer_token_env_var: str = ""
    env_http_headers: dict[str, str] = {}
    env_vars: tuple[object, ...] = ()

    def variables(self) -> list[str]:
        names = (self.env_key, self.bearer_token_env_var, *self.env_http_headers.values(), *self.env_vars)
        return [name for name in names if name and isinstance(name, str)]


class ConfigToml(msgspec.Struct, frozen=True):
    """The keys of the person's config.toml that a launch depends on."""

    model_provider: str = ""
    model_providers: dict[str, _Service] = {}
    mcp_servers: dict[str, _Service] = {}


def read_config(environ: Mapping[str, str]) -> ConfigToml:
    file = settings_folder(environ, "CODEX_HOME", ".codex") / "config.toml"
    try:
        return (
            msgspec.convert(tomllib.loads(file.read_text("utf-8-sig")), ConfigToml) if file.exists() else ConfigToml()
        )
    except (OSError, ValueError) as error:
        raise CotalError(f"Codex's settings in {file} cannot be read ({error}); correct that file.") from error


def overrides(
    spec: LaunchSpec, mcp_command: Sequence[str] = ("",), profile: Mapping[str, object] | None = None
) -> list[str]:
    """Returns the arguments, or refuses what Codex cannot be told. A permission `profile` replaces the sandbox mode."""
    if spec.permission_mode not in (None, *SANDBOX_MODES):
        modes = ", ".join(SANDBOX_MODES)
        raise CotalError(f"Codex has no permission mode {quote(spec.permission_mode)}; use one of {modes}.")
    asked = {"model": spec.model, "model_reasoning_effort": spec.variant, "sandbox_mode": spec.permission_mode}
    if profile:
        asked["sandbox_mode"] = None
    settings = {
        # Otherwise mail that arrives mid-turn throws away the answer that the model is writing.
        "features.instant_interrupt": False,
        **{key: value for key, value in asked.items() if value},
        "mcp_servers.cotal": {
            "command": mcp_command[0],
            "args": mcp_command[1:],
            "enabled": True,  # whatever the person's own entry of that name says
            "required": True,
            "default_tools_approval_mode": "approve",
            "omit_tools_from": ["deferred", "code_mode"],  # or the model is shown none of them
            "tool_timeout_sec": TOOL_SECONDS,
            # Under a model that is not in its catalog, Codex cuts the middle out of a result of 10,000 bytes.
            "tools": {tool: {"output_token_limit": limits.INBOX_BYTES} for tool in ("cotal_inbox", "cotal_ask")},
        },
        **_hooks(spec),
        **(profile or {}),
    }
    for key in spec.options:  # ours would take its place without a word
        if key == "hooks" or f"{key}.".startswith(_OURS):
            raise CotalError(f"Cotal sets {quote(key)} itself, so put yours in Codex's config.toml or leave it out.")
    # Codex reads `--opt key=value` as TOML where it can and as text where it cannot, just as it does for `-c`.
    pairs = [f"{key}={value if isinstance(value, str) else _toml(value)}" for key, value in spec.options.items()]
    pairs += [f"{key}={_toml(value)}" for key, value in settings.items()]
    return [argument for pair in pairs for argument in ("-c", pair)]


def _hooks(spec: LaunchSpec) -> dict[str, object]:
    """Returns our hooks with their hashes. Codex runs a hook only if its settings vouch for it in this way."""
    groups = [_hook("^apply_patch$", WRITE_HOOK, patch="${tool_input.command}", cwd="${cwd}")]
    if spec.denied_folders:
        # A `deny` in a permission profile would be stronger, but then even an approved command has no network.
        groups.append(_hook("^Bash$", COMMAND_HOOK, command="${tool_input.command}"))
    state: dict[str, object] = {}
    for index, group in enumerate(groups):
        hashed = {"event_name": "pre_tool_use", **group}
        text = json.dumps(hashed, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
        trust = {"trusted_hash": f"sha256:{hashlib.sha256(text.encode()).hexdigest()}"}
        state |= {f"{source}:pre_tool_use:{index}:0": trust for source in _FLAG_SOURCES}
    return {"hooks.PreToolUse": groups, "hooks.state": state}


def _hook(matcher: str, tool: str, **arguments: str) -> dict[str, object]:
    handler = {"type": "mcp_tool", "server": "cotal", "tool": tool, "input": arguments, "timeout": 5}
    return {"matcher": matcher, "hooks": [handler]}


def _toml(value: object) -> str:
    if value is None:
        raise CotalError("A Codex launch option cannot be empty; give it a value or leave it out.")
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_toml(key)} = {_toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_toml, value)) + "]"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")  # the one character that only TOML escapes
