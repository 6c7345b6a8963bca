"""Describes agents that speak the Agent Client Protocol to a launcher."""

import json
import re
import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from msgspec.structs import replace

from cotal.hosts.acp.protocol import McpServer, ToolCall
from cotal.hosts.host import Launch, LaunchSpec, Program, as_list, flags_from
from cotal.hosts.sidecar.launch import PROVIDER_VARIABLES, SidecarHost
from cotal.inbox.failures import FailureKind, kind_of_status, status_in
from cotal.system.programs import HOME_VARIABLE
from cotal.system.quoting import shell_split
from cotal.tools.catalog import TOOLS
from cotal.wire.errors import CotalError

if TYPE_CHECKING:
    from cotal.hosts.sidecar.rpc import RpcFailure
    from cotal.hosts.sidecar.run import Sidecar

_GEMINI_POLICY = """[[rule]]
toolName = ["read_file", "read_many_files", "grep_search", "glob", "list_directory", "run_shell_command"]
argsPattern = {pattern}
decision = "deny"
priority = 999

# Plan mode would deny these, and a reviewer could not answer. Under ACP, a rule by `mcpName` matches no call.
[[rule]]
toolName = {tools}
modes = ["plan"]
decision = "allow"
priority = 900
"""


class AgentStart(NamedTuple):
    """How to run an agent's program, and the MCP servers to name when its session opens."""

    arguments: list[str]
    env: Mapping[str, str] = {}
    servers: tuple[McpServer, ...] = ()


class Acp(SidecarHost):
    """The operator's own choice of agent. For one that deserves a name, subclass it as `Gemini` does."""

    name = "acp"
    title = "An ACP agent"
    command = "acp-agent"
    install = "export COTAL_ACP_BIN=PROGRAM"
    driver = "cotal.hosts.acp.drive"
    supports = frozenset({"model", "variant", "prompt", "options", "continue"})
    inherits: tuple[str, ...] = PROVIDER_VARIABLES
    model_in_arguments = False  # else it is chosen through the protocol
    variant_in_arguments = False
    mode_in_arguments = True
    bare_names = False  # it puts "cotal_" before a tool's name itself
    cumulative_usage = False  # the counts that end a turn are the whole session's
    # Whether a prompt stays in the conversation when the provider refuses its request. The protocol does not say.
    keeps_failed_prompts: bool | None = None

    def check(self, spec: LaunchSpec, program: Program, environ: Mapping[str, str]) -> None:
        self.arguments(spec)

    def arguments(self, spec: LaunchSpec) -> list[str]:
        """Returns the arguments that make the program speak ACP on its stdin and stdout."""
        words = spec.options.get("args", "")
        if spec.options.keys() - {"args"} or not isinstance(words, str):
            raise CotalError("An ACP agent takes one launch option: `args`, the words after its command, as text.")
        try:
            return shell_split(words)
        except ValueError as error:
            raise CotalError(f"The launch option `args` cannot be split into words ({error}); correct it.") from error

    async def prepare(self, sidecar: "Sidecar", server: McpServer) -> AgentStart:
        """Does what must come before the agent starts. Override it where ACP is not the way to give it a server."""
        # `opencode acp` also listens on a port, which without a password is open to every user of the machine.
        env = {"OPENCODE_SERVER_PASSWORD": secrets.token_urlsafe(24)}
        return AgentStart(self.arguments(sidecar.spec), env, (server,))

    def after_turn(self, spec: LaunchSpec) -> None:
        """Tidies up when a turn or the agent has ended."""

    def failure_kind(self, failure: "RpcFailure") -> FailureKind | None:
        """Returns the kind of the provider's refusal, or None if the error does not show that a request was made."""
        status = failure.code if 400 <= failure.code < 600 else status_in(str(failure))
        return kind_of_status(status) if status else None

    def named(self, call: ToolCall) -> tuple[str, object]:
        """Returns a call's tool and arguments. The protocol has only a kind and a title, which may quote them."""
        title = call.title or ""
        if call.kind != "execute" and (ours := re.match(r"[\w-]*cotal_(\w+)(?![\w./-])", title)):
            return f"cotal_{ours[1]}", None
        if call.kind in (None, "other"):  # such as an MCP tool, whose title starts with its name
            name = next(iter(title.split()), "tool").rstrip(":")
            if not re.fullmatch(r"[\w.-]+", name):  # every peer may read a tool's name, and this is none
                return "tool", {"description": title}
            return name, None
        return call.kind, {"command" if call.kind == "execute" else "description": title}

    def owns(self, call: ToolCall) -> bool:
        """Says whether a call is to one of our tools. Its title is no proof, since the model may have written it."""
        return False


