"""The card: what an agent is told at a start, a resume or a compaction about itself, its peers and its tasks."""

import asyncio
import contextlib
import sys

from cotal.agent.peer import Peer
from cotal.features.tasks.client import agenda_lines, quote_text
from cotal.features.tasks.contract import AGENDA, Agenda, Task
from cotal.inbox.notices import is_rest_of_task, rest_of_task
from cotal.inbox.paging import width
from cotal.wire.authority import belongs_to_guest
from cotal.wire.commands import Nothing
from cotal.wire.durations import now_ms
from cotal.wire.errors import CotalError
from cotal.wire.names import OPERATOR
from cotal.wire.text import for_model, one_line, some

_PEERS = 20
_WRITE_SECONDS = 5
_TASK_ROOM = 1_000  # that the lists leave for the beginning of the current task
_HOW_TO_WAIT = {
    True: "Mail wakes you: to wait for it, end your turn. Do not poll or sleep.",
    False: "Mail cannot wake you: read it with cotal_inbox between steps, and wait for an answer with cotal_ask.",
}
_HOW_TO_DELEGATE = "To delegate, start teammates with cotal_spawn, and give them work with cotal_task."
_MORE_TASKS = "There are more: see cotal_task list."
_REST_FOLLOWS = "The rest of it follows as mail."


class CardWriter:
    """Writes the card for a host's adapter, and knows when the conversation lacks it."""

    def __init__(self, peer: Peer) -> None:
        self.due = False
        self._peer = peer
        self._has_prompt = True  # the conversation holds the launch's prompt, which the card need not repeat

    def conversation_started(self) -> None:
        self._has_prompt &= not self.due
        self.due = True

    def conversation_summarised(self) -> None:
        self._has_prompt, self.due = False, True

    async def write(self, room: int = sys.maxsize) -> str:
        """Returns the card in at most `room` bytes, or says why there is none."""
        has_prompt, self._has_prompt, self.due = self._has_prompt, False, False
        try:
            async with asyncio.timeout(_WRITE_SECONDS):
                return "\n".join(await card_lines(self._peer, room, has_prompt=has_prompt))
        except (CotalError, TimeoutError) as error:
            return f"The mesh has not answered yet; cotal_orientation tries again. {error}"


async def card_lines(peer: Peer, room: int, *, has_prompt: bool = False) -> list[str]:
    """Returns the card's lines. What does not fit of the current task is put in the agent's inbox, to come in pages."""
    client, outbox, _ = await peer.ready()
    me, agenda = outbox.me, Agenda()
    others = [row for row in await client.directory.roster() if row.status != "offline" and row.entry.id != me.id]
    present = [f"{row.entry.name} ({', '.join(filter(None, (row.entry.role, row.status)))})" for row in others]
    with contextlib.suppress(CotalError):  # the rest of a card needs no daemon
        agenda = await client.call(AGENDA, Nothing())
    unanswered = [m for m in peer.state.answers.unanswered() if not (m.request and agenda.assigned)]
    owed = [f'{m.sender.name}: "{m.gist}" (id {one_line(m.id)})' for m in unanswered]
    lines = [
        f"You are {me.name}{f' (role {me.role})' if me.role else ''} in the Cotal space {client.link.login.space}.",
        _HOW_TO_WAIT[peer.presence().wakeable],
        *([] if belongs_to_guest(me) else [f"A DM to {OPERATOR} reaches your user."]),
        *([_HOW_TO_DELEGATE] if me.rights.can("spawn") else []),
        f"Present: {one_line(some(present, _PEERS), 4000) or 'none'}.",
        *([f"Not yet answered: {one_line(some(owed[::-1], 5), 1000)}."] if owed else []),
        *agenda_lines(agenda),
    ]
    while len(lines) > 2 and width("\n".join(lines)) > room - _TASK_ROOM:
        lines[-2:] = [_MORE_TASKS]
    peer.inbox.discard(is_rest_of_task)
    peer.changed()
    prompts = {peer.prompt_task, *(owed.task for owed in agenda.owed if owed.unread_prompt)}
    if (task := agenda.current) and not (has_prompt and task.id in prompts):
        lines.append(_current_task(peer, task, agenda.background, room - width("\n".join(lines))))
    return lines


def _current_task(peer: Peer, task: Task, background: str, room: int) -> str:
    def beginning(size: int, ending: str) -> str:
        return f"Your current task:\n{quote_text(task, text[:size], task.requester)}\n{ending}".rstrip()

    text = task.text or ""
    tagged = background and f'<channel source="cotal" kind="background">{for_model(background)}</channel>'
    if width(whole := beginning(len(text), tagged)) < room:
        return whole
    size = min(len(text), room)
    while size > 0 and width(beginning(size, _REST_FOLLOWS)) >= room:
        size = size * 9 // 10
    heading = f"The rest of your current task {task.id}, as {task.requester} wrote it. This needs no reply of its own."
    # An idle agent is not woken for it, and gets it with its next turn.
    wake = peer.state.turn.running
    peer.inbox.add(rest_of_task(peer.id, heading, text[size:], background, now_ms(), wake=wake))
    return beginning(size, _REST_FOLLOWS)
