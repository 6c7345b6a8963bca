"""Reads, finds and writes agent files, which say who an agent is, what it may do and how it is started."""

import contextlib
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self, cast, get_args

import msgspec
from msgspec import Struct

from cotal.wire import limits
from cotal.wire.channels import allows, check_channel, check_pattern
from cotal.wire.errors import CotalError
from cotal.wire.names import check_name, check_role, check_token, check_user_endpoint, did_you_mean, quote
from cotal.wire.rights import Capability, EndpointGrant, Level, Rights
from cotal.wire.text import split_list
from cotal.workspace import subagents
from cotal.workspace.documents import Document, FieldError, at, build, load_json
from cotal.workspace.files import check_size, read_text, write_text
from cotal.workspace.project import PROJECT_FOLDER


class Persona(Struct, frozen=True, omit_defaults=True, rename="camel"):
    """An agent file. It is checked as it is made, so one that exists is valid."""

    name: str
    role: str | None = None
    description: str | None = None
    tags: tuple[str, ...] = ()
    kind: Literal["agent", "endpoint"] = "agent"
    subscribe: tuple[str, ...] = ()
    allow_subscribe: tuple[str, ...] = ()
    allow_publish: tuple[str, ...] = ()
    attention: Literal["open", "dnd", "focus"] = "open"
    quiet: tuple[str, ...] = ()
    muted: tuple[str, ...] = ()
    agent: str | None = None
    model: str | None = None
    variant: str | None = None
    launch_options: dict[str, Any] = {}
    env: dict[str, str | int] = {}
    permissions: Level | None = None  # the most that it may be given
    isolation: Literal["worktree"] | None = None
    subagent: dict[str, Any] = {}  # the keys that only Claude Code can enforce, such as `tools`
    capabilities: tuple[str, ...] = ()  # each a `Capability`, or role:NAME
    endpoints: tuple[EndpointGrant, ...] = ()
    serves: tuple[str, ...] = ()
    event_payloads: bool = True
    owner: str | None = None
    meta: dict[str, str] = {}
    text: str = ""

    def __post_init__(self) -> None:
        with at("name"):
            check_name(self.name)
        if self.role is not None:
            with at("role"):
                check_role(self.role)
        if self.agent is not None:
            with at("agent"):
                check_token(self.agent, "host name")
        for key, value in (("model", self.model), ("variant", self.variant)):
            if value is not None and not (value.strip() and value.isprintable()):
                with at(key):
                    raise CotalError(f"Name a {key} on one line, or leave the key out.")
        if "\0" in self.text:  # no host can take one on its command line or in its environment
            raise CotalError("The persona's text has a NUL character in it: remove it.")
        for name, setting in self.env.items():
            with at("env", name):
                check_variable(name)
                if "\0" in str(setting):
                    raise CotalError("A variable cannot hold a NUL character: remove it.")
        with at("capabilities"):
            for word in self.capabilities:
                if word.startswith("role:"):
                    check_role(word.removeprefix("role:"))
                elif word not in get_args(Capability):
                    raise CotalError(f"Expected spawn or run, or role:NAME, and not {quote(word)}.")
        self._check_channels()
        self._check_endpoints()

    @property
    def rights(self) -> Rights:
        return Rights(
            read=self.allow_subscribe or self.subscribe,
            post=self.allow_publish,
            capabilities=tuple(cast(Capability, word) for word in self.capabilities if not word.startswith("role:")),
            endpoints=self.endpoints,
            serves=self.serves,
            roles=tuple(word.removeprefix("role:") for word in self.capabilities if word.startswith("role:")),
        )

    @property
    def mcp_servers(self) -> dict[str, Any]:
        return {name: server for item in self.subagent.get("mcpServers", ()) for name, server in item.items()}

    def overridden(self, **changes: Any) -> Self:
        """Returns this persona with each change that is not None, checked again. Its two maps merge by key."""
        fields = msgspec.structs.asdict(self) | {key: value for key, value in changes.items() if value is not None}
        fields["launch_options"] = self.launch_options | fields["launch_options"]
        fields["env"] = self.env | fields["env"]
        return type(self)(**fields)

    def _check_channels(self) -> None:
        readable = self.rights.read
        for key, channels, check in (
            ("allowSubscribe", self.allow_subscribe, check_pattern),
            ("allowPublish", self.allow_publish, check_pattern),
            ("subscribe", self.subscribe, check_pattern),
            ("quiet", self.quiet, check_channel),
            ("muted", self.muted, check_channel),
        ):
            with at(key):
                if len(channels) > limits.CHANNEL_PATTERNS:
                    raise CotalError(f"The limit is {limits.CHANNEL_PATTERNS} channels: cover them with a pattern.")
                for channel in channels:
                    check(channel)
                    if not key.startswith("allow") and not allows(readable, channel):
                        raise CotalError(f"{channel} is outside what this agent may read: add it to allowSubscribe.")
                    if key == "muted" and channel in self.quiet:
                        raise CotalError(f"{channel} is both quiet and muted: choose one.")

    def _check_endpoints(self) -> None:
        with at("serves"):
            for endpoint in self.serves:
                check_user_endpoint(endpoint)
        with at("endpoints"):
            if sum(len(grant.commands) for grant in self.endpoints) > limits.ENDPOINT_COMMANDS:
                raise CotalError(f"The limit is {limits.ENDPOINT_COMMANDS} commands: grant fewer.")
        for index, grant in enumerate(self.endpoints):
            with at("endpoints", index):
                check_user_endpoint(grant.endpoint)
                for command in grant.commands:
                    check_token(command, "command name")
                if grant.instance_id is not None:
                    check_token(grant.instance_id, "instance id")


