"""The landing queue: it merges waiting branches together, checks the result, and moves the target to what passed.

It keeps no progress but its entries and the one move that is under way. After a crash that move is finished, and every
open entry is tried afresh. The target's own history then says which of them have landed, so none lands twice.
"""

import asyncio
import contextlib
import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from cotal.features.landing import branches
from cotal.features.landing.checks import Checker
from cotal.features.landing.contract import OPEN, Landing, LandingState
from cotal.mesh.nursery import Changes, first_of, log
from cotal.wire.durations import now_ms
from cotal.wire.errors import CotalError
from cotal.wire.names import MANAGER_ID, digest
from cotal.wire.text import for_terminal, some
from cotal.workspace.files import write_json
from cotal.workspace.git import Repository
from cotal.workspace.shell import ShellFailure

_ENDED_KEPT = 200
_WAITING: tuple[LandingState, ...] = ("queued", "merging", "checking")


class QueueEntry(Struct, frozen=True, kw_only=True):
    """What is written down about a landing. It is a stored format, so a new field needs a default."""

    id: str = ""
    root: str
    name: str
    branch: str
    tip: str
    into: str
    squash: bool
    check: str | None
    requester: str
    requester_id: str
    agent_id: str | None  # to whom it goes back
    key: str | None
    asked_at: int
    state: LandingState
    detail: str = ""
    files: tuple[str, ...] = ()
    log: str = ""
    commit: str | None = None
    uncommitted: int = 0  # files that the tree had beside `tip`
    for_task: str | None = None  # the task on the board that it is a try at
    sent_back_as: str | None = None  # a task's id

    @property
    def landing(self) -> Landing:
        return Landing(**{name: getattr(self, name) for name in Landing.__struct_fields__})


class _Move(Struct, frozen=True):
    """A commit that has passed, and the branch that is being moved to it."""

    root: str
    branch: str
    old: str
    new: str
    ids: tuple[str, ...]


class _QueueFile(Struct, frozen=True):
    version: int = 1
    last_number: int = 0
    entries: tuple[QueueEntry, ...] = ()
    move: _Move | None = None


# Tells those concerned how a landing ended, and returns it with what came of that. A crash may repeat the call.
Report = Callable[[QueueEntry], Awaitable[QueueEntry]]


