"""Sending for a command or a view, which does not hold its writer's mailbox."""

from collections.abc import Collection

from msgspec.structs import replace

from cotal.features.tasks.contract import AGENDA
from cotal.mesh.client import Client
from cotal.mesh.outbox import Outbox
from cotal.wire import control
from cotal.wire.answers import NOTHING, OpenMessage, listed
from cotal.wire.authority import is_agent
from cotal.wire.commands import A, Command, Nothing, R
from cotal.wire.errors import CotalError
from cotal.wire.messages import Draft, Sent
from cotal.wire.names import name_key

_LISTED = 5


async def call_own_connector(client: Client, command: Command[A, R], args: A, wait: float = 0) -> R | None:
    """Has the connector of the agent whose credential this is do the work. Returns None if there is none."""
    if not is_agent(client.link.login.credential.holder):
        return None
    try:
        return await client.call(command, args, instance=client.link.id, timeout=command.timeout + wait)
    except CotalError as error:
        if error.nobody_listens:
            return None
        raise


async def send(client: Client, draft: Draft, on_screen: Collection[str] = ()) -> Sent:
    """Sends a draft, and says which question it answers. `on_screen` are ids that the writer sees, though unread."""
    if sent := await call_own_connector(client, control.SEND, draft):
        return sent
    questions = await _open_questions(client) if draft.kind == "dm" else ()
    questions = tuple(replace(asked, shown=asked.shown or asked.id in on_screen) for asked in questions)
    sent = await Outbox(client, await client.directory.me()).send(draft, questions)
    theirs = [q for q in questions if draft.to == q.sender.id or name_key(draft.to) == name_key(q.sender.name)]
    if answered := [question for question in theirs if question.id == sent.reply_to]:
        return replace(sent, line=f"{sent.line}\nIt answers {listed(answered)}.")
    if theirs and draft.reply_to != NOTHING:
        return replace(sent, line=f"{sent.line}\nIt does not answer what they asked you: {listed(theirs[:_LISTED])}.")
    return sent


async def _open_questions(client: Client) -> tuple[OpenMessage, ...]:
    try:
        return tuple(owed.message for owed in (await client.call(AGENDA, Nothing())).owed)
    except CotalError:  # mail flows without the daemon, and then answers only what its writer names
        return ()