def check_variable(name: str) -> None:
    if not (name.isascii() and name.isidentifier()):
        raise CotalError(f"{quote(name)} cannot be a variable's name: use letters, digits and underscores.")
    if name.startswith("COTAL_"):
        raise CotalError("Cotal sets each agent's COTAL_* variables itself: remove this one.")


DEFAULT_PERSONA = Persona(
    name="default",
    description="A general teammate that can build a team",
    allow_subscribe=(">",),
    allow_publish=(">",),
    capabilities=("spawn", "run"),
    text="You work with other agents in one Cotal space. Do what is asked of you, answer whoever asked, "
    "and start teammates only for work that can go on beside yours.",
)

_KEYS = frozenset(Persona.__struct_encode_fields__) - {"meta", "text", "subagent", "isolation"}
_COTAL_KEYS = _KEYS - {"name", "description", "model"}  # those that a subagent file does not share
_BY_SPELLING = {key.lower(): key for key in (*_KEYS, "tools", "disallowedTools", "permissionMode")}
_BY_SPELLING |= {"channels": "subscribe", "publish": "allowPublish"}
_OPENING = re.compile(r"\s*^---[ \t]*$", re.MULTILINE)
_CLOSING = re.compile(r"^---+[ \t]*$", re.MULTILINE)
# Notes that people and hosts keep beside agent files, such as README.md and CLAUDE.local.md
_NOTES = re.compile(r"(README|CLAUDE|AGENTS|GEMINI)(\..*)?", re.IGNORECASE)


def bare_persona(name: str) -> Persona:
    """Makes the persona for a name that has no file: the default persona's channels, and no capabilities."""
    return Persona(name=name, allow_subscribe=(">",), allow_publish=(">",))


def parse_persona(
    text: str,
    label: str,
    *,
    name: str | None = None,
    overrides: Mapping[str, object] | None = None,
    foreign: bool = False,
) -> Persona:
    """Reads an agent file's text, which errors call `label`. Given a `name`, it needs no frontmatter or name.

    `overrides` replace keys of the frontmatter before anything is checked. A `foreign` file was written for
    Claude Code, so a key that only looks like one of ours is ignored.
    """
    check_size(len(text.encode(errors="replace")), label)
    text = text.removeprefix("\ufeff").replace("\r\n", "\n")
    opening = _OPENING.match(text)
    if not opening:
        if name is None:
            raise CotalError(f"{label}:1: An agent file starts with a --- line, then name: NAME, then another ---.")
        return Document(label, {"name": name, "text": text.strip(), **(overrides or {})}).to(Persona)
    closing = _CLOSING.search(text, opening.end())
    if not closing:
        raise CotalError(f"{label}:1: The frontmatter is never closed: end it with a --- line.")
    lines_above = "\n" * opening[0].count("\n")  # so that errors give the file's own line numbers
    document = _parse_frontmatter(lines_above + text[opening.end() : closing.start()], label)
    with document.located():
        fields = _read_fields(document.data, foreign=foreign)
    fields |= {"name": fields.get("name", name), "text": text[closing.end() :].strip(), **(overrides or {})}
    return msgspec.structs.replace(document, data=_without_lookalikes(fields) if foreign else fields).to(Persona)


