"""What every way of asking shares: the deadline, the question, and a word on where it stands."""

import time

from cotal.features.receipts import contract as receipts
from cotal.mesh.client import Client
from cotal.mesh.outbox import Outbox, Sent
from cotal.wire import limits
from cotal.wire.directory import Entry
from cotal.wire.durations import age, now_ms, parse_duration
from cotal.wire.errors import CotalError
from cotal.wire.messages import Message

_SLICE_SECONDS = 5  # of one wait at the registry, so that a daemon's restart costs no more


def patience(timeout: str) -> float:
    if (seconds := parse_duration(timeout)) > limits.ASK_SECONDS:
        raise CotalError(f"An ask waits at most {age(limits.ASK_SECONDS)}: a later answer arrives as ordinary mail.")
    return seconds


async def put_question(outbox: Outbox, to: Entry | str, text: str, question: str) -> Sent:
    """`to` is a reader or @role, and `question` the id to send it under."""
    if isinstance(to, str):
        return await outbox.anycast(to.removeprefix("@"), text, id=question)
    if to.id == outbox.me.id:
        raise CotalError("You would be waiting for yourself: ask another peer.")
    return await outbox.dm(to, text, id=question, wants_reply=True)


async def where_it_stands(client: Client, question: str) -> str:
    try:
        found = await client.call(receipts.RECEIPTS, receipts.ReceiptQuery(id=question), timeout=5)
    except CotalError:
        return "it is stored, and the daemon cannot say more just now"
    return f"it is {receipts.standing(found.receipts[0], now_ms())}"


async def await_reply(client: Client, question: str, seconds: float) -> Message | None:
    """The answer, or the registry's notice that none is coming, for a caller that does not hold its own mailbox."""
    deadline = time.monotonic() + seconds
    while True:
        awaited = receipts.AwaitedReply(id=question, seconds=min(max(deadline - time.monotonic(), 0), _SLICE_SECONDS))
        try:
            reply = (await client.call(receipts.AWAIT_REPLY, awaited)).message
        except CotalError as error:
            if error.outcome != "unknown":
                raise CotalError(f"The question was sent, and its answer will go to `cotal inbox`. {error}") from None
            reply = None
        if reply or time.monotonic() >= deadline:
            return reply


async def collect_reply(client: Client, question: str) -> None:
    """Marks what `await_reply` gave as read."""
    await client.call(receipts.COLLECT_REPLY, receipts.AwaitedReply(id=question))
