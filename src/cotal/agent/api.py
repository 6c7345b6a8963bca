"""The Python API: a program as a peer."""

import contextlib
import os
from collections.abc import AsyncIterator, Iterable
from typing import Any, TypedDict, Unpack

import msgspec
from msgspec.structs import replace

from cotal.agent import asking
from cotal.agent.identity import resolve
from cotal.agent.peer import Peer
from cotal.features.tasks.client import TaskBoard
from cotal.inbox.loops import LoopCounter
from cotal.inbox.mail import Mail
from cotal.wire.commands import to_json
from cotal.wire.control import Question
from cotal.wire.directory import Member
from cotal.wire.errors import CotalError
from cotal.wire.messages import Draft, Part, Sent
from cotal.wire.presence import Status
from cotal.wire.text import one_line
from cotal.workspace.documents import Document
from cotal.workspace.personas import Persona


class SendOptions(TypedDict, total=False):
    """What a program may say of any message that it sends. `Message` explains each."""

    id: str
    context_id: str
    wake: bool
    wants_reply: bool
    expires_at: int | None
    hops: int
    parts: tuple[Part, ...]


class Incoming:
    """A message for this agent. The sender's name and role come from the directory and cannot be forged."""

    def __init__(self, peer: Peer, mail: Mail) -> None:
        self._peer = peer
        self.message = message = mail.message  # as it is on the wire
        self.id = message.id
        self.kind = message.kind
        self.text = message.text
        self.sender = message.sender
        self.channel = message.channel
        self.reply_to = message.reply_to
        self.task = message.task  # the id of the task that the board sent it for
        self.mentioned = mail.arrival == "mention"
        self.history = mail.arrival == "history"
        counter = LoopCounter()
        counter.heard(message)
        self._hops = counter.hops

    async def reply(self, text: str) -> Sent:
        """Answers on the channel that it came by, or else by a DM to its sender. A notice from the mesh takes none."""
        draft = Draft("dm", self.sender.id, text, reply_to=self.id or None, hops=self._hops)
        if self.channel:
            return await self._peer.send(replace(draft, kind="channel", to=self.channel))
        try:
            return await self._peer.send(replace(draft, context_id=self.message.context_id))
        except CotalError as error:  # failing would bring the same notice back at every start
            if error.code != "not-found":
                raise
            return Sent("", 0, f"Nothing was sent: {self.sender.name} is part of the mesh, and takes no reply.")

    def __repr__(self) -> str:
        return f"<{self.kind} from {self.sender.name}: {one_line(self.text, 60)}>"


class Agent:
    """What `cotal.join` gives. Every method raises CotalError with the cause and the fix."""

    def __init__(self, peer: Peer) -> None:
        self.peer = peer
        self.tasks = TaskBoard(peer)
        self._state = peer.state
        self._handling: Mail | None = None

    @property
    def name(self) -> str:
        """The name that it joined under, which has a number added if the one asked for was taken."""
        return self.peer.name

    @property
    def id(self) -> str:
        return self.peer.id

    async def receive(self) -> Incoming:
        """Waits for the next message, directed mail first. None comes while the operator has it paused.

        A message counts as read at the next `receive`, or when the `join` block ends without an error.
        If the program fails before that, the message comes again.
        """
        self.finish()
        self._state.listening = True
        try:
            while True:
                (await self.peer.ready()).mailbox.reconsider()
                if not self._state.paused and (mail := self.peer.take()):
                    self._handling = mail
                    self._state.handed_over(mail)
                    return Incoming(self.peer, mail)
                await self.peer.next_change()
        finally:
            self._state.listening = False

    async def messages(self) -> AsyncIterator[Incoming]:
        while True:
            yield await self.receive()

    def finish(self) -> None:
        """Marks the message last received as read, now."""
        if mail := self._handling:
            self._handling = None
            self.peer.mark_read(mail)

    async def dm(self, to: str, text: str, *, reply_to: str | None = None, **options: Unpack[SendOptions]) -> Sent:
        """Sends a DM. Without `reply_to` it answers that peer's request, if just one was received and is open."""
        return await self.peer.send(Draft("dm", to, text, reply_to, **options))

    async def ask(self, to: str, text: str, *, timeout: float = 300) -> Incoming:
        """Asks a peer or an @role and gives the answer. Without one, the error says where the question stands."""
        mail = await asking.ask(self.peer, Question(to=to, text=text, seconds=timeout))
        self._state.handed_over(mail)
        self.peer.mark_read(mail)
        asking.check_is_answer(mail.message)
        return Incoming(self.peer, mail)

    async def send(
        self,
        text: str,
        channel: str | None = None,
        *,
        mentions: Iterable[str] = (),
        reply_to: str | None = None,
        **options: Unpack[SendOptions],
    ) -> Sent:
        """Posts to a channel, by default the first that it reads and may post to."""
        named = (mentions,) if isinstance(mentions, str) else tuple(mentions)
        return await self.peer.send(Draft("channel", channel or "", text, reply_to, named, **options))

    async def anycast(self, role: str, text: str, **options: Unpack[SendOptions]) -> Sent:
        return await self.peer.send(Draft("anycast", role, text, **options))

    async def join(self, channel: str) -> None:
        await self.peer.join(channel.removeprefix("#"))

    async def leave(self, channel: str) -> None:
        await self.peer.leave(channel.removeprefix("#"))

    async def invoke(self, endpoint: str, command: str, /, **args: Any) -> Any:
        """Calls an endpoint's command and gives its reply as plain data. A failure's `outcome` says whether it ran."""
        from cotal.features.endpoints.client import invoke_as

        return await invoke_as(self.peer, endpoint, command, msgspec.json.decode(to_json(args)))

    async def roster(self) -> list[Member]:
        return await (await self.peer.client()).directory.roster()

    async def status(self, status: Status, activity: str | None = None) -> None:
        if status not in ("idle", "working", "waiting"):
            raise CotalError(f"{status!r} is not a status: use idle, working or waiting.")
        await self.peer.declare(status, activity or "")


@contextlib.asynccontextmanager
async def join(persona: str | None = None, *, space: str | None = None, **overrides: Any) -> AsyncIterator[Agent]:
    """Joins the local mesh as a persona, or under a bare name, or with the credential in COTAL_CREDS.

    `overrides` are agent-file keys in snake case, such as `role="reviewer"` or `subscribe=["general"]`.
    """
    identity = resolve(os.environ, persona, space)
    spelled = dict(zip(Persona.__struct_fields__, Persona.__struct_encode_fields__, strict=True))
    changes = {spelled.get(key, key): value for key, value in overrides.items() if value is not None}
    fields = msgspec.json.decode(to_json(msgspec.to_builtins(identity.persona) | changes))
    async with Peer(replace(identity, persona=Document("cotal.join", fields).to(Persona))) as peer:
        agent = Agent(peer)
        await peer.ready()
        yield agent
        agent.finish()
