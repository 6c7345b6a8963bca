"""One connector holds an identity at a time. Rivals share its account, so they settle this between themselves."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable

import msgspec
from msgspec import Struct
from nats.aio.msg import Msg

from cotal.mesh.link import Link
from cotal.mesh.nursery import Nursery
from cotal.wire.durations import now_ms
from cotal.wire.errors import CotalError
from cotal.wire.messages import new_id

_HANDOVER_SECONDS = 2  # a suspended predecessor finds the claim when it wakes


class Claim(Struct, frozen=True, order=True):
    since: int
    session: str


@contextlib.asynccontextmanager
async def identity_lock(
    link: Link, superseded: Callable[[], Awaitable[None]], contested: Callable[[], None]
) -> AsyncIterator[None]:
    """Takes the identity from whoever has it. A holder that was cut off meanwhile learns of it when it reconnects.

    `superseded` must let go of the mailbox. `contested` means that such a holder may have touched it.
    """
    subject, ours = link.subjects.identity_lock(link.id), Claim(now_ms(), new_id())
    claim = msgspec.json.encode(ours)

    async def on_claim(received: Msg) -> None:
        theirs = msgspec.json.decode(received.data, type=Claim)
        if received.reply or theirs > ours:  # a newcomer waits for an answer, and wins whatever its clock says
            await superseded()
            if received.reply:
                await link.publish(received.reply, b"yours")
        elif theirs != ours:
            await link.publish(subject, claim)
            contested()

    def on_change() -> None:
        nursery.start(link.publish(subject, claim))

    with contextlib.suppress(CotalError):  # usually there is no predecessor to answer
        await link.request(subject, claim, timeout=_HANDOVER_SECONDS)
    async with Nursery() as nursery, link.listen(subject, on_claim):
        with link.watching_changes(on_change):
            yield