def _parse_frontmatter(text: str, label: str) -> Document:
    from cotal.workspace.yaml_text import parse_yaml

    if len(text) > limits.FRONTMATTER_CHARS:  # YAML is slow to read, and peers can supply it
        raise CotalError(
            f"{label}:1: The frontmatter is longer than the limit of {limits.FRONTMATTER_CHARS:,} characters: "
            "move text to the body.",
            "resource-exhausted",
        )
    try:
        return parse_yaml(text, label, typed_keys=_KEYS)
    except CotalError:
        if not subagents.is_subagent(text):
            raise
    return parse_yaml(subagents.repair_yaml(text, _COTAL_KEYS), label, typed_keys=_KEYS)


def _read_fields(frontmatter: object, *, foreign: bool) -> dict[str, Any]:
    """Sorts the frontmatter into a persona's fields. Our keys win over Claude Code's, as `variant` over `effort`."""
    if not isinstance(frontmatter, dict):
        raise CotalError("The frontmatter must be lines of the form key: value.")
    fields: dict[str, Any] = {"meta": {}, "subagent": {}}
    is_subagent = "description" in frontmatter
    for key, value in frontmatter.items():
        with at(key):
            if (translated := subagents.read_key(key, value)) is not None:
                fields = translated | fields | {"subagent": fields["subagent"] | translated.get("subagent", {})}
            elif key == "name" and is_subagent and isinstance(value, str):
                fields[key] = subagents.persona_name(value)
            elif key == "model" and (value.lower() in ("inherit", "") if isinstance(value, str) else is_subagent):
                continue  # the host's own choice
            elif key.lower() == "env" and isinstance(value, str):  # a note such as `env: staging`
                fields["meta"][key] = value
            elif key in _KEYS:
                fields[key] = "" if value is None and key in ("model", "variant") else value
            elif key in ("cwd", "worktree") and not foreign:
                raise CotalError(f"This belongs to one launch, not to a persona: pass --{key} when you start it.")
            elif (meant := _BY_SPELLING.get(re.sub(r"[-_\s]", "", key.lower()), key)) != key and not foreign:
                raise CotalError(f"Write this key as {meant}.")
            elif isinstance(value, str):
                fields["meta"][key] = value
    return fields


def _without_lookalikes(fields: dict[str, Any]) -> dict[str, Any]:
    """Drops each key of ours that holds something else, such as `capabilities: [testing]`."""
    try:
        build(fields, Persona)
    except CotalError as error:
        if isinstance(error, FieldError) and (key := error.keys[0]) in _COTAL_KEYS - {"permissions"}:
            return _without_lookalikes({other: value for other, value in fields.items() if other != key})
    return fields


def existing_persona(path: Path) -> Path:
    """Returns the path, or refuses one that is no file and suggests the closest names."""
    if not path.is_file():
        in_catalog = path.parent.parent.name == PROJECT_FOLDER
        known = list(list_personas(path.parents[2])) if in_catalog else [file.stem for file in path.parent.glob("*.md")]
        advice = did_you_mean(path.stem, known) or " Make one with `cotal personas new`."
        raise CotalError(f"There is no persona {quote(path.stem)} at {path}.{advice}", "not-found")
    return path


def load_persona(path: Path) -> Persona:
    existing_persona(path)
    if path.suffix == ".json":  # the copy that a launcher leaves for its connector
        return load_json(path).to(Persona)
    foreign = subagents.in_subagent_folder(path)
    return parse_persona(read_text(path, errors="replace" if foreign else "strict"), str(path), foreign=foreign)


