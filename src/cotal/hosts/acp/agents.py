"""Describes GitHub Copilot CLI, Qwen Code and Kimi Code, each by how it differs from any ACP agent."""

import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, ClassVar

from cotal.hosts.acp.launch import Acp, AgentStart, launch_flags
from cotal.hosts.acp.protocol import McpServer, ToolCall
from cotal.hosts.host import LaunchSpec, Program, check_choice
from cotal.hosts.sidecar.launch import PROVIDER_VARIABLES, TOOL_SECONDS
from cotal.inbox.failures import FailureKind
from cotal.wire import limits
from cotal.wire.rights import LEVELS

if TYPE_CHECKING:
    from cotal.hosts.sidecar.rpc import RpcFailure
    from cotal.hosts.sidecar.run import Sidecar


class Copilot(Acp):
    name = command = "copilot"
    cumulative_usage = True
    title = "GitHub Copilot CLI"
    install = "npm install -g @github/copilot@latest"
    oldest = tested = (1, 0, 102)
    supports = frozenset({"model", "variant", "prompt", "options", "continue", "permission_mode"})
    modes: ClassVar = {level: level for level in LEVELS}
    inherits = ("COPILOT_*",)
    withholds = ("COPILOT_CLI", "COPILOT_AGENT_SESSION_ID", "COPILOT_ALLOW_ALL")
    model_in_arguments = variant_in_arguments = keeps_failed_prompts = True
    _PERMISSIONS: ClassVar = {"read": ["--deny-tool=write"], "edit": ["--allow-tool=write"], "full": ["--allow-all"]}

    def check(self, spec: LaunchSpec, program: Program, environ: Mapping[str, str]) -> None:
        check_choice(self, "permission mode", spec.permission_mode, LEVELS)

    def arguments(self, spec: LaunchSpec) -> list[str]:
        chosen = launch_flags(spec, {"model": spec.model, "reasoning-effort": spec.variant})
        return ["--acp", "--allow-tool=cotal", *self._PERMISSIONS.get(spec.permission_mode or "", []), *chosen]

    async def prepare(self, sidecar: "Sidecar", server: McpServer) -> AgentStart:
        """Names our server in a flag, since Copilot drops a stdio server that comes through ACP."""
        servers = json.dumps({"mcpServers": server.entry(tools=["*"], timeout=TOOL_SECONDS * 1000)})
        env = {"COPILOT_LARGE_OUTPUT_THRESHOLD_BYTES": str(2 * limits.INBOX_BYTES)}  # by default it cuts a page
        return AgentStart([*self.arguments(sidecar.spec), f"--additional-mcp-config={servers}"], env)


class Qwen(Acp):
    name = command = "qwen"
    title = "Qwen Code"
    install = "npm install -g @qwen-code/qwen-code@latest"
    oldest = tested = (0, 35, 1)
    supports = frozenset({"model", "prompt", "options", "continue", "permission_mode"})
    modes: ClassVar = {"read": "read", "ask": "default", "edit": "auto-edit", "full": "yolo"}
    inherits = ("QWEN_*", "DASHSCOPE_*", "BAILIAN_*", *PROVIDER_VARIABLES)
    withholds = ("QWEN_CODE", "QWEN_CODE_SESSION_ID", "QWEN_CODE_IDE_*")
    model_in_arguments = keeps_failed_prompts = True

    def arguments(self, spec: LaunchSpec) -> list[str]:
        reads = spec.permission_mode == "read"  # its plan mode would block our tools too
        chosen = {"model": spec.model, "approval-mode": "default" if reads else spec.permission_mode}
        excluded = ["--exclude-tools=edit,write_file,notebook_edit"] if reads else []
        return ["--acp", *excluded, *launch_flags(spec, chosen)]

    async def prepare(self, sidecar: "Sidecar", server: McpServer) -> AgentStart:
        """Names our server in a flag, since only there can its tools be approved and kept out of the tool search."""
        entry = server.entry(trust=True, alwaysLoadTools=True, timeout=TOOL_SECONDS * 1000)
        env = {"QWEN_CODE_LEGACY_MCP_BLOCKING": "1"}  # or its first request goes out without them
        return AgentStart([*self.arguments(sidecar.spec), f"--mcp-config={json.dumps({'mcpServers': entry})}"], env)

    def owns(self, call: ToolCall) -> bool:
        """Goes by Qwen's own name for the tool. In auto mode it may ask even about a server that is trusted."""
        return str((call.meta or {}).get("toolName")).startswith("mcp__cotal__")


class Kimi(Acp):
    name = command = "kimi"
    title = "Kimi Code"
    install = "npm install -g @moonshot-ai/kimi-code@latest"
    oldest = tested = (2, 12, 0)
    supports = frozenset({"model", "variant", "prompt", "continue", "permission_mode"})
    modes: ClassVar = {"read": "plan", "ask": "default", "full": "auto"}  # no mode allows edits and asks for commands
    inherits = ("KIMI_*", *PROVIDER_VARIABLES)
    mode_in_arguments = False
    keeps_failed_prompts = True
    _KINDS: ClassVar[Mapping[str, FailureKind]] = {
        "provider.rate_limit": "limit",
        "provider.overloaded": "outage",
        "provider.connection_error": "outage",
        "provider.auth_error": "login",
    }

    def check(self, spec: LaunchSpec, program: Program, environ: Mapping[str, str]) -> None:
        check_choice(self, "permission mode", spec.permission_mode, ("plan", "default", "yolo", "auto"))

    def arguments(self, spec: LaunchSpec) -> list[str]:
        return ["acp"]

    def failure_kind(self, failure: "RpcFailure") -> FailureKind | None:
        match failure.data:
            case {"code": str(code)} if code.startswith("provider."):
                return self._KINDS.get(code) or super().failure_kind(failure) or "other"
        return None

    def owns(self, call: ToolCall) -> bool:
        """Goes by the title, which in Kimi's requests for permission is the tool's own name."""
        return call.kind == "other" and (call.title or "").startswith("mcp__cotal__cotal_")
