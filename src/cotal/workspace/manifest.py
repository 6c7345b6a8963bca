"""Reads cotal.yaml, a whole team in one file, into a persona for each agent and a card for each channel."""

from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlsplit

from msgspec import UNSET, Struct, UnsetType, field
from msgspec.structs import asdict

from cotal.wire.addresses import DEFAULT_PORT, is_loopback
from cotal.wire.cards import ChannelCard
from cotal.wire.channels import check_channel
from cotal.wire.errors import CotalError
from cotal.wire.names import check_name, check_space, check_token, did_you_mean, name_key, quote
from cotal.wire.registry import Cards
from cotal.wire.rights import LEVELS, Level
from cotal.wire.text import split_list
from cotal.workspace.documents import at
from cotal.workspace.files import read_text
from cotal.workspace.personas import Persona, load_persona
from cotal.workspace.trust import Privilege, launch_privileges

MANIFEST_FILE = "cotal.yaml"
PersonaRights = Literal["reject", "include"]


class Broker(Struct, frozen=True):
    """Where and how the mesh listens."""

    servers: str | None = None
    host: str | None = None  # the address to listen on
    auth: bool | Literal["static", "user"] = True
    idp: str | UnsetType = UNSET  # unset, and not None, so that an approval of the other keys still holds
    client_id: str | UnsetType = field(default=UNSET, name="clientId")

    def __post_init__(self) -> None:
        if len({self.auth == "user", bool(self.idp), bool(self.client_id)}) > 1:
            raise CotalError("auth: user goes with idp and clientId: give all three, or none.")
        with at("servers"):
            for server in split_list(self.servers or ""):
                _port_of(server)
        if self.host is not None and ({*self.host} & {*"/@ "} or self.host.count(":") == 1 or not self.host):
            with at("host"):
                raise CotalError("Give only an address to listen on, such as 127.0.0.1; the port goes in servers.")

    @property
    def open(self) -> bool:
        return self.auth is False

    @property
    def port(self) -> int | None:
        return next(map(_port_of, split_list(self.servers or "")), None)


def _port_of(server: str) -> int:
    try:
        url = urlsplit(server)
        if url.scheme in ("nats", "tls") and url.hostname and "@" not in url.netloc and url.port != 0:
            return url.port or DEFAULT_PORT
    except ValueError:
        pass
    raise CotalError("Write each server as nats://HOST:PORT, without credentials.")


class _AgentEntry(Struct, frozen=True, rename="camel"):
    persona: str | None = None
    agent: str | None = None
    model: str | None = None
    variant: str | None = None
    role: str | None = None
    description: str | None = None
    instructions: str | None = None
    prompt: str | None = None
    launch_options: dict[str, Any] = {}
    env: dict[str, str | int] = {}
    permissions: Level | None = None
    capabilities: tuple[str, ...] = ()
    persona_permissions: PersonaRights | None = None
    events: bool | None = None
    cwd: str | None = None
    continuity: Literal["none", "exact"] | None = None
    worktree: bool | str = False
    base: str | None = None
    branch: str | None = None

    def __post_init__(self) -> None:
        if not (self.persona or self.model or self.variant or self.instructions):
            raise CotalError("An agent needs a persona file, or else instructions, a model or a variant: add one.")
        if isinstance(self.worktree, str):
            with at("worktree"):
                check_token(self.worktree, "worktree name")
        if self.branch is not None and not self.worktree:
            with at("branch"):
                raise CotalError("This is a worktree's branch: add worktree: true, or remove it.")
        if self.base is not None:
            with at("base"):
                if not self.worktree:
                    raise CotalError("This is where a worktree starts from: add worktree: true, or remove it.")
                if not self.base or self.base.startswith("-") or not self.base.isprintable():
                    raise CotalError("Name a branch, a tag or a commit.")


class _ChannelEntry(ChannelCard, frozen=True):
    subscribe: tuple[str, ...] = ()
    allow_subscribe: tuple[str, ...] | None = None
    allow_publish: tuple[str, ...] = ()

    @property
    def readers(self) -> tuple[str, ...]:
        return self.subscribe if self.allow_subscribe is None else self.allow_subscribe


class _Defaults(Struct, frozen=True, rename="camel"):
    replay: bool | None = None
    replay_window: str | None = None
    delivery_class: Literal["live", "durable"] | None = None


class _TeamFile(Struct, frozen=True, rename="camel", kw_only=True):
    api_version: Literal["cotal/v1"]
    kind: Literal["Mesh"]
    space: str
    channels: dict[str, _ChannelEntry]
    broker: Broker = Broker()
    runtime: str | None = None
    agent: str | None = None
    persona_permissions: PersonaRights = "reject"
    permissions: Level | None = None
    defaults: _Defaults | None = None
    agents: dict[str, str | _AgentEntry] = {}


class TeamAgent(Struct, frozen=True, kw_only=True):
    """One agent of a team. Its persona has the team's name for it, its host, its rights and every override."""

    persona: Persona
    source: Path | None  # the persona file that it builds on
    prompt: str | None
    events: bool | None
    cwd: str | None  # relative to the project, and not to the team file
    continuity: Literal["none", "exact"] | None  # with None, it goes on only if it could be resumed
    worktree: str | None  # the name of a git worktree to work in
    base: str | None  # what that worktree starts from
    branch: str | None = None  # and its branch, if not the usual one


