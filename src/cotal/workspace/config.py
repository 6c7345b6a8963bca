"""Reads config.json: the user's own, with the project's laid over it. It is read afresh for each launch."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal, TypeVar

import msgspec
from msgspec import Struct

from cotal.system.conventions import user_config_home
from cotal.wire import limits
from cotal.wire.errors import CotalError
from cotal.wire.names import check_role, check_token, did_you_mean, quote
from cotal.wire.policy import Policy
from cotal.wire.rights import LEVELS, Level
from cotal.wire.text import split_list
from cotal.workspace.documents import at, build, load_json
from cotal.workspace.personas import Persona, check_variable
from cotal.workspace.project import PROJECT_FOLDER
from cotal.workspace.trust import AskOperator, Privilege, require_approval
from cotal.workspace.worktrees import WorktreeSpec

T = TypeVar("T")
Inheritable = Literal["mcp", "ssh", "env"]  # the user's own MCP servers, their SSH agent, and all their variables
McpServers = dict[str, dict[str, Any]]


class _McpServer(Struct, frozen=True):
    """The keys of an .mcp.json entry that are checked here. A host may know others, so those are passed on."""

    type: str | None = None
    command: str | None = None
    args: tuple[str, ...] = ()
    env: dict[str, str] = {}
    url: str | None = None
    headers: dict[str, str] = {}

    def __post_init__(self) -> None:
        if bool(self.command) == bool(self.url):
            raise CotalError("An MCP server needs either a command or a url: give one of them.")


class ConnectorSection(Struct, frozen=True, rename="camel"):
    mcp_servers: McpServers = {}

    def __post_init__(self) -> None:
        for name, server in self.mcp_servers.items():
            with at("mcpServers", name):
                if check_token(name, "server name") in ("cotal", "none"):
                    raise CotalError("This name is reserved: call the server something else.")
                build({key: server[key] for key in _McpServer.__struct_fields__ if key in server}, _McpServer)


class SpawnSection(Struct, frozen=True, rename="camel"):
    env: tuple[str, ...] | None = None
    allow_options: tuple[str, ...] | None = None
    max_agents: int | None = None
    max_depth: int | None = None

    def __post_init__(self) -> None:
        for index, name in enumerate(self.env or ()):
            with at("env", index):
                if "=" in name:
                    raise CotalError("List only the names of variables here, and set their values in your shell.")
                check_variable(name.replace("*", "_"))
        for key, number in (("maxAgents", self.max_agents), ("maxDepth", self.max_depth)):
            if number is not None and number < 1:
                with at(key):
                    raise CotalError("Use a number of 1 or more.")


class ModelPolicy(Struct, frozen=True, omit_defaults=True):
    models: tuple[str, ...]
    variants: tuple[str, ...] | None = None

    def __post_init__(self) -> None:
        for key, choices in (("models", self.models), ("variants", self.variants)):
            if choices is not None and not (choices and all(map(str.strip, choices))):
                with at(key):
                    raise CotalError("List at least one, and none that is blank.")


class WorktreeSection(Struct, frozen=True, rename="camel"):
    setup: str | None = None  # a shell command
    branch_prefix: str | None = None
    folder: str | None = None  # counted from the project

    def __post_init__(self) -> None:
        if self.folder is not None and not (self.folder.strip() and self.folder.isprintable()):
            with at("folder"):
                raise CotalError("Name the folder that is to hold the worktrees, or remove this.")


class LandSection(Struct, frozen=True, rename="camel"):
    check: str | None = None  # a shell command
    allow_agents: bool | None = None  # their requests do not wait for the operator


class WorkflowsSection(Struct, frozen=True, rename="camel"):
    allow_commands: tuple[tuple[str, ...], ...] = ()  # for agents' runs. A last word "..." stands for any further ones

    def __post_init__(self) -> None:
        for index, command in enumerate(self.allow_commands):
            if not command or "..." in command[:-1]:
                with at("allowCommands", index):
                    raise CotalError(
                        'List the words of a command, such as ["npm", "test"]; only the last may be "...".'
                    )

    def allows(self, command: tuple[str, ...]) -> bool:
        return any(
            command[: len(words) - 1] == words[:-1] if words[-1] == "..." else command == words
            for words in self.allow_commands
        )


class ConfigFile(Struct, frozen=True, rename="camel"):
    """One config.json."""

    connectors: dict[str, ConnectorSection] = {}
    spawn: SpawnSection = SpawnSection()
    model_policy: dict[str, ModelPolicy] = {}
    mail: Policy | None = None
    worktree: WorktreeSection = WorktreeSection()
    land: LandSection = LandSection()
    workflows: WorkflowsSection = WorkflowsSection()
    notify: str | None = None  # a shell command
    inherit: tuple[Inheritable, ...] | None = None
    permissions: Level | None = None
    schema: str | None = msgspec.field(default=None, name="$schema")

    def __post_init__(self) -> None:
        for host in self.connectors:
            with at("connectors", host):
                check_token(host, "host name")
        for role in self.model_policy:
            with at("modelPolicy", role):
                check_role(role)

    def servers(self, host: str) -> McpServers:
        return self.connectors.get(host, ConnectorSection()).mcp_servers


class LaunchSettings(Struct, frozen=True):
    """What config.json says about one launch."""

    mcp_servers: McpServers
    pass_env: tuple[str, ...]
    allow_options: tuple[str, ...]  # the launch options that a peer may pass
    max_agents: int
    max_depth: int
    model_policy: dict[str, ModelPolicy]
    inherit: tuple[Inheritable, ...]
    permissions: Level | None

    def check_model(self, persona: Persona) -> None:
        """Refuses a launch that breaks its role's policy. `persona` has every override applied."""
        if (policy := self.model_policy.get(persona.role or "")) is None:
            return
        for what, value, allowed in (
            ("model", persona.model, policy.models),
            ("variant", persona.variant, policy.variants),
        ):
            if allowed is not None and value not in allowed:
                given = f"not {quote(value)}" if value else "and none was given"
                raise CotalError(
                    f"modelPolicy lets the role {persona.role} use the {what} {' or '.join(allowed)}, {given}: "
                    f"set that {what}.",
                    "permission-denied",
                )
        if persona.launch_options:
            raise CotalError(
                f"The role {persona.role} has a modelPolicy, which launch options could get around: remove them.",
                "permission-denied",
            )