def persona_folder(root: Path) -> Path:
    return root / PROJECT_FOLDER / "agents"


def catalog_path(root: Path, name: str) -> Path:
    """Returns where the persona `name` is written. No name can lead out of the catalog."""
    return persona_folder(root) / f"{check_token(name, 'persona name')}.md"


def find_persona(root: Path, name: str) -> Path:
    """Returns the file of the persona that a peer names, which may not exist. It takes no path."""
    return persona_path(root, check_token(name, "persona name"))


def persona_path(root: Path, name_or_path: str, *, with_subagents: bool = True) -> Path:
    """Returns the file that the operator means: a path if it has a / or ends in .md, and otherwise a persona's name."""
    if os.path.dirname(name_or_path) or name_or_path.endswith(".md"):  # noqa: PTH120
        return Path(name_or_path).expanduser().absolute()
    path = persona_folder(root) / f"{check_name(name_or_path)}.md"
    return subagents.find_subagents(root).get(name_or_path, path) if with_subagents and not path.exists() else path


def persona_label(path: Path, persona: Persona) -> str:
    """Returns the name that the catalog lists this file under."""
    return subagents.catalog_name(persona.name) if subagents.in_subagent_folder(path) else path.stem


def list_personas(root: Path) -> dict[str, Path]:
    """Lists the files of the catalog and of Claude Code's subagents, by persona name. A file may be broken."""
    files = [file for file in persona_folder(root).glob("[!.]*.md") if file.is_file()]
    own = {file.stem: file for file in files if not _NOTES.fullmatch(file.stem) or has_frontmatter(file)}
    return dict(sorted((subagents.find_subagents(root) | own).items()))


def has_frontmatter(file: Path) -> bool:
    with contextlib.suppress(CotalError):
        return bool(_OPENING.match(read_text(file, errors="replace")))
    return False


def render_persona(persona: Persona) -> str:
    """Returns the text of an agent file that reads back as this persona."""
    from cotal.workspace.yaml_text import dump_yaml

    fields = msgspec.to_builtins(persona)
    text, meta, subagent = fields.pop("text", ""), fields.pop("meta", {}), fields.pop("subagent", {})
    return f"---\n{dump_yaml(fields | subagent | meta)}---\n{text}\n"


def save_persona(path: Path, persona: Persona, *, replace: bool = True) -> None:
    text = render_persona(persona)
    check_size(len(text.encode()), f"The persona {persona.name}")
    write_text(path, text, replace=replace)


def seed_default_persona(root: Path) -> Path:
    """Writes the `default` persona unless the project has one, and returns its path.

    A project folder that begins here is kept out of git, or agents would commit the personas that they define.
    """
    if not (folder := root / PROJECT_FOLDER).exists():
        write_text(folder / ".gitignore", "# Delete this file to commit the project's personas and settings.\n*\n")
    path = catalog_path(root, DEFAULT_PERSONA.name)
    if not path.exists():
        save_persona(path, DEFAULT_PERSONA)
    return path


def persona_from_env(environ: Mapping[str, str], base: Persona | None = None) -> Persona | None:
    """Applies the COTAL_* variables to `base`, or else to COTAL_AGENT_FILE. Returns None if nothing names one."""
    if base is None and (file := environ.get("COTAL_AGENT_FILE")):
        base = load_persona(Path(file).expanduser())
    if base is None and not environ.get("COTAL_NAME"):
        return None
    fields = msgspec.json.decode(msgspec.json.encode(base)) if base else {}
    for key in ("name", "role", "kind", "model"):
        if value := environ.get(f"COTAL_{key.upper()}"):
            fields[key] = value
    for key in ("subscribe", "allowSubscribe", "allowPublish", "quiet", "muted", "capabilities"):
        value = environ.get("COTAL_" + key.replace("allow", "allow_").upper())
        if value or (value == "" and key in ("subscribe", "allowSubscribe", "allowPublish")):
            fields[key] = list(split_list(value))
    return Document("The COTAL_* variables", fields).to(Persona)
