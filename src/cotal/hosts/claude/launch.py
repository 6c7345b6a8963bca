"""Starts Claude Code as a peer, with no change to the user's own settings."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

import msgspec

from cotal.hosts.claude import hooks
from cotal.hosts.claude.folders import config_folder, is_saved
from cotal.hosts.claude.policy import STABLE_COMMAND, ConnectorRoute, read_policy, refusal
from cotal.hosts.claude.routes import HANDOVER_SOCKET, LAUNCHED, PLUGIN_API_SINCE, PLUGIN_ID, Route, relay_files
from cotal.hosts.claude.start_hook import LAUNCHED_MARK, MEETING
from cotal.hosts.claude.subagent import preloaded_skills, subagent_flags
from cotal.hosts.host import Dialog, Host, Launch, LaunchSpec, Program, as_list, check_choice, flags_from
from cotal.hosts.version_probe import probe_output
from cotal.system import handover, sockets
from cotal.system.programs import ARGUMENT_BYTES, HOME_VARIABLE
from cotal.system.wrappers import fed_command
from cotal.wire.errors import CotalError
from cotal.wire.names import quote
from cotal.workspace.children import python_module

EFFORTS = ("low", "medium", "high", "xhigh", "max", "ultracode")

_DRIVE = re.compile(r"^([A-Za-z]):")  # a rule has /c/Users for C:\Users
_SESSION_ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_RESERVED_OPTIONS = {  # by the advice to give
    "use --model": ("model",),
    "use --resume": ("resume", "continue", "fork-session", "from-pr", "teleport"),
    "put the text in the persona": ("append-system-prompt", "append-system-prompt-file"),
    "share servers through config.json": ("mcp-config", "strict-mcp-config"),
    "it would cut the agent off from its mail": ("settings", "bare", "safe-mode", "print", "bg", "background", "cloud"),
}
# Cloud credentials open far more than a model, so they pass only where Claude Code is set to use that cloud.
_CLOUD_VARIABLES = {
    "CLAUDE_CODE_USE_BEDROCK": ("AWS_*",),
    "CLAUDE_CODE_USE_MANTLE": ("AWS_*",),
    "CLAUDE_CODE_USE_ANTHROPIC_AWS": ("AWS_*",),
    "CLAUDE_CODE_USE_VERTEX": ("GOOGLE_APPLICATION_CREDENTIALS", "GOOGLE_CLOUD_*", "GCLOUD_PROJECT", "CLOUDSDK_*"),
    "CLAUDE_CODE_USE_FOUNDRY": ("AZURE_*",),
}


class _McpFile(msgspec.Struct, frozen=True, rename="camel"):
    """The MCP servers that .mcp.json or .claude.json declares."""

    mcp_servers: dict[str, Any] = {}
    projects: "dict[str, _McpFile]" = {}


def _read_mcp_file(file: Path) -> _McpFile:
    try:
        return msgspec.json.decode(file.read_text("utf-8-sig"), type=_McpFile)
    except (OSError, ValueError):  # Claude Code would get no server from it either
        return _McpFile()


def can_relay(program: Program) -> bool:
    """Says whether `relay.js` can work. It speaks HTTP over a Unix socket."""
    return program.version >= PLUGIN_API_SINCE and sockets.UNIX_SOCKETS


def connector_command(route: Route, meeting: Path) -> tuple[str, ...]:
    return python_module("cotal.hosts.claude.connector", route.server, str(meeting), for_agent=True)


def mcp_server(command: tuple[str, ...]) -> dict[str, object]:
    """Returns the entry that makes Claude Code run a command as an MCP server."""
    return {"command": command[0], "args": command[1:]}


class Claude(Host):
    name = command = "claude"
    title = "Claude Code"
    install = "npm install -g @anthropic-ai/claude-code"
    oldest = (2, 1, 197)
    tested = (2, 1, 358)
    quits_by_keys = True
    supports = frozenset(
        ("model", "variant", "prompt", "options", "fork", "continue", "subagent", "mcp_servers", "permission_mode")
    )
    inherits = (
        *("ANTHROPIC_*", "CLAUDE_*", "DISABLE_*", "ENABLE_TOOL_SEARCH", "MCP_*TIMEOUT", "MAX_*_TOKENS", "BASH_*_MS"),
        *("API_TIMEOUT_MS", "USE_BUILTIN_RIPGREP", "DO_NOT_TRACK", "OTEL_*", "CLOUD_ML_REGION", "VERTEX_REGION_*"),
    )
    withholds = (
        *("CLAUDE_CODE_MESSAGING_*", "CLAUDE_CODE_SESSION_ID", "CLAUDE_CODE_CHILD_*", "CLAUDE_CODE_LAUNCHED_BY_*"),
        *("CLAUDE_CODE_ENTRYPOINT", "CLAUDE_CODE_EXECPATH", "CLAUDE_CODE_SSE_PORT", "CLAUDE_CODE_SIMPLE"),
        *("CLAUDE_CODE_PERSONS_*", "CLAUDE_PROJECT_DIR", "CLAUDE_ENV_FILE", "CLAUDE_PLUGIN_*", "CLAUDE_PID"),
    )
    dialogs = (
        Dialog("Yes, I trust this folder", "whether you trust this folder"),
        Dialog("Do you want to use this API key?", "whether to use the API key in your environment"),
        Dialog("running in Bypass Permissions mode", "you to accept running without permission checks"),
        Dialog("Make auto mode your default permission mode?", "whether to make auto mode your default"),
        Dialog("Loading development channels", "whether to load development channels"),
        Dialog("Select login method", "you to log in"),
        Dialog("Choose the text style", "you to finish its first-run set-up"),
    )

    modes: ClassVar = {"read": "plan", "ask": "default", "edit": "acceptEdits", "full": "bypassPermissions"}

    def withheld_servers(self, cwd: str, environ: Mapping[str, str]) -> dict[str, Any]:
        state = _read_mcp_file(Path(environ.get("CLAUDE_CONFIG_DIR") or environ.get(HOME_VARIABLE, ""), ".claude.json"))
        folders = [*reversed(Path(cwd).parents), Path(cwd)]
        scopes = [
            state,
            *(_read_mcp_file(folder / ".mcp.json") for folder in folders),
            *(state.projects.get(folder.as_posix()) for folder in folders),
        ]
        return {name: server for scope in scopes if scope for name, server in scope.mcp_servers.items()}

    def inherited(self, environ: Mapping[str, str]) -> tuple[str, ...]:
        file = config_folder(environ) / "settings.json"
        settings = file.read_bytes() if file.is_file() else b""
        clouds = [
            names for switch, names in _CLOUD_VARIABLES.items() if environ.get(switch) or switch.encode() in settings
        ]
        return sum(clouds, self.inherits)

    def check(self, spec: LaunchSpec, program: Program, environ: Mapping[str, str]) -> None:
        for key, value in spec.options.items():
            for advice, keys in _RESERVED_OPTIONS.items():
                if key in keys:
                    raise CotalError(f"{quote(key)} cannot be a launch option for Claude Code: {advice}.")
            if not all(isinstance(item, str | int | float) for item in as_list(value)):
                raise CotalError(f"The launch option {quote(key)} must be text, a number, true, false or a list.")
        check_choice(self, "effort", spec.variant, EFFORTS)
        if LAUNCHED.server in spec.mcp_servers:
            raise CotalError("The MCP server name `cotal` is taken by the mesh; rename that server in config.json.")
        self._check_policy(spec, environ)
        if spec.resume:
            session, projects = spec.resume.session, config_folder(environ) / "projects"
            # Given anything but an id, Claude Code waits in a picker rather than failing.
            if not _SESSION_ID.fullmatch(session):
                raise CotalError(f"{quote(session)} is not a Claude Code session id; /status in a session shows it.")
            if not is_saved(session, environ):
                raise CotalError(
                    f"Claude Code has no session {session} in {projects}; resume it on the machine where it ran.",
                    "not-found",
                )

    def _check_policy(self, spec: LaunchSpec, environ: Mapping[str, str]) -> None:
        policy = read_policy(environ)
        policy.connector_route(self.withheld_servers(spec.cwd, environ))
        if spec.mcp_servers and (name := policy.bars_added_servers()):
            raise refusal(name, "lets no launch add an MCP server: pass --share-tools none")
        if spec.subagent and policy.disable_sideload_flags:
            keys = " and ".join(f"`{key}:`" for key in spec.subagent)
            raise refusal("disableSideloadFlags", f"lets no launch define an agent: take {keys} out of the persona")

    def drawbacks(self, environ: Mapping[str, str]) -> list[str]:
        return read_policy(environ).drawbacks()

    def launch(self, spec: LaunchSpec, program: Program, environ: Mapping[str, str]) -> Launch:
        policy, own_servers = read_policy(environ), self.withheld_servers(spec.cwd, environ)
        route = policy.connector_route(own_servers)
        settings: dict[str, object] = {
            "hooks": hooks.settings(LAUNCHED, Path(spec.folder)),
            "permissions": {"allow": [f"mcp__{LAUNCHED.server}"], "deny": _deny_rules(spec)},
            "enabledPlugins": {PLUGIN_ID: False},  # its hooks would fire beside these
            # The left arrow would move the session to a supervisor that has the environment, and so the identity, of
            # the first agent that used it.
            "disableAgentView": True,
        }
        flags = dict(spec.options)
        if route != "registered":
            flags |= {"strict-mcp-config": not spec.own_servers, "mcp-config": _mcp_config(spec, route)}
        elif not spec.own_servers:
            settings["deniedMcpServers"] = [{"serverName": name} for name in own_servers if name != LAUNCHED.server]
        flags["settings"] = spec.write("settings.json", msgspec.json.encode(settings))
        if can_relay(program) and policy.loads_plugins:
            flags["plugin-dir"] = [*as_list(flags.get("plugin-dir", [])), _relay_plugin(spec)]
        text = "\n\n".join([spec.persona, *preloaded_skills(spec, environ)])
        chosen = {
            "append-system-prompt-file": text and spec.write("persona.md", text),
            "model": spec.model,
            "effort": spec.variant,
            "permission-mode": spec.permission_mode,
        }
        flags |= {key: value for key, value in chosen.items() if value} | subagent_flags(spec, program)
        if spec.resume:
            flags |= {"resume": spec.resume.session, "fork-session": spec.resume.fork}
            # A version that has this flag otherwise keeps the old system prompt, and ignores the persona.
            if "--system-prompt-snapshot" in probe_output(self, program.path, "--help", environ):
                flags["system-prompt-snapshot"] = "off"
        argv = _with_prompt(spec, program.path, *flags_from(flags))
        if route != "module":
            return Launch(argv, {LAUNCHED_MARK: "1", MEETING: spec.folder})
        head_start = python_module("cotal.hosts.claude.head_start", spec.folder, for_agent=True)
        return Launch(handover.beside(head_start, argv), {LAUNCHED_MARK: "1"})


def _mcp_config(spec: LaunchSpec, route: ConnectorRoute) -> str:
    """Writes the MCP servers of a launch, and returns the file's path."""
    stand_in = handover.stand_in(
        str(Path(spec.folder, HANDOVER_SOCKET)), connector_command(LAUNCHED, Path(spec.folder))
    )
    servers = {**spec.mcp_servers, LAUNCHED.server: mcp_server(stand_in if route == "module" else STABLE_COMMAND)}
    return spec.write("mcp.json", msgspec.json.encode({"mcpServers": servers}))


