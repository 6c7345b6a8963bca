"""Asking a question and waiting for its answer, which is the DM whose `replyTo` names it.

A peer finds that DM in its own inbox, and so needs no daemon. A command holds no inbox: in an agent's shell it has that
agent's connector ask, and otherwise the board tells it which message ends the wait.
"""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from cotal.features.receipts import contract as receipts
from cotal.features.tasks.contract import AWAIT_REPLY, AwaitedReply
from cotal.inbox.mail import Mail
from cotal.mesh import sending
from cotal.mesh.client import Client
from cotal.mesh.endpoints import Handlers
from cotal.mesh.nursery import wait_for
from cotal.wire import control, limits
from cotal.wire.authority import is_from_cotal
from cotal.wire.control import Question
from cotal.wire.durations import age, now_ms
from cotal.wire.errors import CotalError
from cotal.wire.messages import Draft, Message, Sent
from cotal.wire.text import one_line

if TYPE_CHECKING:
    from cotal.agent.peer import Peer

_SLICE_SECONDS = 5  # of one wait at the board, so that a daemon's restart costs no more
_LOOK_SECONDS = 2
_RETRY_SECONDS = 0.5
_COLLECT_SECONDS = 5  # a command that has not printed its answer by then was killed


class NoAnswerYet(CotalError):
    """The question was sent, and the wait is over."""

    def __init__(self, question: Question, standing: str, later: str = "arrives as ordinary mail") -> None:
        text = f"No answer yet to {question.id}: {standing}. A later answer {later}."
        super().__init__(text, "deadline-exceeded", "executed")


async def _request_for(client: Client, question: Question) -> Draft:
    """Checks a question and makes its request, which is addressed to an id or to @role."""
    if question.seconds > limits.ASK_SECONDS:
        raise CotalError(f"An ask waits at most {age(limits.ASK_SECONDS)}: a later answer arrives as ordinary mail.")
    if question.to.startswith("@"):
        return Draft("anycast", question.to, question.text, id=question.id)
    reader = await client.directory.addressee(question.to)
    if reader.id == client.link.id:
        raise CotalError("You would be waiting for yourself: ask another peer.")
    return Draft("dm", reader.id, question.text, id=question.id, wants_reply=True)


def check_is_answer(reply: Message) -> None:
    """Raises if the reply is the registry's notice that no answer is coming."""
    if is_from_cotal(reply):
        raise CotalError(reply.text, "unavailable", "executed")


async def _where_it_stands(client: Client, question: Question) -> str:
    try:
        found = await client.call(receipts.RECEIPTS, receipts.ReceiptQuery(id=question.id), timeout=5)
    except CotalError:
        return "it is stored, and the daemon cannot say more just now"
    return f"it is {receipts.standing(found.receipts[0], now_ms())}"


async def _await_board(client: Client, request: Draft, seconds: float) -> Message | None:
    """Waits for the board to say which message ends the wait for a request: its answer, or why none is coming."""
    deadline = time.monotonic() + seconds
    while True:
        left = min(max(deadline - time.monotonic(), 0), _SLICE_SECONDS)
        try:
            awaited = AwaitedReply(id=request.id or "", to=request.to, seconds=left)
            if reply := (await client.call(AWAIT_REPLY, awaited)).message:
                return reply
        except CotalError as error:
            if error.outcome != "unknown":
                raise
            await asyncio.sleep(min(deadline - time.monotonic(), _RETRY_SECONDS))
        if time.monotonic() >= deadline:
            return None


class _AnswerWatch:
    """Looks at mail as it arrives, and so leases the answer before it can wake the host or be put on a page."""

    def __init__(self, peer: "Peer", question: Question, request: Draft, *, yields: bool) -> None:
        self.answer: Mail | None = None
        self.crossing: Message | None = None  # a question for us, whose sender would wait for as long as we do
        self.settled = asyncio.Event()
        self._peer = peer
        self._question = question
        self._request = request
        self._yields = yields
        self._early: dict[Mail, asyncio.Task[Any]] = {}  # replies that came before any work, and may be no answer

    def look(self) -> None:
        id, to = self._question.id, self._request.to
        for mail in self._peer.inbox.unread.values():
            message = mail.message
            if self.answer or mail.leased or message.channel or message.id == id:
                continue
            asked = to in (message.sender.id, message.sender.role and f"@{message.sender.role}")
            # Another holder's attempt has a request of its own, in the same conversation.
            replies = message.to and message.reply_to and id in (message.reply_to, message.context_id)
            if replies and (asked or is_from_cotal(message)):
                # It wakes nobody, so it is no step of a loop.
                mail.message = replace(message, hops=0, wake=message.interim != "acknowledgement")
                if message.interim == "early":
                    mail.leased, self._early[mail] = True, self._peer.nursery.start(self._confirm(mail))
                elif message.interim != "acknowledgement":
                    self.answer, mail.leased = mail, True
                    self.settled.set()
            elif message.wants_reply and (asked or self._yields):
                self.crossing = message
                self.settled.set()

    async def _confirm(self, mail: Mail) -> None:
        """Takes an early reply for the answer once its turn has ended without work, or if no daemon can tell."""
        with contextlib.suppress(CotalError):
            reply = await _await_board(await self._peer.client(), self._request, self._question.seconds)
            if reply is None or reply.id != mail.message.id:
                return
        self.answer = self.answer or mail
        self.settled.set()

    def __enter__(self) -> "_AnswerWatch":
        self._peer.on_change.append(self.look)
        return self

    def __exit__(self, failed: object, *_: object) -> None:
        """Gives back to the inbox whatever the asker does not get."""
        self._peer.on_change.remove(self.look)
        for mail, confirming in self._early.items():
            confirming.cancel()
            if mail is not self.answer:
                mail.message, mail.leased = replace(mail.message, wake=self.answer is None), False
        if failed and self.answer:
            self.answer.leased = False
        if failed or self._early:
            self._peer.changed()


