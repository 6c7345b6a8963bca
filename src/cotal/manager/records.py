"""What a manager writes down about each agent, so that its successor can take the agent back or start it again.

These two structs are a stored format, and hold only plain values. A new field needs a default. Renaming a field or
changing its meaning raises VERSION, and needs a migration like `_from_version_1`.
"""

import json
import shutil
from pathlib import Path
from typing import Any, Self

import msgspec
from msgspec import Struct

from cotal.hosts.host import Resume
from cotal.hosts.spawning import Admitted, Order, Plan
from cotal.system.process_tree import end_tree
from cotal.wire.directory import Entry
from cotal.wire.errors import CotalError
from cotal.wire.manager import State
from cotal.wire.names import digest
from cotal.wire.permissions import Level
from cotal.workspace.config import Inheritable
from cotal.workspace.files import write_text
from cotal.workspace.personas import Persona
from cotal.workspace.worktrees import Worktree

VERSION = 2


class SavedLaunch(Struct, frozen=True, kw_only=True):
    """The settings that an agent is resumed with. They hold no prompt and no value from anybody's environment."""

    persona: dict[str, Any]  # under the keys of an agent file
    file: str | None
    permissions: Level | None
    permission_mode: str | None
    inherit: tuple[Inheritable, ...]
    mcp_servers: dict[str, dict[str, Any]]
    pass_env: tuple[str, ...]
    mirror: bool
    session: str | None = None  # the host's conversation that it began from
    fork: bool = True

    @classmethod
    def of(cls, order: Order) -> Self:
        return cls(
            persona=msgspec.to_builtins(order.persona),
            file=order.file,
            permissions=order.permissions,
            permission_mode=order.permission_mode,
            inherit=order.inherit,
            mcp_servers=order.mcp_servers,
            pass_env=order.pass_env,
            mirror=order.mirror,
            session=order.resume.session if order.resume else None,
            fork=order.resume.fork if order.resume else True,
        )

    def order(self, cwd: str, host: str) -> Order:
        """Rebuilds the order. Raises msgspec.ValidationError if this version would not accept it."""
        return Order(
            persona=msgspec.convert(self.persona, Persona),
            file=self.file,
            cwd=cwd,
            default_host=host,
            resume=Resume(self.session, self.fork) if self.session else None,
            permissions=self.permissions,
            permission_mode=self.permission_mode,
            inherit=self.inherit,
            mcp_servers=self.mcp_servers,
            pass_env=self.pass_env,
            mirror=self.mirror,
        )


class AgentRecord(Struct, frozen=True, kw_only=True):
    version: int = VERSION
    terminal: str  # names its terminal and its file. It is unique to one launch, where a lasting id is not
    state: State = "starting"
    keep: bool = False  # when it ends, it stays on record as stopped

    # From its directory entry.
    id: str
    name: str
    parent: str
    public_key: str | None
    enrolled_at: int
    lasting: bool
    persona: str
    role: str | None = None
    in_run: bool = False  # a workflow started it

    # How it was launched.
    host: str
    cwd: str
    folder: str  # private to this launch, and the only place of its secret key
    launch: SavedLaunch | None = None  # None if its record was lost, and has been rebuilt
    model: str | None = None
    variant: str | None = None
    runtime: str = "pty"
    window: dict[str, str] = {}  # the runtime's variables, which say where its teammates' windows open
    request_key: str | None = None
    request_digest: str | None = None
    withheld: str | None = None
    worktree_root: str = ""
    worktree_name: str | None = None
    worktree_as_made: str | None = None

    # From its last presence, which the broker may lose to a power cut.
    conversation: str | None = None
    blank: bool = False
    unfinished: bool = False
    tokens: int = 0
    earlier_tokens: int = 0  # in the launches before this one

    @classmethod
    def of(cls, entry: Entry, *, terminal: str, host: str, cwd: str, folder: str) -> Self:
        return cls(
            terminal=terminal,
            id=entry.id,
            name=entry.name,
            parent=entry.parent or "",
            public_key=entry.key,
            enrolled_at=entry.enrolled_at,
            lasting=entry.lasting,
            persona=entry.persona or entry.name,
            role=entry.role,
            host=host,
            cwd=cwd,
            folder=folder,
        )

    @property
    def worktree(self) -> Worktree | None:
        return Worktree(self.worktree_root, self.worktree_name, self.worktree_as_made) if self.worktree_name else None

    def delete_folder(self) -> None:
        if self.folder:
            shutil.rmtree(self.folder, ignore_errors=True)

    def sweep(self) -> None:
        """Removes what a launch leaves when its terminal was lost, not closed. This blocks."""
        end_tree(None, self.terminal)
        self.delete_folder()