def _relay_plugin(spec: LaunchSpec) -> str:
    """Writes the plugin that holds `relay.js`, and returns its folder."""
    spec.write("plugin/.claude-plugin/plugin.json", '{"name": "cotal"}')
    for path, text in relay_files(LAUNCHED, Path(spec.folder)).items():
        spec.write(f"plugin/{path}", text)
    return str(Path(spec.folder, "plugin"))


def _deny_rules(spec: LaunchSpec) -> list[str]:
    """Lists the permission rules that keep Claude Code's tools out of the denied folders."""
    paths = [_DRIVE.sub(lambda drive: f"/{drive[1].lower()}", Path(one).as_posix()) for one in spec.denied_folders]
    patterns = [re.sub(r"[][*?\\]", r"\\\g<0>", path) for path in paths]
    return [f"{tool}(/{pattern}/**)" for pattern in patterns for tool in ("Read", "Edit")]


def _with_prompt(spec: LaunchSpec, *argv: str) -> tuple[str, ...]:
    """Adds the first prompt to a command. Claude Code reads a long one from its input, and then opens the terminal."""
    if not spec.prompt:
        return argv
    if len(spec.prompt.encode()) > ARGUMENT_BYTES:
        return fed_command(argv, spec.write("prompt.txt", spec.prompt))
    # The space keeps a prompt such as "update" from being taken for a subcommand, which `--` does not prevent.
    return *argv, "--", spec.prompt if " " in spec.prompt else f"{spec.prompt} "