def launch_flags(spec: LaunchSpec, chosen: Mapping[str, str | None]) -> list[str]:
    """Returns the launch options as flags, with each of `chosen` that is set in place of an option of its name."""
    return list(flags_from(spec.options | {key: value for key, value in chosen.items() if value}))


class Gemini(Acp):
    name = command = "gemini"
    title = "Gemini CLI"
    install = "npm install -g @google/gemini-cli@latest"
    oldest = tested = (0, 72, 0)
    supports = frozenset({"model", "prompt", "options", "continue", "permission_mode"})
    modes: ClassVar = {"read": "plan", "ask": "default", "edit": "auto_edit", "full": "yolo"}
    inherits = ("GEMINI_*", "GOOGLE_API_KEY", "GOOGLE_CLOUD_*", "GOOGLE_GE*", "GOOGLE_VERTEX_*", "GOOGLE_APPLICATION_*")
    withholds = ("GEMINI_CLI", "GEMINI_CLI_IDE_*")
    model_in_arguments = bare_names = True
    keeps_failed_prompts = False

    def launch(self, spec: LaunchSpec, program: Program, environ: Mapping[str, str]) -> Launch:
        """Adds Cotal's policy, unless its flag would displace policies that the settings name."""
        home = environ.get("GEMINI_CLI_HOME") or environ.get(HOME_VARIABLE, "")
        folders = (Path(home, ".gemini"), Path(spec.cwd, ".gemini"), Path("/etc/gemini-cli"))
        settings = [file.read_bytes() for folder in folders for file in folder.glob("*.json") if file.is_file()]
        has_policies = any(b"adminPolicyPaths" in text for text in settings)
        if has_policies and spec.permission_mode == "plan":
            raise CotalError(
                "Gemini CLI's plan mode denies Cotal's tools, and `adminPolicyPaths` in its settings keeps Cotal from "
                "allowing them: use --permission-mode ask.",
                "failed-precondition",
            )
        if spec.denied_folders and not has_policies:
            pattern = json.dumps("|".join(map(re.escape, spec.denied_words)), ensure_ascii=False)
            tools = json.dumps([f"mcp_{tool.name}" for tool in TOOLS])
            policy = spec.write("keys.toml", _GEMINI_POLICY.format(pattern=pattern, tools=tools))
            policies = [*as_list(spec.options.get("admin-policy", [])), policy]
            spec = replace(spec, options=spec.options | {"admin-policy": policies})
        return super().launch(spec, program, environ)

    def arguments(self, spec: LaunchSpec) -> list[str]:
        return ["--acp", *launch_flags(spec, {"model": spec.model, "approval-mode": spec.permission_mode})]

    def named(self, call: ToolCall) -> tuple[str, object]:
        """Knows our tools by their titles, such as `dm(to: ann, text: ...)`, whose arguments must not be mirrored."""
        name = f"cotal_{(call.title or '').partition('(')[0].strip()}"
        is_ours = call.kind != "execute" and any(tool.name == name for tool in TOOLS)
        return (name, None) if is_ours else super().named(call)

    def owns(self, call: ToolCall) -> bool:
        match call.meta:
            case {"gemini-cli": {"mcp": {"server_name": "cotal"}}}:
                return True
        return False
