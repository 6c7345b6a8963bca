"""Describes Codex to a launcher."""

from collections.abc import Mapping
from typing import ClassVar

from cotal.hosts.codex.settings import overrides, read_config
from cotal.hosts.host import Dialog, LaunchSpec, Program
from cotal.hosts.sidecar.launch import SidecarHost


class Codex(SidecarHost):
    name = command = "codex"
    title = "Codex"
    install = "npm install -g @openai/codex"
    oldest = (0, 177, 0)
    tested = (0, 177, 4)
    driver = "cotal.hosts.codex.drive"
    supports = frozenset({"model", "variant", "prompt", "options", "fork", "continue", "permission_mode"})
    inherits = ("CODEX_*", "OPENAI_*")
    withholds = ("CODEX_THREAD_ID", "CODEX_SESSION_ID", "CODEX_SANDBOX*", "CODEX_CI")
    dialogs = (Dialog("Sign in with ChatGPT", "you to sign in"),)
    # It asks before it leaves its sandbox.
    modes: ClassVar = {"read": "read-only", "ask": "read-only", "edit": "workspace-write", "full": "danger-full-access"}

    def inherited(self, environ: Mapping[str, str]) -> tuple[str, ...]:
        config = read_config(environ)
        services = (*config.model_providers.values(), *config.mcp_servers.values())
        cloud = ["AWS_*"] if config.model_provider.startswith("amazon-bedrock") else []
        return (*self.inherits, *cloud, *(name for service in services for name in service.variables()))

    def check(self, spec: LaunchSpec, program: Program, environ: Mapping[str, str]) -> None:
        overrides(spec)  # raises for what Codex cannot be told
