"""Describes Codex to a launcher."""

import tomllib
from collections.abc import Mapping
from typing import ClassVar

import msgspec

from cotal.hosts.codex.settings import overrides
from cotal.hosts.host import Dialog, LaunchSpec, Program, settings_folder
from cotal.hosts.sidecar.launch import SidecarHost
from cotal.wire.errors import CotalError


class _Service(msgspec.Struct, frozen=True):
    """The keys by which a model provider or an MCP server names environment variables."""

    env_key: str = ""
    bearer_token_env_var: str = ""
    env_http_headers: dict[str, str] = {}
    env_vars: tuple[object, ...] = ()

    def variables(self) -> list[str]:
        names = (self.env_key, self.bearer_token_env_var, *self.env_http_headers.values(), *self.env_vars)
        return [name for name in names if name and isinstance(name, str)]


class _ConfigToml(msgspec.Struct, frozen=True):
    model_provider: str = ""
    model_providers: dict[str, _Service] = {}
    mcp_servers: dict[str, _Service] = {}


class Codex(SidecarHost):
    name = command = "codex"
    title = "Codex"
    install = "npm install -g @openai/codex"
    oldest = (0, 177, 0)
    driver = "cotal.hosts.codex.drive"
    supports = frozenset({"model", "variant", "prompt", "options", "fork", "continue", "permission_mode"})
    inherits = ("CODEX_*", "OPENAI_*")
    withholds = ("CODEX_THREAD_ID", "CODEX_SESSION_ID", "CODEX_SANDBOX*", "CODEX_CI")
    dialogs = (Dialog("Sign in with ChatGPT", "you to sign in"),)
    # It asks before it leaves its sandbox.
    modes: ClassVar = {"read": "read-only", "ask": "read-only", "edit": "workspace-write", "full": "danger-full-access"}

    def inherited(self, environ: Mapping[str, str]) -> tuple[str, ...]:
        file = settings_folder(environ, "CODEX_HOME", ".codex") / "config.toml"
        if not file.exists():
            return self.inherits
        try:
            config = msgspec.convert(tomllib.loads(file.read_text("utf-8-sig")), _ConfigToml)
        except (OSError, ValueError) as error:
            raise CotalError(f"Codex's settings in {file} cannot be read ({error}); correct that file.") from error
        services = (*config.model_providers.values(), *config.mcp_servers.values())
        cloud = ["AWS_*"] if config.model_provider.startswith("amazon-bedrock") else []
        return (*self.inherits, *cloud, *(name for service in services for name in service.variables()))

    def check(self, spec: LaunchSpec, program: Program, environ: Mapping[str, str]) -> None:
        overrides(spec)  # raises for what Codex cannot be told
