"""Carries endpoint calls and answers from one agent's account to another's.

They enter the space's account by a service import and leave it by a stream export, and the broker never chains those
two. So the registry publishes each one again, unread. The importer's grant has fixed who may say what by then.
"""

import contextlib
from collections.abc import AsyncIterator

from nats.aio.msg import Msg

from cotal.mesh.link import Link, status_of


@contextlib.asynccontextmanager
async def relay(link: Link) -> AsyncIterator[None]:
    """Keeps no state: the caller's reply subject rides inside ours, to pass on the word that nobody listens."""
    subjects, inbox = link.subjects, f"{link.new_inbox()}."

    async def forward(received: Msg) -> None:
        await link.publish(
            subjects.unrelayed(received.subject), received.data, received.reply and inbox + received.reply
        )

    async def bounce(reply: Msg) -> None:
        if status_of(reply) == "503":
            await link.publish(reply.subject.removeprefix(inbox))

    async with link.listen(f"{inbox}>", bounce), link.listen(subjects.relayed(f"{subjects.root}.>"), forward, "relays"):
        yield
