"""What a manager writes down about each agent, so that its successor can take the agent back or start it again."""

from pathlib import Path

import msgspec
from msgspec import Struct

from cotal.hosts.family import end_family
from cotal.hosts.spawning import Admitted, Order, Plan, discard
from cotal.mesh.tasks import log
from cotal.wire.durations import now_ms
from cotal.wire.manager import Agent, Spawn
from cotal.wire.presence import Presence
from cotal.workspace.files import write_text


class Record(Struct, frozen=True, kw_only=True):
    terminal: str  # unique to one launch, where a lasting id is not
    agent: Agent
    admitted: Admitted  # its directory entry and its launch folder
    request: Spawn
    order: Order  # what the request came to
    session: dict[str, str]  # where its window opened, and so where its teammates' windows will
    keep: bool = False  # when it ends, it stays on record as stopped
    seen: Presence | None = None  # a copy, as the broker may lose the last of its presence to a power cut

    def sweep(self) -> None:
        """Remove what a launch leaves when its terminal was lost, not closed. This blocks."""
        end_family(None, self.terminal)
        discard(self.admitted)


def describe(admitted: Admitted, plan: Plan, runtime: str, key: str | None) -> Agent:
    entry, tree = admitted.entry, admitted.worktree
    return Agent(
        id=entry.id,
        name=entry.name,
        manager=entry.held_by or "",
        persona=entry.persona or entry.name,
        parent=entry.parent or "",
        agent=plan.spec.host,
        runtime=runtime,
        cwd=admitted.cwd,
        state="starting",
        started_at=now_ms(),
        pid=None,
        role=entry.role,
        model=plan.spec.model,
        variant=plan.spec.variant,
        key=key,
        status="offline",
        worktree=tree.name if tree else None,
        branch=tree.branch if tree else None,
    )


class Records:
    def __init__(self, folder: Path) -> None:
        self._folder = folder / "agents"

    def load(self) -> list[Record]:
        records = []
        for file in self._folder.glob("*.json"):
            try:
                records.append(msgspec.json.decode(file.read_bytes(), type=Record))
            except msgspec.DecodeError as error:  # one bad record must not keep the other agents unmanaged
                log.error("Setting aside %s: %s", file, error)
                file.rename(file.with_suffix(".damaged"))
        return sorted(records, key=lambda record: record.agent.started_at)

    def save(self, record: Record) -> None:
        write_text(self._file(record), msgspec.json.encode(record).decode(), private=True)

    def remove(self, record: Record) -> None:
        self._file(record).unlink(missing_ok=True)

    def _file(self, record: Record) -> Path:
        return self._folder / f"{record.terminal}.json"
