"""What a view can look up and do on request, through the same endpoint commands as the command line."""

import contextlib
from typing import Any

import msgspec
from msgspec import Struct

from cotal.features.pause import contract as pause
from cotal.features.receipts import contract as receipts
from cotal.features.search import contract as search
from cotal.mesh import sending
from cotal.mesh.managers import Managers
from cotal.views import rows
from cotal.views.rows import Post
from cotal.views.watcher import Watcher
from cotal.wire import control, limits, manager, registry, runs
from cotal.wire.answers import NOTHING
from cotal.wire.commands import Nothing
from cotal.wire.durations import now_ms
from cotal.wire.errors import CotalError
from cotal.wire.mentions import find_mentions
from cotal.wire.messages import Draft, Kind, Sent
from cotal.wire.names import MANAGER_ID
from cotal.wire.text import for_terminal, plural
from cotal.workspace.shared_shells import share_shell

_PAGE = 100
_STEPS = 300
_KINDS: dict[str, Kind] = {"#": "channel", "@": "anycast"}


class ScreenSnapshot(Struct, frozen=True):
    text: str
    offset: int
    ended: bool


class Controller:
    """Each action gives a sentence on what it did, or raises CotalError. The broker refuses an observer's."""

    READS = ("conversation", "search", "run", "screen", "personas")
    ACTIONS = ("send", "reply", "mark_read", "answer", "cancel", "start", "stop", "wake", "pause")

    def __init__(self, watcher: Watcher) -> None:
        self.model = watcher.model
        self._watcher = watcher
        self._client = watcher.client
        self._managers = Managers(watcher.client)

    async def conversation(self, place: str) -> list[Post]:
        """The newest posts of a channel, a transcript or a thread. A thread's receipts go into the model."""
        if place.startswith("#"):
            queries = [registry.HistoryQuery(channel=place[1:], limit=_PAGE)]
        else:
            one, _, other = place.partition(" ")
            ways = [(one, other)] if other.startswith("@") or one == other else [(one, other), (other, one)]
            queries = [registry.HistoryQuery(dms=True, sender=sender, to=to, limit=_PAGE) for sender, to in ways]
            for sender, to in ways if self.model.connection.acts else ():
                await self._watcher.mail.look_up(receipts.ReceiptQuery(sender=sender, to=to, limit=_PAGE))
        stored = [posted for query in queries for posted in (await self._client.call(registry.HISTORY, query)).posts]
        stored.sort(key=lambda posted: posted.seq)
        return [await self._watcher.post_of(posted.message, now_ms()) for posted in stored[-_PAGE:]]

    async def search(self, text: str) -> search.Hits:
        return await self._client.call(search.SEARCH, search.SearchQuery(text=text, limit=limits.SEARCH_HITS))

    async def run(self, run: str) -> runs.RunStatus:
        return await self._client.call(runs.STATUS, runs.Inspect(run_id=run, limit=_STEPS))

    async def screen(self, agent: str, offset: int | None = None) -> ScreenSnapshot:
        """Given the `offset` of the last answer, it waits a little for the screen to change."""
        agent, instance = await self._managers.locate(agent)
        output = await self._managers.call(manager.READ, manager.ReadTerminal(name=agent, offset=offset), instance)
        screen = await self._managers.call(manager.SCREEN, manager.Target(name=agent), instance)
        return ScreenSnapshot(for_terminal(screen.text), output.offset, output.exit is not None)

    async def personas(self) -> list[str]:
        return [row.name for row in (await self._managers.call(manager.PERSONAS, Nothing(), MANAGER_ID)).personas]

    async def send(self, to: str, text: str, on_screen: tuple[str, ...] = ()) -> str:
        """Sends to a name, a @role, or a #channel, where @name wakes that reader.

        `on_screen` are the ids of the messages that the writer could see as they began to write.
        """
        to, mentions = to.strip(), find_mentions(text, [who.name for who in self.model.team]).names
        draft = Draft(_KINDS.get(to[:1], "dm"), to, text, mentions=mentions)
        sent = await sending.send(self._client, draft, on_screen)
        return await self._having_read((sent.reply_to,), sent) if sent.reply_to else sent.line

    async def reply(self, to: str, text: str, mail: tuple[str, ...]) -> str:
        """Answers the last of the messages that the writer was shown, and marks those as read."""
        draft = Draft("dm", to, text, reply_to=mail[-1] if mail else NOTHING)
        return await self._having_read(mail, await sending.send(self._client, draft))

    async def _having_read(self, mail: tuple[str, ...], sent: Sent) -> str:
        with contextlib.suppress(CotalError):  # it was sent all the same, and the mail stays listed
            await self.mark_read(mail)
        return sent.line

    async def mark_read(self, mail: tuple[str, ...]) -> str:
        await self._client.call(receipts.MARK_READ, receipts.ReadMessages(ids=mail))
        return f"Marked {plural(len(mail), 'message')} as read."

    async def answer(self, run: str, step: str, text: str) -> str:
        """`text` is JSON, or else a string as it stands."""
        need = self.model.needs.get(f"run {run} {step}")
        value = text if need and need.question and need.question.schema == "string" else _json_or_text(text)
        await self._client.call(runs.ANSWER, runs.StepAnswer(run_id=run, step_key=step, value=value))
        return f"Answered {rows.line(step)}."

    async def cancel(self, run: str) -> str:
        return f"The run is {(await self._client.call(runs.CANCEL, runs.OneRun(run_id=run))).state}."

    async def start(self, persona: str, task: str = "") -> str:
        request = manager.SpawnRequest(persona=persona.strip(), shell=await share_shell(self._client.link.login.space))
        spawned = await self._managers.call(manager.SPAWN, request, MANAGER_ID)
        if task.strip():
            await sending.send(self._client, Draft("dm", spawned.agent.id, task, wants_reply=True))
        return spawned.summary

    async def stop(self, agent: str) -> str:
        return f"Stopped {(await self._managers.despawn(agent)).name}."

    async def pause(self, agent: str | None, paused: bool) -> str:
        """One agent, or with None all of them."""
        whom = pause.PauseRequest(names=(agent,)) if agent else pause.PauseRequest(all=True)
        result = await self._client.call(pause.PAUSE if paused else pause.UNPAUSE, whom)
        return rows.line(pause.summary(result, paused=paused))

    async def wake(self, agent: str) -> str:
        woken = await self._client.call(control.WAKE, Nothing(), instance=agent)
        return f"Released {plural(woken.released, 'held message')}; {woken.unread:,} unread."


def _json_or_text(text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except (ValueError, RecursionError):
        return text