class LandingQueue:
    def __init__(self, file: Path, manager_id: str, report: Report) -> None:
        self.entries: dict[str, QueueEntry] = {}  # oldest first
        self.version = now_ms()  # so that it differs from the last manager's
        self._file = file
        self._manager_id = manager_id
        self._report = report
        self._last_number = 0
        self._move: _Move | None = None
        self.changes = Changes()
        self._shells: dict[str, Mapping[str, str]] = {}  # the environment for each entry's check, which is never stored

    def load(self) -> None:
        try:
            stored = msgspec.json.decode(self._file.read_bytes(), type=_QueueFile)
        except FileNotFoundError:
            return
        except ValueError as error:
            log.error("The landing queue in %s is damaged (%s), so it starts empty", self._file, error)
            self._file.replace(self._file.with_suffix(".damaged"))
            return
        self.entries = {entry.id: entry for entry in stored.entries}
        self._last_number, self._move = stored.last_number, stored.move

    def add(self, entries: Sequence[QueueEntry], shell: Mapping[str, str]) -> list[QueueEntry]:
        """Gives each entry an id, and stores them together."""
        mark = "" if self._manager_id == MANAGER_ID else f"-{digest(self._manager_id, 4).upper()}"  # each has a queue
        added = [replace(entry, id=f"L{number}{mark}") for number, entry in enumerate(entries, self._last_number + 1)]
        self._last_number += len(added)
        self.update(*added, shell=shell)
        return added

    def update(self, *entries: QueueEntry, shell: Mapping[str, str] | None = None) -> None:
        """Stores entries. If the disk refuses, nothing has changed."""
        changed = self.entries | {entry.id: entry for entry in entries}
        for old in [entry for entry in changed.values() if entry.state not in OPEN][:-_ENDED_KEPT]:
            del changed[old.id]
        stored = _QueueFile(last_number=self._last_number, entries=tuple(changed.values()), move=self._move)
        write_json(self._file, stored, private=True)
        self._shells |= {entry.id: shell for entry in entries if shell}
        self._publish(changed)

    def _publish(self, entries: dict[str, QueueEntry]) -> None:
        self.entries, self.version = entries, self.version + 1
        self._shells = {id: shell for id, shell in self._shells.items() if id in entries and entries[id].state in OPEN}
        self.changes.notify()

    async def ended(self, id: str) -> QueueEntry:
        """Waits for a landing to end, and returns it."""
        while (entry := self.entries.get(id)) and entry.state in OPEN:
            await self.changes.wait()
        if entry is None:
            raise CotalError(f"{id} ended too long ago for the queue to say how.", "failed-precondition")
        return entry

    async def withdraw(self, id: str, detail: str) -> None:
        if self._move and id in self._move.ids:
            raise CotalError(f"{id} has passed its check and is landing now, so it is too late.", "conflict")
        self.update(entry := replace(self.entries[id], state="denied", detail=detail))
        await self._report(entry)

    async def run(self) -> None:
        await self._recover()
        while True:
            if not (waiting := self._still_waiting(list(self.entries.values()))):
                await self.changes.wait()
                continue
            batch = [entry for entry in waiting if _terms(entry) == _terms(waiting[0])]
            try:
                await self._land(await asyncio.to_thread(Repository.of, batch[0].root), batch, {})
            except Exception as error:  # or the next manager would meet the same entries, and end too
                if not isinstance(error, CotalError):
                    log.exception("A landing failed")
                self._move = None
                for entry in self._still_waiting(batch):
                    await self._end(entry, "failed", detail=str(error))

    async def _recover(self) -> None:
        with contextlib.suppress(CotalError):  # the entries' next try meets the same obstacle, and reports it
            if self._move:
                await self._finish_move(self._move)
        self._move = None
        for root in {entry.root for entry in self.entries.values() if entry.state in OPEN}:
            with contextlib.suppress(CotalError):
                await asyncio.to_thread(Checker(Repository.of(root), self._manager_id).clean_up)

    def _still_waiting(self, entries: Sequence[QueueEntry]) -> list[QueueEntry]:
        return [now for entry in entries if (now := self.entries.get(entry.id)) and now.state in _WAITING]

    def _show(self, entries: Sequence[QueueEntry], state: LandingState, detail: str = "") -> None:
        """Shows progress, which is not worth a write to the disk."""
        shown = {entry.id: replace(entry, state=state, detail=detail) for entry in self._still_waiting(entries)}
        self._publish(self.entries | shown)

    async def _end(self, entry: QueueEntry, state: LandingState, detail: str = "", **facts: Any) -> None:
        """Reports first, so that a crash cannot leave an end that nobody hears of."""
        if not self._still_waiting([entry]):
            return
        entry = await self._report(replace(entry, state=state, detail=for_terminal(detail), **facts))
        try:
            self.update(entry)
        except CotalError as error:  # a full disk must not keep the queue turning on this entry
            log.error("%s", error)
            self._publish(self.entries | {entry.id: entry})

    async def _land(self, repository: Repository, batch: Sequence[QueueEntry], red: dict[str, ShellFailure]) -> None:
        """Tries a batch, and its halves if it fails. `red` has the failures so far, by the content that was checked.

        An entry that is still waiting afterwards is tried again, as when the target has moved meanwhile.
        """
        git, into, check = repository.git, batch[0].into, batch[0].check
        if not (old := await asyncio.to_thread(git.tip, into)):
            raise CotalError(f"The branch {into} is gone: pass --into.", "not-found")
        new, merged = await self._merge(repository, self._still_waiting(batch), old)
        if not merged:
            return
        content = await asyncio.to_thread(git.tree, new)
        if check and content not in red:
            together = f"Together: {some([entry.name for entry in merged])}." if merged[1:] else ""
            self._show(merged, "checking", together)
            shell = self._shells.get(merged[0].id, os.environ)
            checking = Checker(repository, self._manager_id).run(check, new, into, shell)
            if failure := await first_of(checking, self._until_withdrawn(merged)):
                red[content] = failure
        if len(self._still_waiting(merged)) < len(merged):
            return
        if content not in red:
            self._move = _Move(batch[0].root, into, old, new, tuple(entry.id for entry in merged))
            self.update()
            await self._finish_move(self._move)
        elif merged[1:]:
            self._show(merged, "queued", "The check failed for them together, so they are tried in halves.")
            half = len(merged) // 2
            await self._land(repository, merged[:half], red)
            await self._land(repository, merged[half:], red)
        else:
            failure = red[content]
            await self._end(merged[0], "red", detail=f"`{check}` {failure.problem}.", log=for_terminal(failure.output))

    async def _merge(
        self, repository: Repository, batch: Sequence[QueueEntry], old: str
    ) -> tuple[str, list[QueueEntry]]:
        """Merges entries one on top of the other. Returns the last commit, and the entries that are in it."""
        new, merged = old, list[QueueEntry]()
        self._show(batch, "merging")
        for entry in batch:
            message = f"Merge branch '{entry.branch}' into {entry.into}"
            try:
                step = await asyncio.to_thread(
                    branches.combine, repository.git, new, entry.tip, message, squash=entry.squash
                )
                await asyncio.to_thread(branches.check_can_move, repository, entry.into, old, step)
            except branches.MergeConflictError as conflict:
                if merged:  # it may conflict only with one that will not land
                    self._show([entry], "queued")
                else:
                    await self._end(entry, "conflict", files=conflict.files[:100])
            except CotalError as error:
                await self._end(entry, "failed", detail=str(error))
            else:
                if step == old:
                    await self._end(entry, "landed", commit=old, detail="Its work was there already.")
                else:
                    new, merged = step, [*merged, entry]
        return new, merged

    async def _until_withdrawn(self, entries: Sequence[QueueEntry]) -> None:
        while len(self._still_waiting(entries)) == len(entries):
            await self.changes.wait()

    async def _finish_move(self, move: _Move) -> None:
        repository = await asyncio.to_thread(Repository.of, move.root)
        entries = [self.entries[id] for id in move.ids if id in self.entries]
        why = f"cotal land {' '.join(entry.name for entry in entries)}"
        await asyncio.to_thread(branches.move, repository, move.branch, move.old, move.new, why)
        if move.new in await asyncio.to_thread(repository.git.bases, f"refs/heads/{move.branch}", move.new):
            for entry in entries:
                await self._end(entry, "landed", commit=move.new)
        self._move = None


def _terms(entry: QueueEntry) -> tuple[str, str, str | None]:
    """Returns what entries must share to be checked together."""
    return entry.root, entry.into, entry.check
