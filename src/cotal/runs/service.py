"""Hosts runs: serves the manager's `run-*` commands, and takes back the runs that the last manager was driving."""

import asyncio
import contextlib
import functools
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

import msgspec

from cotal.lang import requests
from cotal.lang.journal import LANGUAGE_VERSION, JournalEntry, Pins
from cotal.lang.retry import failed_step
from cotal.mesh.client import Client
from cotal.mesh.nursery import Nursery, in_batches, log
from cotal.runs import journals, report
from cotal.runs.driver import Driver
from cotal.runs.journals import Journal
from cotal.runs.offload import Offloader
from cotal.runs.outages import Outages
from cotal.runs.records import Retry, RunHead, StoredRun, default_timeout, load, rewound
from cotal.runs.run import ActiveRun, RunContext
from cotal.wire import limits, registry, runs
from cotal.wire.authority import is_operator
from cotal.wire.commands import Command, Nothing
from cotal.wire.directory import Principal
from cotal.wire.durations import now_ms
from cotal.wire.errors import CotalError
from cotal.wire.names import quote
from cotal.wire.rights import Rights
from cotal.wire.text import one_line, plural

if TYPE_CHECKING:
    from cotal.lang.checker import Checked

_LISTED_ENDED_RUNS = 200
_LONG_SOURCE_CHARS = 20_000
_OPERATORS_RUN = Rights(read=(">",), post=(">",), capabilities=("spawn", "run"))
_REOPENED: dict[str, Any] = {
    "state": "running",
    "ended_at": None,
    "failure": None,
    "log": (),
    "paused": False,
    "cancelling": False,
}


@functools.lru_cache(maxsize=8)
def _check(source: str, file: str) -> "Checked":
    from cotal.lang.checker import check  # the parser is slow to load, and most meshes run no workflow

    return check(source, file)


