"""Putting a question to a peer or a role, and waiting for the answer."""

import asyncio
import contextlib
import time
from typing import NamedTuple

from msgspec.structs import replace

from cotal.agent.peer import Peer
from cotal.inbox.mail import Mail
from cotal.mesh.asking import put_question, where_it_stands
from cotal.mesh.tasks import wait_for
from cotal.wire.authority import is_from_cotal
from cotal.wire.errors import CotalError
from cotal.wire.messages import Message, new_id
from cotal.wire.names import REGISTRY_ID
from cotal.wire.text import one_line

_LOOK_SECONDS = 2


class Outcome(NamedTuple):
    mail: Mail | None  # the answer, or the registry's notice that none is coming. Leased: clear it or release it
    standing: str = ""  # without mail, where the question stands

    @property
    def answered(self) -> bool:
        return self.mail is not None and not is_from_cotal(self.mail.message)


async def ask(peer: Peer, to: str, text: str, seconds: float, *, yields: bool = False) -> Outcome:
    """`to` is a name or @role.

    The wait ends early when whoever was asked has a question of their own for us, since each would wait for the other.
    One that `yields` ends for anyone's question, which also opens a ring of three or more.
    """
    client, outbox, mailbox = await peer.ready()
    reader = None if to.startswith("@") else await client.directory.addressee(to)
    question, settled = new_id(), asyncio.Event()
    answer: Mail | None = None
    crossing: Message | None = None

    def look() -> None:
        """Runs as mail arrives, and so leases the answer before it can wake the host or be put on a page."""
        nonlocal answer, crossing
        for mail in peer.inbox.held.values():
            message, sender = mail.message, mail.message.sender
            if answer or mail.leased or message.channel or message.id == question:
                continue
            asked = sender.id == reader.id if reader else sender.role == to[1:]
            if message.to and message.reply_to == question and (asked or sender.id == REGISTRY_ID):
                answer, mail.leased = mail, True
                mail.message = replace(message, hops=0)  # it wakes nobody, so it is no step of a loop
                settled.set()
            elif message.wants_reply and (asked or yields):
                crossing = message
                settled.set()

    peer.on_change.append(look)
    try:
        sent = await put_question(outbox, reader or to, text, question)
        look()
        deadline = time.monotonic() + seconds
        while not settled.is_set() and (left := deadline - time.monotonic()) > 0:
            await wait_for(settled, left if reader else min(left, _LOOK_SECONDS))
            if not (reader or settled.is_set()):
                # A busy holder takes no role request, so a ring of questions to roles would never reach an inbox.
                with contextlib.suppress(CotalError):  # the next round looks again
                    await mailbox.take_waiting_request(question)
                    if not crossing:
                        peer.state.return_role_requests()
        if answer:
            return Outcome(answer)
        if crossing:
            standing = f"{one_line(crossing.sender.name)} is waiting for an answer from you, so read your mail first"
        else:
            standing = await where_it_stands(client, question)
        return Outcome(answer, f"No answer yet to {sent.id}: {standing}. A later answer arrives as ordinary mail.")
    except BaseException:
        if answer:
            answer.leased = False
        raise
    finally:
        peer.on_change.remove(look)
        if answer and not answer.leased:
            peer.changed()
