"""The events that `wait` waits for."""

import asyncio
from collections.abc import AsyncIterator
from datetime import UTC, datetime
from typing import Any

import msgspec

from cotal.lang import requests, rules
from cotal.lang.data import json_problem
from cotal.lang.errors import Fault
from cotal.lang.journal import JournalEntry, StepOutcome
from cotal.lang.patterns import matches
from cotal.mesh import streams
from cotal.mesh.feed import watch_subjects
from cotal.mesh.link import Link
from cotal.mesh.nursery import wait_for
from cotal.runs.agents import RunAgents
from cotal.runs.channels import check_may_use
from cotal.runs.run import ActiveRun
from cotal.wire.durations import now_ms
from cotal.wire.messages import Message, admit
from cotal.wire.subjects import ANY, JS, Stream

_LONG_POST_CHARS = 8_000  # the costliest pattern takes some 20 ms on that, and cannot be interrupted


class Tail:
    """Reads one channel straight from its stream, from a moment on. Only the mesh's own manager may."""

    def __init__(self, link: Link, channel: str, since: int) -> None:
        self._link = link
        self.subject = link.subjects.chat(ANY, channel)
        self._since = since
        self._after: int | None = None

    async def news(self) -> AsyncIterator[tuple[int, Message]]:
        """Yields the posts not yet given, each with the time at which the broker stored it."""
        if self._after is None:
            moment = datetime.fromtimestamp(self._since / 1000, UTC)
            request = msgspec.json.encode({"start_time": moment, "next_by_subj": self.subject})
            reply = await streams.retry(lambda: self._link.request(f"{JS}.DIRECT.GET.{Stream.CHAT}", request))
            if (first := streams.found(reply)) is None:
                return
            self._after = first.seq - 1
        async for page in streams.pages(self._link, Stream.CHAT, self.subject, self._after):
            for record in page:
                self._after = record.seq
                if record.ms > self._since and (message := admit(record.subject, record.data)):
                    yield record.ms, message


class ChannelWait:
    """Reads the channel from the moment that the wait opened, so what was posted during an outage counts."""

    def __init__(
        self, run: ActiveRun, agents: RunAgents, entry: JournalEntry, event: requests.MessageEvent | requests.IdleEvent
    ) -> None:
        check_may_use(run, event.channel)
        self._run = run
        self._event = event
        self._deadline = entry.deadline_at
        self._tail = Tail(run.client.link, event.channel, entry.started_at)
        self._quiet = rules.milliseconds(event.duration) if isinstance(event, requests.IdleEvent) else None
        self._last_post = entry.started_at
        self._sender = agents.get(event.sender) if isinstance(event, requests.MessageEvent) and event.sender else None

    async def wait(self) -> StepOutcome:
        async with watch_subjects(self._run.client.link, [self._tail.subject]) as news:
            while not (outcome := await self.look()):
                silent_at = None if self._quiet is None else self._last_post + self._quiet
                left = None if silent_at is None or self._too_late(silent_at) else (silent_at - now_ms()) / 1000
                await wait_for(news, left)
                news.clear()
        return outcome

    async def look(self) -> StepOutcome | None:
        """Returns the event, if it has happened by now and came before the timeout."""
        now = now_ms()
        async for at, message in self._tail.news():
            if outcome := self._silence(at):
                return outcome
            self._last_post = at
            if not self._too_late(at) and await self._matches(message):
                return StepOutcome(at, await self._value(message))
        return self._silence(now)

    def _too_late(self, at: int) -> bool:
        return self._deadline is not None and at > self._deadline

    def _silence(self, until: int) -> StepOutcome | None:
        if self._quiet is None or (at := self._last_post + self._quiet) > until or self._too_late(at):
            return None
        return StepOutcome(at, {"channel": self._event.channel, "at": at})

    async def _matches(self, message: Message) -> bool:
        event = self._event
        if not isinstance(event, requests.MessageEvent) or (
            self._sender and self._sender.launched.id != message.sender.id
        ):
            return False
        await asyncio.sleep(0)  # a page of long posts is not tested in one go
        text = "\n".join(part.text for part in message.parts if part.kind == "text" and isinstance(part.text, str))
        if event.matches and len(text) > _LONG_POST_CHARS:
            return await self._run.context.matching.call(matches, event.matches, text)
        return not event.matches or matches(event.matches, text)

    async def _value(self, message: Message) -> Any:
        value = msgspec.json.decode(msgspec.json.encode(await self._run.client.directory.attributed(message)))
        if json_problem(value):  # whoever can post must not be able to fail the run with an outlandish data part
            value["parts"] = [{"kind": "text", "text": message.text[:100_000]}]
        return value


async def agent_event(run: ActiveRun, agents: RunAgents, event: requests.RepliedEvent | requests.DownEvent) -> Any:
    agent = agents.get(event.agent)
    if isinstance(event, requests.RepliedEvent):
        await agent.until(lambda: agent.reply)
        assert agent.reply
        return {"agent": event.agent} | {key: value for key, value in agent.reply.result.items() if key != "to"}
    if not any(step.status == "ok" and asked.agent == event.agent for step, asked in run.steps(requests.MonitorStep)):
        raise Fault("L4000", "down(agent) needs an earlier monitor(agent).", "not-monitored")
    await agent.until(lambda: agent.down)
    return {"agent": event.agent, "reason": "lapsed", "at": now_ms()}
