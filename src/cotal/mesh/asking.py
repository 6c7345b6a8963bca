"""What every way of asking shares: the deadline, the question, and a word on where it stands."""

from cotal.mesh.client import Client
from cotal.mesh.outbox import Outbox, Sent
from cotal.wire import limits, receipts
from cotal.wire.directory import Entry
from cotal.wire.durations import age, now_ms, parse_duration
from cotal.wire.errors import CotalError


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
