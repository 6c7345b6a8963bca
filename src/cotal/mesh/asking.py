"""Asking a question and waiting for its answer, which is the DM whose `replyTo` names it.

`ask` is for a command or a view. `agent/asking.py` waits in a peer's own inbox, and shares the rest with it.
"""

import contextlib
import time
from collections.abc import AsyncIterator, Callable

from cotal.features.receipts import contract as receipts
from cotal.features.tasks.contract import AWAIT_REPLY, AwaitedReply
from cotal.mesh import sending
from cotal.mesh.client import Client
from cotal.wire import control, limits
from cotal.wire.authority import is_from_cotal
from cotal.wire.control import Question
from cotal.wire.durations import age, now_ms
from cotal.wire.errors import CotalError
from cotal.wire.messages import Draft, Message

_SLICE_SECONDS = 5  # of one wait at the registry, so that a daemon's restart costs no more


class NoAnswerYet(CotalError):
    """The question was sent, and the wait is over."""

    def __init__(self, question: Question, standing: str, later: str = "arrives as ordinary mail") -> None:
        text = f"No answer yet to {question.id}: {standing}. A later answer {later}."
        super().__init__(text, "deadline-exceeded", "executed")


async def draft_of(client: Client, question: Question) -> Draft:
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


async def where_it_stands(client: Client, question: Question) -> str:
    try:
        found = await client.call(receipts.RECEIPTS, receipts.ReceiptQuery(id=question.id), timeout=5)
    except CotalError:
        return "it is stored, and the daemon cannot say more just now"
    return f"it is {receipts.standing(found.receipts[0], now_ms())}"


@contextlib.asynccontextmanager
async def ask(client: Client, question: Question, warn: Callable[[str], None]) -> AsyncIterator[Message]:
    """Yields the answer, or raises why there is none. The answer counts as read once the block has ended well."""
    asked = await sending.call_own_connector(client, control.ASK, question, question.seconds)
    reply = asked or await _ask_through_registry(client, question, warn)
    if not is_from_cotal(reply):
        yield reply
    if asked:
        await client.call(control.COLLECT, control.Answered(question=question.id), instance=client.link.id)
    else:
        await client.call(receipts.COLLECT_REPLY, receipts.Collected(id=reply.id, sender=reply.sender.id))
    check_is_answer(reply)


async def await_reply(client: Client, request: Draft, seconds: float) -> Message | None:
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
        if time.monotonic() >= deadline:
            return None


async def _ask_through_registry(client: Client, question: Question, warn: Callable[[str], None]) -> Message:
    sent = await sending.send(client, request := await draft_of(client, question))
    for warning in sent.line.splitlines()[1:]:
        warn(warning)
    try:
        reply = await await_reply(client, request, question.seconds)
    except CotalError as error:
        raise CotalError(f"The question was sent, and its answer will go to `cotal inbox`. {error}") from None
    if reply is None:
        raise NoAnswerYet(question, await where_it_stands(client, question), "goes to `cotal inbox`")
    return reply
