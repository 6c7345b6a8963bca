"""A mesh that a team has worked in: agents, personas, runs, and a history of posts, DMs and transcripts."""

import asyncio
import contextlib
import itertools
import random
from typing import NamedTuple

import msgspec

from bench.seed import encoded, indexed, pour, texts, without_fsync, zipf
from bench.talking import talking
from cotal.features.receipts.contract import Mark, Marks
from cotal.mesh.client import connect
from cotal.mesh.link import Link
from cotal.wire import runs
from cotal.wire.channels import transcript_channel
from cotal.wire.messages import Sender
from cotal.wire.subjects import Stream
from tests.rig.crowd import TEAMS
from tests.rig.space import Space
from tests.rig.standin import standin_space

CHANNELS = ["general", *(f"topic.{number}" for number in range(40)), *(f"team-{number}" for number in range(TEAMS))]
_STEPS = 'for (const i of range(5)) { await sleep("1ms") }\nlog("done")\n'
WAITING = 'await checkpoint("go", "Go on?", { timeout: "1d" })'


class Size(NamedTuple):
    agents: int
    messages: int
    personas: int
    runs: int


def _posts(link: Link, team: list[Sender], count: int):
    chance = random.Random(1)
    for sender, channel, text in zip(zipf(chance, team, count), zipf(chance, CHANNELS, count), texts(1), strict=False):
        yield link.subjects.chat(sender.id, channel), encoded(sender, text, channel=channel)


def _transcripts(link: Link, team: list[Sender], count: int):
    for sender, text in zip(zipf(random.Random(2), team, count), texts(2), strict=False):
        channel = transcript_channel(sender.name)
        yield link.subjects.transcript(sender.id, channel), encoded(sender, text, channel=channel)


async def _pour_read_dms(link: Link, team: list[Sender], count: int) -> None:
    """Stores DMs as they stand once read: in the archive, with their readers' marks."""
    chance, subjects = random.Random(3), link.subjects
    dms = list(zip(map(str, range(count)), zipf(chance, team, count), zipf(chance, team[::-1], count), strict=True))

    def archived(id, sender, reader, text):
        subject = subjects.feed(Stream.DM).replace(">", f"{reader.id}.{sender.id}")
        return subject, encoded(sender, text, id=id, to=reader.id)

    def shown(id, sender, reader):
        marks = Marks(marks=(Mark(id=id, sender=sender.id, state="shown"),))
        return subjects.receipt(reader.id), msgspec.json.encode(marks)

    await pour(link, (archived(*dm, text) for dm, text in zip(dms, texts(3), strict=False)))
    await pour(link, itertools.starmap(shown, dms))


async def _start_runs(space: Space, count: int) -> None:
    """Starts workflow runs. One in ten stays at a checkpoint, and the rest finish."""
    numbers = iter(range(count))
    async with connect(space.login()) as client:

        async def start_some():
            for number in numbers:
                await client.call(runs.START, runs.StartRun(source=_STEPS + (WAITING if number % 10 == 0 else "")))

        await asyncio.gather(*(start_some() for _ in range(4)))


@contextlib.asynccontextmanager
async def populated_mesh(size: Size):
    """Yields a mesh whose agents, w0 (who talks most), w1 and so on, are present and have unread posts."""
    with standin_space() as space:
        lines = texts(0)
        for _ in range(size.personas):
            text = "\n".join(itertools.islice(lines, 20))
            space.persona("persona", text, role="builder", description="Builds things", subscribe=["general"])
        space.cotal("trust", "--yes")
        async with talking(space, size.agents, 0):
            await _start_runs(space, size.runs)
            async with connect(space.login()) as client:
                team = [(await client.directory.addressee(f"w{number}")).sender for number in range(size.agents)]
            async with without_fsync(space) as link:
                await pour(link, _posts(link, team, size.messages * 8 // 10))
                await pour(link, _transcripts(link, team, size.messages // 10))
                await _pour_read_dms(link, team, size.messages // 10)
            await indexed(space)
            try:
                yield space
            except Exception as error:  # the logs are about to be deleted with the home
                for log in ("broker.log", "daemon.log"):
                    error.add_note(
                        "\n".join([f"{log} of {size}:", *(space.state / log).read_text().splitlines()[-15:]])
                    )
                raise
