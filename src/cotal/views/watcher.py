"""Keeps the read model current from the broker's feed. It publishes no presence, so a view stays off the roster."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable

import msgspec
from msgspec.structs import replace

from cotal.mesh.client import Client, connect
from cotal.mesh.directory import member, presence_of
from cotal.mesh.feed import follow
from cotal.mesh.nursery import Nursery, wait_for
from cotal.mesh.streams import Record
from cotal.views import rows
from cotal.views.mail import MailWatch
from cotal.views.model import ReadModel
from cotal.views.rows import MeshStatus, Place, Post, Transcript
from cotal.views.runs import RunWatch
from cotal.wire import limits, registry
from cotal.wire.authority import is_operator, may_watch_mesh
from cotal.wire.channels import is_transcript, transcript_channel
from cotal.wire.commands import Nothing
from cotal.wire.directory import Principal
from cotal.wire.durations import now_ms
from cotal.wire.errors import CotalError
from cotal.wire.login import Login
from cotal.wire.messages import Message, admit
from cotal.wire.presence import GONE_SECONDS, Presence
from cotal.wire.subjects import Stream, last_id, route

_RETRY_SECONDS = 1
_SYNC_SECONDS = 10  # live posts wait behind the history, so a daemon that hangs must not hold them for long
_RECALLED = 100  # posts of each kind that a view starts with


class Watcher:
    def __init__(self, client: Client, me: Principal, nursery: Nursery) -> None:
        self.client = client
        self.me = me
        self.nursery = nursery
        acts = is_operator(me)
        self.model = ReadModel(MeshStatus(key="mesh", space=client.link.login.space, me=me.name, acts=acts))
        self.mail = MailWatch(client, self.model, me)
        self._runs = RunWatch(client, self.model, nursery, self._fall_behind)
        self._entries: dict[str, Principal] = {}
        self._presences: dict[str, Presence] = {}
        self._in_order = asyncio.Lock()  # the feed waits while the past is being read
        self._behind = asyncio.Event()
        self._last_post: int | None = None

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
            stack.enter_context(link.telling(self._fall_behind))
            await self._catch_up()
            self.nursery.start(self._keep_up())
            self.nursery.start(self._notice_silence())
            if acts:
                self.nursery.start(self.mail.run(self._fall_behind))
            yield

    async def post_of(self, message: Message, stored_by: int) -> Post:
        """Under the directory's names, whatever the message claims."""
        sender = await self._entry(message.sender.id)
        reader = (await self._entry(message.to)).name if message.to else message.target
        return rows.post(replace(message, sender=sender.sender), reader, stored_by)

    async def _entry(self, principal: str) -> Principal:
        entry = self._entries.get(principal)
        with contextlib.suppress(CotalError):  # the link reports its own trouble
            entry = entry or await self.client.directory.by_id(principal)
        return entry or Principal(id=principal, name=principal)

    # Reading afresh: at the start, and after the link or the daemon was away

    def _fall_behind(self) -> None:
        if not self.client.link.up.is_set():
            self._say_stale("The link to the mesh is down, and is being retried.")
        self._behind.set()

    def _say_stale(self, why: str | None) -> None:
        self.model.connections.put(replace(self.model.connection, stale=why))

    async def _keep_up(self) -> None:
        link = self.client.link
        while True:
            await self._behind.wait()
            while not await wait_for(link.up, _RETRY_SECONDS):
                if link.issue and link.issue.code == "unauthenticated":
                    self._say_stale(str(link.issue))
            await self._catch_up()
            await asyncio.sleep(_RETRY_SECONDS)

    async def _catch_up(self) -> None:
        self._behind.clear()
        try:
            async with self._in_order:
                await self._read_team()
                await self._read_posts()
                await self._read_channels()
            if self.model.connection.acts:
                await self._runs.read_all()
                await self.mail.read()
        except CotalError as error:
            self._say_stale(rows.line(str(error)))
            self._fall_behind()
        else:
            if self.client.link.up.is_set():
                self._say_stale(None)

    async def _read_team(self) -> None:
        members = [await self.client.with_dialog(row) for row in await self.client.directory.members()]
        self._entries = {row.entry.id: row.entry for row in members}
        self._presences = {row.entry.id: row.presence for row in members if row.presence}
        for principal in dict.fromkeys([*self._presences, *(who.key for who in self.model.team)]):
            self._show(principal)

    async def _read_posts(self) -> None:
        messages: list[Message] = []
        began, limit = now_ms(), limits.VIEW_POSTS if self._last_post else _RECALLED
        for dms in (False, True) if self.model.connection.acts else (False,):
            query = registry.HistoryQuery(dms=dms, since=self._last_post, limit=limit)
            history = await self.client.call(registry.HISTORY, query, timeout=_SYNC_SECONDS)
            messages += (posted.message for posted in history.posts)
        for post in sorted([await self.post_of(message, began) for message in messages], key=lambda post: post.ts):
            self.model.add_post(post)

    async def _read_channels(self) -> None:
        listed = (await self.client.call(registry.CHANNELS, Nothing(), timeout=_SYNC_SECONDS)).channels
        self.model.channels.replace(
            Place(key=key, title=key, about=rows.line(row.card.description), messages=row.messages, write_to=key)
            for row in listed[-limits.VIEW_PLACES :]
            if not is_transcript(row.name) and (key := f"#{row.name}")
        )

    # The feed

    async def _on_directory(self, record: Record) -> None:
        subjects = self.client.link.subjects
        if record.subject.startswith(subjects.card("")):
            self._behind.set()
        elif record.subject.startswith(subjects.by_id("")):
            entry = msgspec.json.decode(record.data, type=Principal)
            async with self._in_order:
                self._entries[entry.id] = entry
                if entry.retired:
                    del self._entries[entry.id]
                    self._presences.pop(entry.id, None)
                self._show(entry.id)

    async def _on_presence(self, record: Record) -> None:
        if presence := presence_of(record):
            if presence.status == "waiting" and (entry := self._entries.get(last_id(record.subject))):
                presence = replace(presence, activity=await self.client.dialog_details(entry) or presence.activity)
            async with self._in_order:
                self._presences[last_id(record.subject)] = presence
                self._show(last_id(record.subject))

    async def _on_message(self, record: Record) -> None:
        message = admit(record.subject, record.data)
        if message is None or (message.channel and not self.me.rights.may_read(message.channel)):
            return
        async with self._in_order:
            self._last_post = max(record.ms, self._last_post or 0)
            self.model.add_post(await self.post_of(message, record.ms))
        if message.channel is None or self.me.id in message.mention_ids:
            self.mail.refresh()

    async def _on_transcript(self, record: Record) -> None:
        if (where := route(record.subject)) and self.me.rights.may_read(where.target):
            self.model.transcripts.put(Transcript(key=f"#{where.target}", seq=record.seq))

    def _show(self, principal: str) -> None:
        entry, presence = self._entries.get(principal), self._presences.get(principal)
        if entry is None or presence is None or not entry.has_mailbox:
            return self.model.set_teammate(principal, None)
        readable = self.me.rights.may_read(transcript_channel(entry.name))
        who, was = rows.teammate(member(entry, presence), transcript=readable), self.model.team.get(principal)
        if was and was.cause != who.cause:
            self.mail.refresh()  # receipts give the reader's state as their cause
        return self.model.set_teammate(principal, who)

    async def _notice_silence(self) -> None:
        """A peer that dies says nothing, so this sleeps until the oldest heartbeat would run out."""
        while True:
            present = [self._presences[who.key].ts for who in self.model.team if who.status != "offline"]
            await asyncio.sleep(max(1, GONE_SECONDS - (now_ms() - min(present, default=now_ms())) / 1000))
            async with self._in_order:
                for who in list(self.model.team) if self.client.link.up.is_set() else ():
                    self._show(who.key)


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