def new_record(admitted: Admitted, plan: Plan, terminal: str) -> AgentRecord:
    tree = admitted.worktree
    return msgspec.structs.replace(
        AgentRecord.of(
            admitted.entry, terminal=terminal, host=plan.spec.host, cwd=admitted.cwd, folder=admitted.folder
        ),
        launch=SavedLaunch.of(plan.order),
        model=plan.spec.model,
        variant=plan.spec.variant,
        worktree_root=tree.root if tree else "",
        worktree_name=tree.name if tree else None,
        worktree_as_made=tree.as_made if tree else None,
    )


def settings_key(order: dict[str, Any]) -> str:
    """Digests an order. Empty settings are left out, so that a version with more of them arrives at the same key."""
    return digest(json.dumps(_without_empty(order), sort_keys=True), 32)


def _without_empty(value: Any) -> Any:
    return {key: _without_empty(item) for key, item in value.items() if item} if isinstance(value, dict) else value


class Records:
    """The record files in one folder. Reading them changes nothing."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder / "agents"
        self.unreadable: dict[Path, str] = {}  # the files that `load` passed over, and why

    def load(self) -> list[AgentRecord]:
        records, self.unreadable = [], {}
        for file in self._folder.glob("*.json"):
            try:
                records.append(_decode(file.read_bytes()))
            except FileNotFoundError:  # its agent has just ended
                continue
            except (OSError, ValueError, LookupError, TypeError, AttributeError, CotalError) as error:
                self.unreadable[file] = f"it has no {error}" if isinstance(error, KeyError) else str(error)
        return sorted(records, key=lambda record: record.enrolled_at)

    def save(self, record: AgentRecord) -> None:
        file = self._file(record)
        if self.unreadable.pop(file, None):
            file.rename(file.with_suffix(".damaged"))
        write_text(file, msgspec.json.encode(record).decode(), private=True)

    def remove(self, record: AgentRecord) -> None:
        self._file(record).unlink(missing_ok=True)

    def _file(self, record: AgentRecord) -> Path:
        return self._folder / f"{record.terminal}.json"


def _decode(data: bytes) -> AgentRecord:
    fields = json.loads(data)
    if "version" not in fields and "agent" in fields:
        fields = _from_version_1(fields)
    if fields.get("version", VERSION) != VERSION:
        raise CotalError(f"it has the format version {fields['version']}, and this Cotal reads {VERSION}")
    return msgspec.convert(fields, AgentRecord)


def _from_version_1(old: dict[str, Any]) -> dict[str, Any]:
    """Migrates a record of Cotal 0.1.0."""
    agent, admitted, entry = old["agent"], old["admitted"], old["admitted"]["entry"]
    tree, seen, operator = admitted["worktree"] or {}, old["seen"] or {}, old["request"].get("operator")
    return {
        **{key: agent[key] for key in ("id", "name", "parent", "persona", "state", "cwd", "runtime")},
        **{key: agent.get(key) for key in ("role", "model", "variant", "withheld")},
        **{key: seen[key] for key in ("conversation", "blank", "unfinished", "tokens") if key in seen},
        **{f"worktree_{key}": value for key, value in tree.items()},
        "terminal": old["terminal"],
        "keep": old["keep"],
        "public_key": entry["key"],
        "enrolled_at": entry["enrolledAt"],
        "lasting": entry.get("lasting", False),
        "in_run": agent.get("inRun", False),
        "host": agent["agent"],
        "folder": admitted["folder"],
        "launch": old["order"] | (old["order"]["resume"] or {}),
        "window": old["session"],
        "request_key": settings_key(operator["order"]) if agent["key"] and operator else agent["key"],
        "earlier_tokens": agent.get("tokens") or 0,
    }
