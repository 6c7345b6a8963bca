"""Runs the operator's `notify` command whenever somebody needs the person."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Literal

import msgspec

from cotal.mesh.client import Client, connect
from cotal.mesh.directory import presence_of
from cotal.mesh.feed import follow, follow_subjects, watch_streams
from cotal.mesh.nursery import Nursery, log
from cotal.mesh.streams import Record
from cotal.wire import limits, runs
from cotal.wire.authority import is_from_cotal
from cotal.wire.commands import Nothing
from cotal.wire.durations import now_ms
from cotal.wire.errors import CotalError
from cotal.wire.messages import admit
from cotal.wire.names import OPERATOR_ID
from cotal.wire.presence import Presence
from cotal.wire.subjects import ANY, Stream, last_id
from cotal.wire.text import one_line
from cotal.workspace.config import load_config
from cotal.workspace.meshes import Mesh
from cotal.workspace.shell import run_configured

Kind = Literal["blocked", "failed", "loop", "dm", "mention", "checkpoint"]

_TEXT_CHARS = 1_000
_RUNS_EVERY_SECONDS = 1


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
        if presence.held_since:
            needs["loop"] = "Its wakes are held by loop control."
    return needs


class Notifier:
    def __init__(self, client: Client, root: Path) -> None:
        self._client = client
        self._root = root
        self._events = asyncio.Queue[tuple[Kind, str, str, int]](limits.NOTIFY_BACKLOG)
        self._needs: dict[str, set[Kind]] = {}
        self._questions: set[tuple[str, str]] = set()

    def _add(self, kind: Kind, who: str, text: str) -> None:
        if self._events.full():
            log.warning("The notify command is too slow, and was not told of: %s", self._events.get_nowait()[:2])
        self._events.put_nowait((kind, who, one_line(text, _TEXT_CHARS), now_ms()))

    async def on_presence(self, stored: Record) -> None:
        agent, needs = last_id(stored.subject), _needs(presence_of(stored))
        before = self._needs.pop(agent, set())
        if needs:
            self._needs[agent] = set(needs)
        for kind in needs.keys() - before:
            self._add(kind, agent, needs[kind])

    async def on_mail(self, stored: Record) -> None:
        """Reports mail for the operator. Of the registry's notices, only word that no answer will come is news."""
        message = admit(stored.subject, stored.data)
        if message and message.wake and (not is_from_cotal(message) or message.reply_to):
            self._add("mention" if message.channel else "dm", message.sender.id, message.text)

    async def watch_runs(self) -> None:
        async with watch_streams(self._client.link, [Stream.RUN]) as changed:
            while True:
                changed.clear()
                with contextlib.suppress(CotalError):  # the link wakes us when it is back
                    if await self._command():
                        await self._look_at_runs()
                await asyncio.sleep(_RUNS_EVERY_SECONDS)
                await changed.wait()

    async def _look_at_runs(self) -> None:
        asked: dict[tuple[str, str], str] = {}
        for run in (await self._client.call(runs.LIST, Nothing())).runs:
            if run.open_questions:
                status = await self._client.call(runs.STATUS, runs.Inspect(run_id=run.run_id, limit=1))
                asked |= {(run.run_id, q.step): q.asks for q in status.questions if q.addressee in (None, "operator")}
        for key in asked.keys() - self._questions:
            self._add("checkpoint", key[0], asked[key])
        self._questions = set(asked)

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
            except CotalError as error:
                log.warning("The notify command was not run. %s", error)


@contextlib.asynccontextmanager
async def notifying(mesh: Mesh) -> AsyncIterator[None]:
    """Runs the notifier for the length of the block. It watches the feed, and leaves the operator's mail unread."""
    async with connect(mesh.login("operator")) as client, Nursery() as nursery:
        notifier, link = Notifier(client, Path(mesh.root)), client.link
        mail = (link.subjects.dm(OPERATOR_ID, ANY), link.subjects.mention(OPERATOR_ID, ANY, ">"))
        async with follow(link, [Stream.PRESENCE], notifier.on_presence), follow_subjects(link, mail, notifier.on_mail):
            nursery.start(notifier.deliver())
            nursery.start(notifier.watch_runs())
            await link.flush()
            yield