class Runs:
    """Handles the `run-*` commands. Each handler gets the caller's directory entry."""

    def __init__(self, context: RunContext, nursery: Nursery, heads: dict[str, RunHead]) -> None:
        self.commands: dict[Command[Any, Any], Callable[[Principal, Any], Awaitable[Any]]] = {
            runs.START: self._start,
            runs.LIST: self._list,
            runs.STATUS: self._status,
            runs.RESUME: self._resume,
            runs.RETRY: self._retry,
            runs.PAUSE: self._pause,
            runs.CANCEL: self._cancel,
            runs.DELETE: self._delete,
            runs.ANSWER: self._answer,
            runs.REPLY: self._reply,
            runs.YIELD: self._yield,
        }
        self._context = context
        self._client = context.client
        self._nursery = nursery
        self._heads = heads
        self._drivers: dict[str, Driver] = {}
        self._orphans = {run for run, head in heads.items() if head.state == "running"}
        self._taking: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._checking = asyncio.Semaphore(2)  # parsing threads take turns with the event loop
        self._checking_long = Offloader()

    async def recover(self) -> None:
        """Takes back the unfinished runs, one by one. A command for a later one takes that one back first."""
        for run in list(self._orphans):
            await self._driver(run)

    async def _start(self, caller: Principal, request: runs.StartRun) -> runs.Started:
        timeout, file = default_timeout(request.timeout), one_line(request.file or "program.cotal.js")
        checked = await self._checked(request.source, file)
        if len(self._drivers) + len(self._orphans) >= limits.RUNS_PER_MANAGER:
            raise CotalError(f"{limits.RUNS_PER_MANAGER:,} runs are going on: cancel some.", "resource-exhausted")
        run = f"run-{os.urandom(16).hex()}"
        head = RunHead(
            pins=Pins(run, run, checked.program_hash, now_ms(), LANGUAGE_VERSION, request.args),
            file=file,
            starter=caller.sender,
            rights=_OPERATORS_RUN if is_operator(caller) else caller.rights,
            timeout=timeout,
            default_host=request.default_agent,
            shell=request.shell,
        )
        journal = Journal(self._client.link, run)
        await journal.append("source", request.source.encode())
        await self._drive(journal, StoredRun(head, request.source, {}), checked)
        return runs.Started(run_id=run, warnings=tuple(map(str, checked.problems)))

    async def _list(self, caller: Principal, _: Nothing) -> runs.RunList:
        waiting = {row.run_id: row for row in await in_batches(self._orphan_row, list(self._orphans))}
        heads = sorted(self._heads.values(), key=lambda head: head.pins.started_at)
        left_out = {head.pins.run for head in [head for head in heads if head.ended_at][:-_LISTED_ENDED_RUNS]}
        listed = (head.pins.run for head in heads if head.pins.run not in left_out)
        return runs.RunList(runs=tuple(waiting[run] if run in self._orphans else self._row(run) for run in listed))

    async def _orphan_row(self, run: str) -> runs.RunRow:
        """Describes a run from its journal, which is far quicker than waiting until it has been taken back."""
        try:
            recorded = (await self._load(run))[1]
        except msgspec.DecodeError:
            return self._row(run)  # released, as it soon will be
        return report.running_row(recorded.head, recorded.entries)

    async def _status(self, caller: Principal, request: runs.Inspect) -> runs.RunStatus:
        trusted = self._controls(caller, request.run_id)
        if driver := await self._driver(request.run_id):
            run = driver.run
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(runs.WATCH_SECONDS):
                    await run.until(lambda: run.over or run.journal.revision + driver.lines != request.after)
            if not run.over:
                revision = run.journal.revision + driver.lines
                return report.run_status(
                    run.head, "running", revision, run.stored, driver.log, request.limit, trusted, run.obstacles
                )
        journal, recorded = await self._load(request.run_id)
        head = recorded.head
        state = "released" if head.state == "running" else head.state
        return report.run_status(head, state, journal.revision, recorded.entries, head.log, request.limit, trusted, {})

    async def _resume(self, caller: Principal, request: runs.ResumeRun) -> runs.RunRow:
        run = request.run_id
        await self._driver(run)
        async with self._taking.setdefault(run, asyncio.Lock()):
            if (state := self._row(run).state) != "released":
                fix = ": retry it instead" if state == "failed" else ""
                raise CotalError(
                    f"{run} is {state}, and only a released run can be resumed{fix}.", "failed-precondition"
                )
            await self._take(run, paused=False, timeout=default_timeout(request.timeout, self._heads[run].timeout))
        return self._row(run)

    async def _retry(self, caller: Principal, request: runs.RetryRun) -> runs.RunRow:
        """Takes a failed run back to one of its steps, and drives it on from there."""
        run = request.run_id
        self._check_controls(caller, run, "retry")
        await self._driver(run)
        async with self._taking.setdefault(run, asyncio.Lock()):
            if (state := self._row(run).state) != "failed":
                raise CotalError(f"{run} is {state}, and only a failed run can be retried.", "failed-precondition")
            journal, recorded = await self._load(run)
            head, before = recorded.head, recorded.entries
            retry = Retry(now_ms(), _step_to_retry(recorded, request))
            checked = await self._checked(recorded.source if request.source is None else request.source, head.file)
            if request.source is not None:
                await journal.append("source", request.source.encode())
            recorded.entries = rewound(before, retry)
            recorded.head = msgspec.structs.replace(
                head,
                **_REOPENED,
                retries=head.retries + 1,
                last_retry=retry,
                timeout=default_timeout(request.timeout, head.timeout),
                shell=request.shell or head.shell,
            )
            spawns = (entry for entry in before.values() if isinstance(entry.request, requests.SpawnStep))
            await self._drive(journal, recorded, checked, [e for e in spawns if e.key not in recorded.entries])
        return self._row(run)

    async def _pause(self, caller: Principal, request: runs.PauseRuns) -> runs.PausedRuns:
        """Pauses or unpauses every running run."""

        async def change(run: str) -> bool:
            await self._driver(run)
            async with self._taking.setdefault(run, asyncio.Lock()):
                driver = self._drivers.get(run)
                if driver is None or driver.run.head.paused == request.paused:
                    return False
                await driver.run.save_head(paused=request.paused)
                return True

        return runs.PausedRuns(runs=sum(await in_batches(change, list({*self._drivers, *self._orphans}))))

    async def _cancel(self, caller: Principal, request: runs.OneRun) -> runs.RunRow:
        run_id = request.run_id
        self._check_controls(caller, run_id, "cancel")
        await self._driver(run_id)
        async with self._taking.setdefault(run_id, asyncio.Lock()):
            if self._row(run_id).state in ("released", "failed"):
                await self._take(run_id, **_REOPENED | {"cancelling": True})
            elif not (run := (await self._running(run_id, wait=False)).run).head.cancelling:
                await run.save_head(cancelling=True)
                run.wakeup.set()
        if driver := self._drivers.get(run_id):
            await driver.run.until(lambda: driver.run.over)
        row = self._row(run_id)
        # A run that was already failing has not seen the cancel, and has left its agents running.
        return await self._cancel(caller, request) if row.state == "failed" else row

    async def _delete(self, caller: Principal, request: runs.Delete) -> runs.Deleted:
        """Deletes the journal of one run that has ended, or of all of them."""
        deleted = [run for run in ([request.run_id] if request.run_id else list(self._heads)) if await self._purge(run)]
        if request.run_id and not deleted:
            self._head(request.run_id)  # refuses an unknown one
            raise CotalError(f"{request.run_id} has not ended: cancel it first.", "failed-precondition")
        return runs.Deleted(runs=len(deleted))

    async def _purge(self, run: str) -> bool:
        """Deletes a run if it has ended, and says whether it did. No retry or cancel reopens it meanwhile."""
        async with self._taking.setdefault(run, asyncio.Lock()):
            if run not in self._heads or run in self._drivers or not self._heads[run].ended_at:
                return False
            if principal := await self._client.directory.by_name(run):  # it had failed, and was kept for a retry
                await self._client.call(registry.RELEASE, registry.Release(id=principal.id))
            await self._client.call(registry.DELETE_JOURNAL, registry.EndedRun(run=run))
            del self._heads[run]
            return True

    async def _answer(self, caller: Principal, answer: runs.StepAnswer) -> None:
        await (await self._running(answer.run_id)).effects.turns.accept_answer(caller, answer)

    async def _reply(self, caller: Principal, reply: runs.OwnAnswer) -> None:
        parent = await self._client.directory.by_id(caller.parent or "")
        if parent is None or parent.kind != "run":
            raise CotalError("No workflow started you, so none has asked you: answer mail with cotal_dm.", "not-found")
        await (await self._running(parent.name)).effects.turns.accept_reply(caller, reply)

    async def _yield(self, caller: Principal, word: runs.Yield) -> None:
        await (await self._running(word.run_id)).effects.turns.accept_yield(caller, word)

    def _head(self, run: str) -> RunHead:
        if run not in self._heads:
            raise CotalError(f"There is no run {run}: list the runs to find it.", "not-found")
        return self._drivers[run].run.head if run in self._drivers else self._heads[run]

    def _controls(self, caller: Principal, run: str) -> bool:
        return self._head(run).starter.id == caller.id or is_operator(caller)

    def _check_controls(self, caller: Principal, run: str, act: str) -> None:
        if not self._controls(caller, run):
            raise CotalError(f"Only the operator or whoever started a run can {act} it.", "permission-denied")

    def _row(self, run: str) -> runs.RunRow:
        head = self._head(run)
        if head.state != "running" or run not in self._drivers:
            return report.run_row(head, "released" if head.state == "running" else head.state, head.steps, 0)
        return report.running_row(head, self._drivers[run].run.stored)

    async def _running(self, run: str, *, wait: bool = True) -> Driver:
        driver = await self._driver(run) if wait else self._drivers.get(run)
        if driver is None or driver.run.head.state != "running":
            if (state := self._row(run).state) == "released":
                raise CotalError(f"{run} is released: resume it first.", "unavailable")
            raise CotalError(f"{run} has ended ({state}), and stays as it is.", "failed-precondition")
        return driver

    async def _driver(self, run: str) -> Driver | None:
        async with self._taking.setdefault(run, asyncio.Lock()):
            if run in self._orphans:
                try:
                    await self._take(run)
                except Exception as error:  # one run's trouble must not take down the daemon at every start
                    log.error("%s is released: %s", run, error, exc_info=not isinstance(error, CotalError))
                self._orphans.discard(run)
        return self._drivers.get(run)

    async def _load(self, run: str) -> tuple[Journal, StoredRun]:
        journal = Journal(self._client.link, run)
        if recorded := await load(journal):
            return journal, recorded
        raise CotalError(f"The broker has nothing on {run}: check `cotal status`.", "not-found")

    async def _take(self, run: str, **changes: Any) -> None:
        journal, recorded = await self._load(run)
        recorded.head = self._heads[run] = msgspec.structs.replace(recorded.head, **changes)
        if recorded.head.state == "running":
            await self._drive(journal, recorded, await self._checked(recorded.source, recorded.head.file))

    async def _checked(self, source: str, file: str) -> "Checked":
        if len(source) > _LONG_SOURCE_CHARS:
            checked = await self._checking_long.call(_check, source, file)
        else:
            async with self._checking:
                checked = await asyncio.to_thread(_check, source, file)
        if checked.tree is None:
            listed = "\n".join(map(str, checked.problems))
            summary = f"The program was not started: fix its {plural(len(checked.problems), 'problem')}."
            raise CotalError(f"{summary}\n{listed}", details=checked.problems)
        return checked

    async def _drive(
        self, journal: Journal, recorded: StoredRun, checked: "Checked", dropped: Sequence[JournalEntry] = ()
    ) -> None:
        async def drive() -> None:
            try:
                await driver.drive(dropped)
            finally:
                self._heads[run.id] = msgspec.structs.replace(run.head, steps=len(run.stored), log=())
                del self._drivers[run.id]

        assert checked.tree
        run = ActiveRun(self._context, journal, recorded, checked.tree)
        await run.save_head(epoch=run.head.epoch + 1)  # from here on, any earlier driver's writes are refused
        self._heads[run.id] = run.head
        driver = self._drivers[run.id] = Driver(run)
        self._nursery.start(drive())
        await driver.ready.wait()