class Manifest(Struct, frozen=True, kw_only=True):
    """A team file that has been checked and resolved."""

    file: Path
    space: str
    broker: Broker
    runtime: str | None
    cards: Cards
    agents: tuple[TeamAgent, ...]

    def privileges(self, root: Path) -> list[Privilege]:
        """Lists what needs an approval of its own: the settings that can run code, and an exposed broker."""
        found = [
            privilege
            for agent in self.agents
            for privilege in launch_privileges(root, self.file, agent.persona, f"agents.{agent.persona.name}.")
        ]
        if self.broker.idp or (self.broker.host and not is_loopback(self.broker.host)):
            found.append(Privilege(root, self.file, "broker", self.broker))
        return found


def load_manifest(path: Path) -> Manifest:
    from cotal.workspace.yaml_text import parse_yaml

    document = parse_yaml(read_text(path), str(path))
    file = document.to(_TeamFile)
    with document.located():
        with at("space"):
            check_space(file.space)
        for key, value in (("runtime", file.runtime), ("agent", file.agent)):
            if value is not None:
                with at(key):
                    check_token(value, f"{key} name")
        with at("defaults"):
            defaults = ChannelCard(**asdict(file.defaults)) if file.defaults else None
        access = _access_by_agent(file)
        agents = []
        for name, entry in file.agents.items():
            with at("agents", name):
                entry = _AgentEntry(persona=entry) if isinstance(entry, str) else entry
                agents.append(_resolve_agent(name, entry, file, access[name], path.absolute().parent))
    cards = {name: ChannelCard().merged(channel) for name, channel in file.channels.items()}
    return Manifest(
        file=path.absolute(),
        space=file.space,
        broker=file.broker,
        runtime=file.runtime,
        cards=Cards(defaults=defaults, channels=cards),
        agents=tuple(agents),
    )


class _ChannelAccess(Struct, frozen=True):
    joined: list[str] = []
    read: list[str] = []
    post: list[str] = []


def _access_by_agent(file: _TeamFile) -> dict[str, _ChannelAccess]:
    """Turns each channel's lists of agents into each agent's lists of channels."""
    taken: dict[str, str] = {}
    for name in file.agents:
        with at("agents", name):
            if taken.setdefault(name_key(check_name(name)), name) != name:
                raise CotalError(f"Names ignore case, so this is the same as {taken[name_key(name)]}: rename one.")
    access = {name: _ChannelAccess() for name in file.agents}
    for name, channel in file.channels.items():
        with at("channels", name):
            check_channel(name)
            for key, agents in (
                ("subscribe", channel.subscribe),
                ("allowSubscribe", channel.allow_subscribe or ()),
                ("allowPublish", channel.allow_publish),
            ):
                for index, agent in enumerate(agents):
                    if agent not in access:
                        advice = did_you_mean(agent, list(access)) or " Declare it under agents."
                        with at(key, index):
                            raise CotalError(f"The team has no agent {quote(agent)}.{advice}")
            if excluded := sorted({*channel.subscribe} - {*channel.readers}):
                with at("allowSubscribe"):
                    raise CotalError(f"{excluded[0]} subscribes to this channel: list it here too.")
        for agent in {*channel.subscribe}:
            access[agent].joined.append(name)
        for agent in {*channel.readers}:
            access[agent].read.append(name)
        for agent in {*channel.allow_publish}:
            access[agent].post.append(name)
    return access


def _resolve_agent(name: str, entry: _AgentEntry, file: _TeamFile, access: _ChannelAccess, folder: Path) -> TeamAgent:
    """Lays an agent's entry, and the channels that the team gives it, over its persona file."""
    if not (host := entry.agent or file.agent):
        raise CotalError("This agent has no host: add a key such as agent: claude, here or at the top of the file.")
    source = folder / Path(entry.persona).expanduser() if entry.persona else None
    with at("persona"):
        base = load_persona(source) if source else Persona(name=name)
    included = (entry.persona_permissions or file.persona_permissions) == "include"
    file_rights = base if included else Persona(name=name)

    def channels(granted: list[str], patterns: tuple[str, ...]) -> tuple[str, ...]:
        """Adds the persona file's channels to those granted, except any that the team file declares."""
        if wildcard := next((pattern for pattern in patterns if {*pattern} & {*"*>"}), None):
            raise CotalError(
                f"Its persona file grants {wildcard}, which could reach the team's channels: "
                "name each channel there, or set personaPermissions: reject."
            )
        return (*granted, *(pattern for pattern in patterns if pattern not in file.channels))

    levels = (base.permissions, entry.permissions or file.permissions)
    worktree = entry.worktree or bool(base.isolation)
    readable = channels(access.read, file_rights.rights.read)
    persona = base.overridden(
        name=name,
        agent=host,
        model=entry.model,
        variant=entry.variant,
        role=entry.role,
        description=entry.description,
        text=entry.instructions and entry.instructions.strip(),
        launch_options=entry.launch_options,
        env=entry.env,
        permissions=min(filter(None, levels), key=LEVELS.index, default=None),
        subscribe=channels(access.joined, file_rights.subscribe),
        allow_subscribe=readable,
        allow_publish=channels(access.post, file_rights.allow_publish),
        quiet=tuple(channel for channel in base.quiet if channel in readable),
        muted=tuple(channel for channel in base.muted if channel in readable),
        capabilities=entry.capabilities or file_rights.capabilities,
        endpoints=file_rights.endpoints,
        serves=file_rights.serves,
    )
    return TeamAgent(
        persona=persona,
        source=source,
        prompt=entry.prompt,
        events=entry.events,
        cwd=entry.cwd,
        continuity=entry.continuity,
        worktree=name_key(name) if worktree is True else worktree or None,
        base=entry.base,
        branch=entry.branch,
    )
