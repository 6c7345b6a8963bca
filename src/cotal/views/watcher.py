"""Keeps the read model current from the broker's feed. It publishes no presence, so a view stays off the roster."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path

import msgspec
from msgspec.structs import replace

from cotal.features.approvals.contract import LIST_APPROVALS, Approval
from cotal.features.needs.contract import Dismissed
from cotal.mesh import streams
from cotal.mesh.client import Client, connect
from cotal.mesh.directory import member, presence_of
from cotal.mesh.feed import follow
from cotal.mesh.managers import Managers
from cotal.mesh.nursery import Nursery, wait_for
from cotal.mesh.streams import Record
from cotal.views import rows
from cotal.views.mail import MailWatch
from cotal.views.model import ReadModel
from cotal.views.rows import MeshStatus, Place, Post, Transcript
from cotal.views.runs import RunWatch
from cotal.views.work import WorkWatch
from cotal.wire import limits, registry
from cotal.wire.authority import is_operator, may_watch_mesh
from cotal.wire.channels import is_transcript, transcript_channel
from cotal.wire.commands import Nothing
from cotal.wire.directory import Principal
from cotal.wire.durations import now_ms
from cotal.wire.errors import CotalError
from cotal.wire.login import Login
from cotal.wire.manager import AgentRow
from cotal.wire.messages import Message, admit
from cotal.wire.names import MANAGER_ID, digest
from cotal.wire.presence import GONE_SECONDS, Presence
from cotal.wire.subjects import Stream, last_id, route
from cotal.workspace.project import cotal_home

_RETRY_SECONDS = 1
_SYNC_SECONDS = 10  # live posts wait behind the history, so a daemon that hangs must not hold them for long
_PULSE_SECONDS = 3  # a daemon that hangs says nothing, so it is asked this often
_SILENT_SECONDS = 5
_LAUNCH_SECONDS = 0.5
_RECALLED = 100  # posts of each kind that a view starts with


class Watcher:
    def __init__(self, client: Client, me: Principal, nursery: Nursery) -> None:
        self.client = client
        self.me = me
        self.nursery = nursery
        acts = is_operator(me)
        space = client.link.login.space
        self.model = ReadModel(MeshStatus(key="mesh", space=space, me=me.name, me_id=me.id, acts=acts))
        self.mail = MailWatch(client, self.model, me)
        self._runs = RunWatch(client, self.model, nursery, self._fall_behind)
        self._work = WorkWatch(client, self.model, nursery)
        self.entries: dict[str, Principal] = {}
        self.managed: dict[str, AgentRow] = {}
        self._launches_changed = asyncio.Event()
        self._approvals: dict[str, tuple[Approval, ...]] = {}
        self._presences: dict[str, Presence] = {}
        self._in_order = asyncio.Lock()  # the feed waits while the past is being read
        self._behind = asyncio.Event()
        self._last_post: int | None = None
        self._gap = False  # the feed has missed posts since `_last_post`, which stays put until they are read

    @contextlib.asynccontextmanager
    async def following(self) -> AsyncIterator[None]:
        link, acts = self.client.link, self.model.connection.acts
        takers: dict[Stream, Callable[[Record], Awaitable[None]]] = {
            Stream.DIRECTORY: self._on_directory,
            Stream.PRESENCE: self._on_presence,
            Stream.CHAT: self._on_message,
            Stream.TRANSCRIPT: self._on_transcript,
        }
        if acts:
            takers |= {Stream.DM: self._on_message, Stream.ROLE: self._on_message}
            takers |= {Stream.RECEIPT: self.mail.on_marks, Stream.RUN: self._runs.on_record}
        async with contextlib.AsyncExitStack() as stack:
            for stream, take in takers.items():
                await stack.enter_async_context(follow(link, [stream], take))
            stack.enter_context(link.watching_changes(self._fall_behind))
            await self._catch_up()
            self.nursery.start(self._keep_up())
            self.nursery.start(self._notice_silence())
            self.nursery.start(self._check_pulse())
            self.nursery.start(self._follow_launches())
            if acts:
                self.nursery.start(self.mail.run(self._fall_behind))
                self._work.start()
                self._work.follow_landings(MANAGER_ID)
            yield

    async def post_of(self, message: Message, stored_by: int, most: int = limits.VIEW_CHARS) -> Post:
        """Makes a message's row under the directory's names, whatever the message claims."""
        sender = await self._entry(message.sender.id)
        reader = (await self._entry(message.to)).name if message.to else message.target
        return rows.post(replace(message, sender=sender.sender), reader, stored_by, most)

    async def _entry(self, principal: str) -> Principal:
        entry = self.entries.get(principal)
        with contextlib.suppress(CotalError):  # the link reports its own trouble
            entry = entry or await self.client.directory.by_id(principal)
        return entry or Principal(id=principal, name=principal)

    # Reading afresh: at the start, and after the link or the daemon was away

    def _fall_behind(self) -> None:
        if not self.client.link.up.is_set():
            self._say_stale("The link to the mesh is down, and is being retried.")
            self._gap = True
        self._behind.set()

    def _say_stale(self, why: str | None) -> None:
        self.model.update_connection(stale=why)

    async def _keep_up(self) -> None:
        link = self.client.link
        while True:
            await self._behind.wait()
            while not await wait_for(link.up, _RETRY_SECONDS):
                if link.issue and link.issue.code == "unauthenticated":
                    self._say_stale(str(link.issue))
            await self._catch_up()
            await asyncio.sleep(_RETRY_SECONDS)

    async def _ask_daemon(self) -> registry.Channels:
        try:
            return await self.client.call(registry.CHANNELS, Nothing(), timeout=_SILENT_SECONDS)
        except CotalError as error:
            if error.code != "deadline-exceeded":
                raise
            raise CotalError("The daemon does not answer: see `cotal doctor`.", "unavailable") from None

    async def _check_pulse(self) -> None:
        while True:
            await asyncio.sleep(_PULSE_SECONDS)
            if self.model.connection.stale:
                continue
            try:
                await self._ask_daemon()
            except CotalError as error:
                self._say_stale(rows.line(str(error)))
                self._fall_behind()
            if any(need.kind == "notice" for need in self.model.needs):  # reading one leaves no receipt
                self.mail.refresh(own=True)

    async def _follow_launches(self) -> None:
        while True:
            self._launches_changed.clear()
            before, changing = self.managed, self.model.connection.acts
            with contextlib.suppress(CotalError):  # an observer is refused, and anyone else asks again
                agents, changing = await Managers(self.client).survey()
                self.managed = {agent.id: agent for agent in agents}
            for principal in before.keys() | self.managed.keys():
                self._show(principal)
            for agent in self.managed.values() if self.model.connection.acts else ():
                self._work.follow_landings(agent.manager)
            await asyncio.sleep(_LAUNCH_SECONDS)
            await wait_for(self._launches_changed, _LAUNCH_SECONDS if changing else None)

    async def _catch_up(self) -> None:
        self._behind.clear()
        self._launches_changed.set()
        try:
            async with self._in_order:
                await self._read_dismissed()
                await self._read_team()
            await self._ask_daemon()  # before the feed is made to wait for it
            async with self._in_order:
                await self._read_posts()
                await self._read_places()
            if self.model.connection.acts:
                await self._runs.read_all()
                self.mail.refresh(own=True)
                await self.mail.read()
        except CotalError as error:
            self._say_stale(rows.line(str(error)))
            self._fall_behind()
        else:
            if self.client.link.up.is_set():
                self._say_stale(None)

    async def _read_dismissed(self) -> None:
        if record := await streams.last(self.client.link, Stream.DIRECTORY, self.client.link.subjects.dismissed()):
            self._set_dismissed(record)

    def _set_dismissed(self, record: Record) -> None:
        self.model.needs.set_dismissed(msgspec.json.decode(record.data, type=Dismissed).digests)

    async def _read_approvals(self, agent: str) -> None:
        with contextlib.suppress(CotalError):  # its row then says only that it is blocked
            if self.model.connection.acts:
                self._approvals[agent] = (await self.client.call(LIST_APPROVALS, Nothing(), instance=agent)).approvals

    async def _read_team(self) -> None:
        members = [await self.client.with_dialog(row) for row in await self.client.directory.members()]
        self.entries = {row.entry.id: row.entry for row in members}
        self._presences = {row.entry.id: row.presence for row in members if row.presence}
        await asyncio.gather(*(self._read_approvals(row.entry.id) for row in members if row.status == "waiting"))
        for principal in dict.fromkeys([*self._presences, *(who.key for who in self.model.team)]):
            self._show(principal)

    async def _read_posts(self) -> None:
        deleted = await streams.last(self.client.link, Stream.DIRECTORY, self.client.link.subjects.deleted())
        afresh = deleted and deleted.seq != self.model.connection.deletions
        messages, began, since = list[Message](), now_ms(), None if afresh else self._last_post
        for dms in (False, True) if self.model.connection.acts else (False,):
            query = registry.HistoryQuery(dms=dms, since=since, limit=limits.VIEW_POSTS if since else _RECALLED)
            history = await self.client.call(registry.HISTORY, query, timeout=_SYNC_SECONDS)
            messages += (posted.message for posted in history.posts)
        if deleted and afresh:
            for table in (self.model.posts, self.model.deliveries, self.model.transcripts):
                table.replace([])
            self.model.update_connection(deletions=deleted.seq)
        for post in sorted([await self.post_of(message, began) for message in messages], key=lambda post: post.ts):
            self.model.add_post(post)
        self._gap &= self._behind.is_set()  # the link may have dropped again meanwhile

    async def _read_places(self) -> None:
        if self.model.connection.acts:
            self.model.set_threads((await self.client.call(registry.THREADS, Nothing(), timeout=_SYNC_SECONDS)).threads)
        listed = (await self._ask_daemon()).channels
        self.model.channels.replace(
            Place(key=key, title=key, about=rows.line(row.card.description), messages=row.messages, write_to=key)
            for row in listed[-limits.VIEW_PLACES :]
            if not is_transcript(row.name) and (key := f"#{row.name}")
        )

    # The feed

    async def _on_directory(self, record: Record) -> None:
        subjects = self.client.link.subjects
        if record.subject.startswith(subjects.card("")) or record.subject == subjects.deleted():
            self._behind.set()
        elif record.subject == subjects.dismissed():
            self._set_dismissed(record)
        elif record.subject.startswith(subjects.by_id("")):
            entry = msgspec.json.decode(record.data, type=Principal)
            async with self._in_order:
                self.entries[entry.id] = entry
                if entry.retired:
                    del self.entries[entry.id]
                    self._presences.pop(entry.id, None)
                self._show(entry.id)
            if entry.held_by or entry.id in self.managed:
                self._launches_changed.set()

    async def _on_presence(self, record: Record) -> None:
        if presence := presence_of(record):
            if presence.status == "waiting" and (entry := self.entries.get(last_id(record.subject))):
                details, _ = await asyncio.gather(self.client.dialog_details(entry), self._read_approvals(entry.id))
                presence = replace(presence, activity=details or presence.activity)
            else:
                self._approvals.pop(last_id(record.subject), None)
            async with self._in_order:
                self._presences[last_id(record.subject)] = presence
                self._show(last_id(record.subject))

    async def _on_message(self, record: Record) -> None:
        message = admit(record.subject, record.data)
        if message is None or (message.channel and not self.me.rights.may_read(message.channel)):
            return
        async with self._in_order:
            if not self._gap:
                self._last_post = max(record.ms, self._last_post or 0)
            self.model.add_post(await self.post_of(message, record.ms))
        if message.channel is None or message.mentions:
            mine = self.me.id in (message.to, *message.mention_ids)
            self.mail.refresh(own=mine or bool(message.reply_to and message.sender.id == self.me.id))

    async def _on_transcript(self, record: Record) -> None:
        if (where := route(record.subject)) and self.me.rights.may_read(where.target):
            self.model.transcripts.put(Transcript(key=f"#{where.target}", seq=record.seq))

    def _show(self, principal: str) -> None:
        entry, presence = self.entries.get(principal), self._presences.get(principal)
        managed = self.managed.get(principal)
        if entry is None or not entry.has_mailbox or not (presence or (managed and managed.stuck)):
            return self.model.set_teammate(principal, None)
        readable = self.me.rights.may_read(transcript_channel(entry.name))
        who, was = rows.teammate(member(entry, presence), managed, transcript=readable), self.model.team.get(principal)
        if was and was.cause != who.cause:
            self.mail.refresh()  # receipts give the reader's state as their cause
        return self.model.set_teammate(principal, who, self._approvals.get(principal, ()))

    async def _notice_silence(self) -> None:
        """Notices peers that have died without a word, by sleeping until the oldest heartbeat would run out."""
        while True:
            present = [self._presences[who.key].ts for who in self.model.team if who.status != "offline"]
            await asyncio.sleep(max(1, GONE_SECONDS - (now_ms() - min(present, default=now_ms())) / 1000))
            async with self._in_order:
                for who in list(self.model.team) if self.client.link.up.is_set() else ():
                    self._show(who.key)


def viewer_folder(login: Login) -> Path:
    """Gives the private folder in which the views keep what belongs to one viewer of one space."""
    return cotal_home() / "views" / f"{login.space}-{digest(login.id)}"


@contextlib.asynccontextmanager
async def watch(login: Login) -> AsyncIterator[Watcher]:
    async with connect(login) as client, Nursery() as nursery:
        me = await client.directory.me()
        if not may_watch_mesh(me):
            raise CotalError(
                f"{me.name} may not watch the mesh: make a credential with `cotal mint NAME --profile observer`.",
                "permission-denied",
            )
        watcher = Watcher(client, me, nursery)
        async with watcher.following():
            yield watcher