async def ask(peer: "Peer", question: Question, *, yields: bool = False) -> Mail:
    """Returns the answer, or the registry's notice that none is coming, as leased mail. Raises NoAnswerYet.

    The wait ends early when whoever was asked has a question of their own for us, since each would wait for the other.
    One that `yields` ends for anyone's question, which also opens a ring of three or more.
    """
    client, _, mailbox = await peer.ready()
    request = await _request_for(client, question)
    to_role = request.kind == "anycast"
    with _AnswerWatch(peer, question, request, yields=yields) as watch:
        await peer.send(request)
        watch.look()
        deadline = time.monotonic() + question.seconds
        while not watch.settled.is_set() and (left := deadline - time.monotonic()) > 0:
            await wait_for(watch.settled, min(left, _LOOK_SECONDS) if to_role else left)
            if to_role and not watch.settled.is_set():
                # A busy holder takes no role request, so a ring of questions to roles would never reach an inbox.
                with contextlib.suppress(CotalError):  # the next round looks again
                    await mailbox.take_waiting_request(question.id)
                    if not watch.crossing:
                        peer.state.return_role_requests()
        standing = ""
        if watch.crossing:
            waiter = one_line(watch.crossing.sender.name)
            standing = f"{waiter} is waiting for an answer from you, so read your mail first"
        elif not watch.answer:
            standing = await _where_it_stands(client, question)
        if not watch.answer:
            raise NoAnswerYet(question, standing)
        return watch.answer


@contextlib.asynccontextmanager
async def ask_as_command(client: Client, question: Question, warn: Callable[[str], None]) -> AsyncIterator[Message]:
    """Yields the answer, or raises why there is none. The answer counts as read once the block has ended well."""
    asked = await sending.call_own_connector(client, control.ASK, question, question.seconds)
    reply = asked or await _ask_without_inbox(client, question, warn)
    if not is_from_cotal(reply):
        yield reply
    if asked:
        await client.call(control.COLLECT, control.Answered(question=question.id), instance=client.link.id)
    else:
        await client.call(receipts.COLLECT_REPLY, receipts.Collected(id=reply.id, sender=reply.sender.id))
    check_is_answer(reply)


async def _ask_without_inbox(client: Client, question: Question, warn: Callable[[str], None]) -> Message:
    sent = await sending.send(client, request := await _request_for(client, question))
    for warning in sent.line.splitlines()[1:]:
        warn(warning)
    try:
        reply = await _await_board(client, request, question.seconds)
    except CotalError as error:
        problem = f"The question was sent, and its answer will go to `cotal inbox`. {error}"
        raise CotalError(problem, outcome="executed") from None
    if reply is None:
        raise NoAnswerYet(question, await _where_it_stands(client, question), "goes to `cotal inbox`")
    return reply


class ShellCommands:
    """Serves `cotal send` and `cotal ask` in an agent's shell, so that they do just what its tools do."""

    def __init__(self, peer: "Peer") -> None:
        self.handlers: Handlers = {control.SEND: self._send, control.ASK: self._ask, control.COLLECT: self._collect}
        self._peer = peer
        self._uncollected: dict[str, Mail] = {}

    async def _send(self, caller: str, draft: Draft) -> Sent:
        return await self._peer.send(draft)

    async def _ask(self, caller: str, question: Question) -> Message:
        mail = self._uncollected[question.id] = await ask(self._peer, question, yields=True)
        self._peer.nursery.start(self._release_later(question.id))
        return mail.message

    async def _collect(self, caller: str, answered: control.Answered) -> None:
        if mail := self._uncollected.pop(answered.question, None):
            self._peer.mark_read(mail)

    async def _release_later(self, question: str) -> None:
        await asyncio.sleep(_COLLECT_SECONDS)
        if mail := self._uncollected.pop(question, None):
            mail.leased = False
            self._peer.changed()
