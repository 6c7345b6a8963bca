"""What a manager writes down about each agent, so that its successor can take the agent back or start it again.

These two structs are a stored format, and hold only plain values. A new field needs a default. Renaming a field or
changing its meaning raises VERSION, and needs a migration like `_from_version_1`.
"""

import json
import os
import shutil
from pathlib import Path
from typing import Any, Self

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from cotal.hosts.host import Resume
from cotal.hosts.spawning import LaunchRequest
from cotal.system.locks import running_pid
from cotal.wire.directory import Principal
from cotal.wire.errors import CotalError
from cotal.wire.manager import State
from cotal.wire.names import digest, name_key
from cotal.wire.rights import Level
from cotal.workspace.config import Inheritable
from cotal.workspace.files import write_json
from cotal.workspace.meshes import managers_folder
from cotal.workspace.personas import Persona
from cotal.workspace.worktrees import BRANCH_PREFIX, FOLDER, Worktree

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
    def of(cls, request: LaunchRequest) -> Self:
        return cls(
            persona=msgspec.to_builtins(request.persona),
            file=request.file,
            permissions=request.permissions,
            permission_mode=request.permission_mode,
            inherit=request.inherit,
            mcp_servers=request.mcp_servers,
            pass_env=request.pass_env,
            mirror=request.mirror,
            session=request.resume.session if request.resume else None,
            fork=request.resume.fork if request.resume else True,
        )

    def request(self, cwd: str, host: str) -> LaunchRequest:
        try:
            persona = msgspec.convert(self.persona, Persona)
        except msgspec.ValidationError as error:
            raise CotalError(f"This version cannot read its saved persona ({error}): start it anew.") from None
        return LaunchRequest(
            persona=persona,
            file=self.file,
            cwd=cwd,
            default_host=host,
            permissions=self.permissions,
            permission_mode=self.permission_mode,
            inherit=self.inherit,
            mcp_servers=self.mcp_servers,
            pass_env=self.pass_env,
            mirror=self.mirror,
        )

    def has_persona(self, request: LaunchRequest) -> bool:
        return settings_key(self.persona) == settings_key(msgspec.to_builtins(request.persona))


class AgentRecord(Struct, frozen=True, kw_only=True):
    version: int = VERSION
    terminal: str  # names its terminal and its file. It is unique to one launch, where a lasting id is not
    state: State = "starting"
    keep: bool = False  # when it ends, it stays on record as stopped
    crashed: bool = False  # it was seen to end unasked, and did not go down with the mesh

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
    folder: str = ""  # private to this launch, and the only place of its secret key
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
    worktree_branch: str | None = None  # None for the default
    worktree_folder: str = FOLDER
    worktree_as_made: str | None = None

    # From its last presence, which the broker may lose to a power cut.
    conversation: str | None = None
    blank: bool = False
    unfinished: bool = False
    tokens: int = 0
    earlier_tokens: int = 0  # in the launches before this one
    moved: bool = False  # its folder has moved since its conversation began

    @classmethod
    def of(cls, entry: Principal, host: str, cwd: str) -> Self:
        return cls(
            terminal=os.urandom(12).hex(),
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
        )

    def in_worktree(self, tree: Worktree) -> Self:
        return replace(
            self,
            worktree_root=tree.root,
            worktree_name=tree.name,
            worktree_branch=tree.branch,
            worktree_folder=tree.folder,
            worktree_as_made=tree.as_made,
        )

    def succeeding(self, before: Self) -> Self:
        """Carries over what outlasts a resume. With the same terminal, one write replaces the earlier record."""
        return replace(
            self,
            terminal=before.terminal,
            keep=True,
            in_run=before.in_run,
            runtime=before.runtime,
            window=before.window,
            request_key=before.request_key,
            request_digest=before.request_digest,
            worktree_root=before.worktree_root,
            worktree_name=before.worktree_name,
            worktree_branch=before.worktree_branch,
            worktree_folder=before.worktree_folder,
            earlier_tokens=before.earlier_tokens + before.tokens,
        )

    @property
    def reopened(self) -> bool:
        """Tells whether this launch went on with an earlier conversation."""
        return bool(self.launch and self.launch.session)

    @property
    def next_conversation(self) -> Resume | None:
        """Returns where a resume goes on. A blank conversation may never have been saved, so it does not count."""
        if self.conversation and not self.blank:
            return Resume(self.conversation, fork=False)
        if self.launch is None or self.launch.session is None:
            return None
        cleared = not self.launch.fork and self.conversation not in (None, self.launch.session)
        return None if cleared else Resume(self.launch.session, self.launch.fork)

    @property
    def worktree(self) -> Worktree | None:
        if not (name := self.worktree_name):
            return None
        branch = self.worktree_branch or BRANCH_PREFIX + name
        return Worktree(self.worktree_root, name, branch, self.worktree_folder, self.worktree_as_made)

    def delete_folder(self) -> None:
        if not self.folder:
            return
        for _ in range(2):  # a connector that is still starting may add its socket during the first pass
            shutil.rmtree(self.folder, ignore_errors=True)

    def sweep(self) -> None:
        """Removes what a launch leaves when its terminal was lost, not closed. This blocks."""
        from cotal.system.process_tree import end_tree  # psutil would add a tenth to the start of `cotal spawn`

        end_tree(None, self.terminal)
        self.delete_folder()


def settings_key(settings: dict[str, Any]) -> str:
    """Digests settings. Empty ones are left out, so that a version with more of them arrives at the same key."""
    return digest(json.dumps(_without_empty(settings), sort_keys=True), 32)


def _without_empty(value: Any) -> Any:
    return {key: _without_empty(item) for key, item in value.items() if item} if isinstance(value, dict) else value


class Records:
    """The record files in one folder. Reading them changes nothing."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.unreadable: dict[Path, str] = {}  # the files that `load` passed over, and why

    def load(self) -> list[AgentRecord]:
        records, self.unreadable = [], {}
        for file in self.folder.glob("agents/*.json"):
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
        write_json(file, record, private=True)

    def remove(self, record: AgentRecord) -> None:
        self._file(record).unlink(missing_ok=True)
        self.pid_file(record).unlink(missing_ok=True)

    @property
    def foreground(self) -> "Records":
        """The records of the agents in people's terminals. This manager takes over any of them that is cut off."""
        return Records(self.folder / "attended")

    def pid_file(self, record: AgentRecord) -> Path:
        """Returns the file that a foreground agent's launcher holds for as long as it runs."""
        return self.folder / f"{record.terminal}.pid"

    def _file(self, record: AgentRecord) -> Path:
        return self.folder / "agents" / f"{record.terminal}.json"


def resumable(records: Records) -> list[AgentRecord]:
    return [record for record in records.load() if record.state == "stopped" and record.launch]


def foreground_pid(space: str, agent: str) -> int | None:
    """Returns the pid of the `cotal spawn` or `cotal go` on this machine that runs this agent, if one does."""
    for folder in managers_folder(space).glob("*"):
        records = Records(folder).foreground
        for record in records.load():
            if record.id == agent and (pid := running_pid(records.pid_file(record))):
                return pid
    return None


def stopped_namesake(space: str, request: LaunchRequest) -> AgentRecord | None:
    """Finds the stopped agent on this machine that has a conversation, and whose name this launch would take over."""
    for folder in managers_folder(space).glob("*"):
        for record in resumable(Records(folder)):
            same = (
                record.launch
                and record.launch.file == request.file
                and name_key(record.name) == name_key(request.persona.name)
            )
            if same and record.lasting and record.next_conversation and not record.next_conversation.fork:
                return record
    return None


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