def _step_to_retry(recorded: StoredRun, request: runs.RetryRun) -> str | None:
    """Returns the key of the step that was named, or else of the one that failed."""
    if request.step is not None:
        for key, entry in reversed(recorded.entries.items()):
            if request.step in (key, key.rpartition("/")[2], entry.name or entry.kind):
                return key
        raise CotalError(f"The run has no step {quote(request.step, 200)}: see its status.", "not-found")
    assert recorded.head.failure
    step = failed_step(recorded.entries, recorded.head.failure.message)
    if step is None and request.source is None:
        raise CotalError(
            f"No step failed, and the program itself would fail again ({one_line(str(recorded.head.failure), 300)}): "
            "name the step to go back to, or give a corrected program.",
            "failed-precondition",
        )
    return step


@contextlib.asynccontextmanager
async def host_runs(
    client: Client, root: Path, environment: Callable[[Principal, str | None], Mapping[str, str]]
) -> AsyncIterator[Runs]:
    """Hosts runs. Leaving the block lets go of them as they stand, for the next manager to take back."""
    heads = [msgspec.json.decode(record.data, type=RunHead) for record in await journals.heads(client.link)]
    async with Nursery() as nursery:
        context = RunContext(client, root, environment, Outages(client.link))
        service = Runs(context, nursery, {head.pins.run: msgspec.structs.replace(head, log=()) for head in heads})
        nursery.start(service.recover())
        yield service