class ProjectConfig(Struct, frozen=True):
    """The user's and the project's config.json. Each method refuses what the project's asks for unapproved."""

    root: Path
    user: ConfigFile
    project: ConfigFile

    @property
    def policy(self) -> Policy:
        return self.project.mail or self.user.mail or Policy()

    def settings(
        self,
        host: str,
        share_tools: str | None = None,
        *,
        also: Iterable[Privilege] = (),
        ask: AskOperator | None = None,
    ) -> LaunchSettings:
        """Returns the settings for a launch on `host`. The project's part in them, and `also`, must be approved.

        `share_tools` is the flag's text: server names with commas, or `none`. Without it, all are shared.
        """
        servers = _shared_servers(self.user.servers(host) | self.project.servers(host), share_tools, host)
        require_approval([*self._server_privileges(host, servers), *self._spawn_privileges(), *also], ask)
        user, project = self.user.spawn, self.project.spawn
        return LaunchSettings(
            mcp_servers=servers,
            pass_env=_overlay(project.env, user.env) or (),
            allow_options=_overlay(project.allow_options, user.allow_options) or (),
            max_agents=self.max_agents(),
            max_depth=project.max_depth or user.max_depth or limits.SPAWN_DEPTH,
            model_policy=self.user.model_policy | self.project.model_policy,
            inherit=_overlay(self.project.inherit, self.user.inherit) or (),
            permissions=self.project.permissions or self.user.permissions,
        )

    def max_agents(self) -> int:
        require_approval(self._spawn_privileges())
        return self.project.spawn.max_agents or self.user.spawn.max_agents or limits.AGENTS_PER_MANAGER

    def privileges(self) -> list[Privilege]:
        """Lists all that the project's file asks for beyond the user's own."""
        hosts = self.project.connectors
        servers = [found for host in hosts for found in self._server_privileges(host, self.project.servers(host))]
        return [
            *servers,
            *self._spawn_privileges(),
            *self._worktree_privileges(),
            *self._check_privileges(),
            *self._landing_privileges(),
            *self._command_privileges(),
            *self._notify_privileges(),
        ]

    def allows_command(self, command: tuple[str, ...]) -> bool:
        """Tells whether a workflow that an agent started may run this command. The project's list must be approved."""
        if self.user.workflows.allows(command):
            return True
        require_approval(self._command_privileges())
        return self.project.workflows.allows(command)

    def _command_privileges(self) -> list[Privilege]:
        commands = self.project.workflows.allow_commands
        return [self._privilege("workflows.allowCommands", commands)] if commands else []

    def notify(self) -> str | None:
        """Returns the command that notifies the operator. An unapproved edit cannot silence the user's own."""
        try:
            require_approval(self._notify_privileges())
        except CotalError:
            if not self.user.notify:
                raise
            return self.user.notify
        return self.project.notify or self.user.notify

    def _notify_privileges(self) -> list[Privilege]:
        return [self._privilege("notify", self.project.notify)] if self.project.notify else []

    def worktree(
        self, name: str | None, base: str | None, ask: AskOperator | None = None, *, branch: str | None = None
    ) -> WorktreeSpec:
        """Describes a worktree to make. The project's set-up command, and a folder outside it, must be approved."""
        require_approval(self._worktree_privileges(), ask)
        user, project = self.user.worktree, self.project.worktree
        folder = _overlay(project.folder, user.folder)
        return WorktreeSpec(
            root=str(self.root),
            name=name,
            base=base,
            branch=branch,
            prefix=_overlay(project.branch_prefix, user.branch_prefix),
            folder=folder and os.path.expanduser(folder),  # noqa: PTH111 - pathlib raises for an unknown user
            setup=_overlay(project.setup, user.setup),
        )

    def _worktree_privileges(self) -> list[Privilege]:
        setup, folder = self.project.worktree.setup, self.project.worktree.folder or ""
        outside = folder.startswith("~") or not (self.root / folder).resolve().is_relative_to(self.root.resolve())
        asked = {"worktree.setup": setup, "worktree.folder": outside and folder}
        return [self._privilege(key, value) for key, value in asked.items() if value]

    def land_check(self, ask: AskOperator | None = None) -> str | None:
        """Returns the command that a landing must pass. The project's must be approved."""
        require_approval(self._check_privileges(), ask)
        return self.project.land.check or self.user.land.check

    def _check_privileges(self) -> list[Privilege]:
        return [self._privilege("land.check", check)] if (check := self.project.land.check) else []

    def agents_may_land(self) -> bool:
        """Tells whether agents' landings go ahead unasked. Until the project's setting is approved, they do not."""
        allowed = _overlay(self.project.land.allow_agents, self.user.land.allow_agents)
        return bool(allowed) and all(privilege.approved for privilege in self._landing_privileges())

    def _landing_privileges(self) -> list[Privilege]:
        """Lists `allowAgents` with the check, or an agent could delete the check and land what it liked."""
        land = self.project.land
        return [self._privilege("land.allowAgents", land)] if land.allow_agents else []

    def _server_privileges(self, host: str, used: Mapping[str, object]) -> list[Privilege]:
        return [
            self._privilege(f"connectors.{host}.mcpServers.{name}", server)
            for name, server in self.project.servers(host).items()
            if name in used
        ]

    def _spawn_privileges(self) -> list[Privilege]:
        """Lists the settings in which the project is looser than the user. It may be stricter without asking."""
        user, project = self.user.spawn, self.project.spawn
        looser: dict[str, object] = {}
        for key, names, own in (
            ("spawn.env", project.env, user.env),
            ("spawn.allowOptions", project.allow_options, user.allow_options),
            ("inherit", self.project.inherit, self.user.inherit),
        ):
            if set(names or ()) - set(own or ()):
                looser[key] = names
        for key, number, limit in (
            ("spawn.maxAgents", project.max_agents, user.max_agents or limits.AGENTS_PER_MANAGER),
            ("spawn.maxDepth", project.max_depth, user.max_depth or limits.SPAWN_DEPTH),
        ):
            if number and number > limit:
                looser[key] = number
        if (level := self.project.permissions) and LEVELS.index(level) > LEVELS.index(self.user.permissions or "read"):
            looser["permissions"] = level
        for role, policy in self.project.model_policy.items():
            if self.user.model_policy.get(role, policy) != policy:
                looser[f"modelPolicy.{role}"] = policy
        return [self._privilege(key, value) for key, value in looser.items()]

    def _privilege(self, key: str, value: object) -> Privilege:
        return Privilege(self.root, project_config(self.root), key, value)


def _overlay(project: T | None, user: T | None) -> T | None:
    """Returns the project's value if it has one, even an empty one, and otherwise the user's."""
    return user if project is None else project


def _shared_servers(declared: McpServers, share_tools: str | None, host: str) -> McpServers:
    """Picks the servers that --share-tools names."""
    if share_tools is None:
        return declared
    names = () if share_tools.strip() == "none" else split_list(share_tools)
    for name in names:
        if name not in declared:
            advice = did_you_mean(name, list(declared)) or f" Declare it in connectors.{host}.mcpServers."
            raise CotalError(f"config.json has no MCP server {quote(name)} for {host}.{advice}", "not-found")
    return {name: declared[name] for name in names}


def project_config(root: Path) -> Path:
    return root / PROJECT_FOLDER / "config.json"


def load_config(root: Path) -> ProjectConfig:
    user, project = (
        load_json(file).to(ConfigFile) if file.exists() else ConfigFile()
        for file in (user_config_home() / "cotal" / "config.json", project_config(root))
    )
    return ProjectConfig(root, user, project)
