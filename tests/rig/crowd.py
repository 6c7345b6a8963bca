"""Many agents in one process, each with its own credential and link, that only speak and report their status."""

import asyncio
import contextlib
import itertools
import time

from cotal.agent.presence import PresencePublisher
from cotal.mesh.client import connect
from cotal.mesh.nursery import Nursery
from cotal.mesh.outbox import Outbox
from cotal.wire.durations import now_ms
from cotal.wire.presence import Card, Presence
from cotal.wire.registry import Applicant
from cotal.wire.rights import Rights

TEAMS = 12
_HOSTS = (("claude", "opus"), ("codex", "gpt-5"), ("opencode", "sonnet"))
_ROLES = ("builder", "reviewer", "tester", None, None)


class Extra:
    def __init__(self, client, entry, meta):
        self.entry, self.outbox = entry, Outbox(client, entry)
        self.status, self.activity, self.since = "idle", None, now_ms()
        card = Card(entry.id, entry.name, "agent", meta=meta)
        self.publisher = PresencePublisher(
            lambda: Presence(
                card=card, ts=now_ms(), status=self.status, activity=self.activity, status_since=self.since
            )
        )

    def report(self, status, activity=None):
        self.status, self.activity, self.since = status, activity, now_ms()
        self.publisher.publish_soon()


@contextlib.asynccontextmanager
async def crowd(login, size):
    async with connect(login) as operator, contextlib.AsyncExitStack() as links, Nursery() as nursery:
        extras = []
        for number in range(size):
            channels, (host, model) = (f"team-{number % TEAMS}",), _HOSTS[number % len(_HOSTS)]
            rights, role = Rights(read=channels, post=channels), _ROLES[number % len(_ROLES)]
            entry, own = await operator.enrol(
                Applicant(name=f"w{number}", role=role, rights=rights, subscribe=channels)
            )
            client = await links.enter_async_context(connect(own))
            extras.append(extra := Extra(client, entry, {"host": host, "model": model}))
            extra.report("idle")
            nursery.start(extra.publisher.run(client.link))
        yield extras


async def chatter(extras, per_second):
    """Talks until cancelled. One message in five is a DM, and one in ten comes with a change of status."""
    began = time.monotonic()
    async with Nursery() as nursery:
        for count in itertools.count():
            await asyncio.sleep(began + count / per_second - time.monotonic())
            speaker = extras[count * 7 % len(extras)]
            text = f"Step {count} is done: `tests/test_{count % 97}.py` passes, and **{count % 13} files** changed."
            if count % 5:
                nursery.start(speaker.outbox.post(speaker.entry.channels[0], text))
            else:
                nursery.start(speaker.outbox.dm(extras[(count * 7 + TEAMS) % len(extras)].entry, text, wake=False))
            if count % 10 == 1:
                busy = speaker.status == "idle"
                speaker.report("working" if busy else "idle", f"Edit: src/part_{count}.py" if busy else None)
