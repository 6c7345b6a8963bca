"""Asking and waiting, and finding out what became of mail."""

from typing import Annotated

from cotal.tools.definition import Arguments, Call, tool
from cotal.wire import limits
from cotal.wire.durations import now_ms, parse_duration
from cotal.wire.text import one_line

_NOTES_ROOM = 2_000


class AskArguments(Arguments, frozen=True):
    to: Annotated[str, "Name or @role"]
    text: str
    timeout: Annotated[str, "Default 50s"] = "50s"  # several hosts give up on a tool after a minute


@tool("Ask a short question and wait for the answer. For work, use cotal_task.", core=True)
async def ask(call: Call, args: AskArguments) -> str:
    from cotal.agent import asking
    from cotal.inbox.paging import paginate
    from cotal.wire.control import Question

    question = Question(to=args.to, text=args.text, seconds=parse_duration(args.timeout))
    try:
        mail = await asking.ask(call.peer, question, yields=True)
    except asking.NoAnswerYet as late:
        return str(late)
    size = min(limits.INBOX_BYTES - _NOTES_ROOM, call.session.result_bytes)
    page = paginate([mail], size, heading="", more="The rest follows as mail.", beyond=0)
    call.pages.append(page)
    return page.text


class ReceiptsArguments(Arguments, frozen=True):
    id: Annotated[str | None, "Of one message"] = None
    to: Annotated[str | None, "Name or @role"] = None


@tool(
    "See whether your latest DMs, role requests and mentions were shown or answered, and if not, why.", read_only=True
)
async def receipts(call: Call, args: ReceiptsArguments) -> str:
    from cotal.features.receipts.contract import RECEIPTS, ReceiptQuery, standing

    found = await call.peer.call(RECEIPTS, ReceiptQuery(id=args.id, to=args.to))
    lines = [
        f'- {one_line(row.id)} to {one_line(row.to)}, "{row.gist}": {standing(row, now_ms())}'
        + (f'. Its closing words: "{one_line(row.closing_words, 500)}"' if row.closing_words else "")
        for row in found.receipts
    ]
    return "\n".join(lines) or "You have sent no such mail."


TOOLS = [ask, receipts]
