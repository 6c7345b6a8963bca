"""Runs the operator's `notify` command whenever somebody needs the person."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import Literal

import msgspec

from cotal.features.needs.contract import LOOP_NOTICE
from cotal.features.receipts.contract import STUCK, StuckQuery, stuck_line
from cotal.mesh.client import Client, connect
from cotal.mesh.directory import presence_of
from cotal.mesh.feed import follow, follow_subjects, watch_streams
from cotal.mesh.managers import Managers
from cotal.mesh.nursery import Nursery, log, wait_for
from cotal.mesh.streams import Record
from cotal.wire import limits, runs
from cotal.wire.authority import is_from_cotal
from cotal.wire.commands import Nothing
from cotal.wire.durations import now_ms
from cotal.wire.errors import CotalError
from cotal.wire.health import is_stalled
from cotal.wire.messages import admit
from cotal.wire.names import OPERATOR_ID
from cotal.wire.presence import Presence
from cotal.wire.subjects import ANY, Stream, last_id
from cotal.wire.text import one_line
from cotal.workspace.config import load_config
from cotal.workspace.meshes import Mesh
from cotal.workspace.shell import run_configured

Kind = Literal["blocked", "failed", "loop", "dm", "mention", "checkpoint", "launch", "run", "stalled", "stuck"]
# What needs the person now, by a key that lasts as long as the need, and the seconds until another look is due.
Findings = tuple[dict[object, tuple[Kind, str, str]], float | None]

_TEXT_CHARS = 1_000
_PAUSE_SECONDS = 1
_STUCK_PAUSE_SECONDS = 5


class Notification(msgspec.Struct, frozen=True):
    event: Kind
    space: str
    agent: str  # a name, or a run's id
    text: str
    ts: int


def _needs(presence: Presence | None) -> dict[Kind, str]:
    needs: dict[Kind, str] = {}
    if presence and presence.status != "offline":
        if presence.status == "waiting":
            needs["blocked"] = presence.activity or "It waits for approval or input."
        if presence.fault:  # it stands through the retries, so they are one event
            needs["failed"] = presence.fault
        if is_stalled(presence):
            needs["stalled"] = "Its turn shows no progress."
        if presence.held_since:
            needs["loop"] = "Its wakes are held by loop control."
    return needs


class Notifier:
    def __init__(self, client: Client, root: Path) -> None:
        self._client = client
        self._root = root
        self._events = asyncio.Queue[tuple[Kind, str, str, int]](limits.NOTIFY_BACKLOG)
        self._needs: dict[str, set[Kind]] = {}
        self._began = now_ms()
        self.presence_changed = asyncio.Event()

    def _add(self, kind: Kind, who: str, text: str) -> None:
        if self._events.full():
            log.warning("The notify command is too slow, and was not told of: %s", self._events.get_nowait()[:2])
        self._events.put_nowait((kind, who, one_line(text, _TEXT_CHARS), now_ms()))

    async def on_presence(self, stored: Record) -> None:
        agent, needs = last_id(stored.subject), _needs(presence_of(stored))
        before = self._needs.pop(agent, set())
        self.presence_changed.set()
        if needs:
            self._needs[agent] = set(needs)
        for kind in needs.keys() - before:
            self._add(kind, agent, needs[kind])

    async def on_mail(self, stored: Record) -> None:
        """Reports mail for the operator. The notice of a held loop is no news, since presence has told of it."""
        message = admit(stored.subject, stored.data)
        if message and message.wake and not (is_from_cotal(message) and message.id.startswith(LOOP_NOTICE)):
            sender = None
            with contextlib.suppress(CotalError):
                sender = await self._client.directory.by_id(message.sender.id)
            if not (sender and runs.is_run(sender.name)):  # the look at the runs tells of that
                self._add("mention" if message.channel else "dm", message.sender.id, message.text)

    async def watch(self, changed: asyncio.Event, look: Callable[[], Awaitable[Findings]], pause: float) -> None:
        """Looks after each change, if there is a command to tell, and reports what the last look did not find."""
        known: set[object] = set()
        while True:
            changed.clear()
            again = None
            with contextlib.suppress(CotalError):  # the link wakes us when it is back
                if await self._command():
                    found, again = await look()
                    for event in [event for key, event in found.items() if key not in known]:
                        self._add(*event)
                    known = set(found)
            await asyncio.sleep(pause)
            await wait_for(changed, again)

    async def look_at_runs(self) -> Findings:
        found: dict[object, tuple[Kind, str, str]] = {}
        for run in (await self._client.call(runs.LIST, Nothing())).runs:
            if run.state == "failed" and (run.ended_at or 0) >= self._began:
                found[run.run_id, run.ended_at] = ("run", run.run_id, f"{run.file} failed: {run.failure}")
            if run.open_questions:
                status = await self._client.call(runs.STATUS, runs.Inspect(run_id=run.run_id, limit=1))
                ours = (question for question in status.questions if question.addressee in (None, "operator"))
                found |= {(run.run_id, question.step): ("checkpoint", run.run_id, question.asks) for question in ours}
        return found, None

    async def look_at_launches(self) -> Findings:
        agents, changing = await Managers(self._client).survey()
        stuck: dict[object, tuple[Kind, str, str]] = {a.id: ("launch", a.id, a.stuck) for a in agents if a.stuck}
        return stuck, 0 if changing else None

    async def look_at_mail(self) -> Findings:
        """Finds stuck mail, unless the person knows why: its reader is paused, or has been reported itself."""
        answer, found = await self._client.call(STUCK, StuckQuery()), dict[object, tuple[Kind, str, str]]()
        for stuck in answer.stuck:
            reader = await self._client.directory.by_name(stuck.to)
            if not (reader and (reader.id == OPERATOR_ID or reader.id in self._needs or reader.paused_at)):
                found[stuck.sender, stuck.to] = ("stuck", stuck.to, stuck_line(stuck, now_ms()))
        return found, None if answer.again is None else answer.again / 1000

    async def _command(self) -> str | None:
        return await asyncio.to_thread(lambda: load_config(self._root).notify())

    async def deliver(self) -> None:
        """Runs the command for one event at a time, so that a burst starts no more than one process."""
        while True:
            kind, who, text, when = await self._events.get()
            try:
                if not (command := await self._command()):
                    continue
                entry = await self._client.directory.by_id(who)
                if entry and kind == "blocked":
                    text = one_line(await self._client.dialog_details(entry) or text, _TEXT_CHARS)
                event = Notification(kind, self._client.link.login.space, entry.name if entry else who, text, when)
                stdin = msgspec.json.encode(event) + b"\n"
                if problem := await run_configured(command, self._root, limits.NOTIFY_SECONDS, stdin=stdin):
                    log.warning("The notify command %s.", problem)
            except (CotalError, OSError) as error:  # a full disk must not end the daemon
                log.warning("The notify command was not run. %s", error)


@contextlib.asynccontextmanager
async def notifying(mesh: Mesh) -> AsyncIterator[None]:
    """Runs the notifier for the length of the block. It watches the feed, and leaves the operator's mail unread."""
    async with connect(mesh.login("operator")) as client, Nursery() as nursery:
        notifier, link = Notifier(client, Path(mesh.root)), client.link
        mail = (link.subjects.dm(OPERATOR_ID, ANY), link.subjects.mention(OPERATOR_ID, ANY, ">"))
        async with (
            follow(link, [Stream.PRESENCE], notifier.on_presence),
            follow_subjects(link, mail, notifier.on_mail),
            watch_streams(link, [Stream.RUN]) as runs_changed,
            watch_streams(link, [Stream.DIRECTORY]) as directory_changed,
        ):
            nursery.start(notifier.deliver())
            nursery.start(notifier.watch(runs_changed, notifier.look_at_runs, _PAUSE_SECONDS))
            nursery.start(notifier.watch(directory_changed, notifier.look_at_launches, _PAUSE_SECONDS))
            nursery.start(notifier.watch(notifier.presence_changed, notifier.look_at_mail, _STUCK_PAUSE_SECONDS))
            await link.flush()
            yield
