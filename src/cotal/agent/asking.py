"""A peer's questions, whose answers it awaits in its own inbox, and what commands in its shell send and ask."""

import asyncio
import contextlib
import time
from typing import Any

from msgspec.structs import replace

from cotal.agent.peer import Peer
from cotal.inbox.mail import Mail
from cotal.mesh.asking import NoAnswerYet, await_reply, draft_of, where_it_stands
from cotal.mesh.endpoints import Handlers
from cotal.mesh.nursery import wait_for
from cotal.wire import control
from cotal.wire.authority import is_from_cotal
from cotal.wire.control import Question
from cotal.wire.errors import CotalError
from cotal.wire.messages import Draft, Message, Sent
from cotal.wire.text import one_line

_LOOK_SECONDS = 2
_COLLECT_SECONDS = 5  # a command that has not printed its answer by then was killed


async def ask(peer: Peer, question: Question, *, yields: bool = False) -> Mail:
    """Returns the answer, or the registry's notice that none is coming, as leased mail. Raises NoAnswerYet.

    The wait ends early when whoever was asked has a question of their own for us, since each would wait for the other.
    One that `yields` ends for anyone's question, which also opens a ring of three or more.
    """
    client, _, mailbox = await peer.ready()
    draft, settled = await draft_of(client, question), asyncio.Event()
    to_role = draft.kind == "anycast"
    answer: Mail | None = None
    crossing: Message | None = None
    early: dict[Mail, asyncio.Task[Any]] = {}  # replies that came before any work, and may turn out to be no answer

    async def confirm(mail: Mail) -> None:
        """Takes an early reply for the answer once its turn has ended without work, or if no daemon can tell."""
        nonlocal answer
        with contextlib.suppress(CotalError):
            reply = await await_reply(client, draft, question.seconds)
            if reply is None or reply.id != mail.message.id:
                return
        answer = answer or mail
        settled.set()

    def look() -> None:
        """Runs as mail arrives, and so leases the answer before it can wake the host or be put on a page."""
        nonlocal answer, crossing
        for mail in peer.inbox.unread.values():
            message, sender = mail.message, mail.message.sender
            if answer or mail.leased or message.channel or message.id == question.id:
                continue
            asked = sender.role == draft.to[1:] if to_role else sender.id == draft.to
            # Another holder's attempt has a request of its own, in the same conversation.
            replies = message.to and message.reply_to and question.id in (message.reply_to, message.context_id)
            if replies and (asked or is_from_cotal(message)):
                # It wakes nobody, so it is no step of a loop.
                mail.message = replace(message, hops=0, wake=message.interim != "acknowledgement")
                if message.interim == "early":
                    mail.leased, early[mail] = True, peer.nursery.start(confirm(mail))
                elif message.interim != "acknowledgement":
                    answer, mail.leased = mail, True
                    settled.set()
            elif message.wants_reply and (asked or yields):
                crossing = message
                settled.set()

    peer.on_change.append(look)
    try:
        await peer.send(draft)
        look()
        deadline = time.monotonic() + question.seconds
        while not settled.is_set() and (left := deadline - time.monotonic()) > 0:
            await wait_for(settled, min(left, _LOOK_SECONDS) if to_role else left)
            if to_role and not settled.is_set():
                # A busy holder takes no role request, so a ring of questions to roles would never reach an inbox.
                with contextlib.suppress(CotalError):  # the next round looks again
                    await mailbox.take_waiting_request(question.id)
                    if not crossing:
                        peer.state.return_role_requests()
        standing = ""
        if crossing:
            standing = f"{one_line(crossing.sender.name)} is waiting for an answer from you, so read your mail first"
        elif not answer:
            standing = await where_it_stands(client, question)
        if not answer:
            raise NoAnswerYet(question, standing)
        return answer
    except BaseException:
        if answer:
            answer.leased = False
        raise
    finally:
        peer.on_change.remove(look)
        for mail, confirming in early.items():
            confirming.cancel()
            if mail is not answer:
                mail.message, mail.leased = replace(mail.message, wake=answer is None), False
        if early or (answer and not answer.leased):
            peer.changed()


class ShellCommands:
    """Serves `cotal send` and `cotal ask` in an agent's shell, so that they do just what its tools do."""

    def __init__(self, peer: Peer) -> None:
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
            self._peer.state.read(mail)

    async def _release_later(self, question: str) -> None:
        await asyncio.sleep(_COLLECT_SECONDS)
        if mail := self._uncollected.pop(question, None):
            mail.leased = False
            self._peer.changed()
