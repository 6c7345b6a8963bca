"""A mesh that a team has worked in: agents, personas, runs, tasks, worktrees, spending and a history of mail."""

import asyncio
import contextlib
import itertools
import random
from datetime import date, timedelta
from typing import NamedTuple

import msgspec

from bench.seed import encoded, indexed, pour, texts, without_fsync, zipf
from bench.talking import talking
from cotal.features.receipts.contract import Mark, Marks
from cotal.features.tasks import contract as tasks
from cotal.features.usage.ledger import AgentDay, UsageTotals
from cotal.mesh.client import connect
from cotal.mesh.link import Link
from cotal.wire import runs
from cotal.wire.channels import transcript_channel
from cotal.wire.messages import Sender
from cotal.wire.subjects import Stream
from tests.features.landing.project import Project
from tests.rig.crowd import TEAMS
from tests.rig.space import Space
from tests.rig.standin import standin_space

CHANNELS = ["general", *(f"topic.{number}" for number in range(40)), *(f"team-{number}" for number in range(TEAMS))]
_PLAN = 10  # tasks
_STEPS = 'for (const i of range(5)) { await sleep("1ms") }\nlog("done")\n'
WAITING = 'await checkpoint("go", "Go on?", { timeout: "1d" })'


class Size(NamedTuple):
    agents: int
    messages: int
    personas: int
    runs: int
    tasks: int
    trees: int  # of agents that have stopped
    files: int  # in the project
    days: int  # on which each agent has spent something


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


async def _add_tasks(space: Space, count: int) -> None:
    """Fills the board with plans in which each task comes after the one before. All but a tenth are then closed."""
    lines, added = texts(4), []
    async with connect(space.login()) as client:
        for _ in range(count // _PLAN):
            steps = (tasks.NewTask(text=next(lines), after=(str(place),) if place else ()) for place in range(_PLAN))
            added += (await client.call(tasks.ADD_TASKS, tasks.Plan(tasks=tuple(steps)))).tasks
        for task in added[: count * 9 // 10]:
            await client.call(tasks.CHANGE_TASK, tasks.TaskChange(verb="done", id=task.id, text=next(lines)))


def _spending(link: Link, team: list[Sender], size: Size):
    """Gives each agent three tasks a day."""
    chance, spent = random.Random(5), UsageTotals(tokens=250_000, cost_usd=1.25)
    for ago, agent in itertools.product(reversed(range(size.days)), team):
        day = (date.today() - timedelta(ago)).isoformat()
        shares = {f"T{chance.randint(1, size.tasks)}": spent for _ in range(3)}
        record = AgentDay(version=1, agent=agent.id, name=agent.name, day=day, tasks=shares)
        yield link.subjects.all(Stream.STATE).replace(">", f"usage.{agent.id}.{day}"), msgspec.json.encode(record)


def _repository(space: Space, size: Size) -> Project:
    project = Project(space)
    add_files(project, size.files)
    for number in range(size.trees):
        project.tree("earlier", {f"earlier/{number}.txt": "x\n"})
    return project


def add_files(project: Project, count: int) -> None:
    project.write(project.root, {f"lib/{number % 500}/{number}.txt": f"{number}\n" for number in range(count)})
    project.git("add", "lib")
    project.git("commit", "-m", "Many files")


def change(project: Project, name: str) -> None:
    """Commits the same amount of new work in an agent's tree, whatever the size of the project."""
    lines = texts(6)
    files = {f"{name}/{number}.txt": "\n".join(itertools.islice(lines, 50)) for number in range(10)}
    project.commit(project.git.tree(name), files)


@contextlib.asynccontextmanager
async def populated_mesh(size: Size):
    """Yields a project on a mesh whose agents, w0 (who talks most), w1 and so on, are present and have unread posts."""
    with standin_space() as space:
        lines = texts(0)
        for _ in range(size.personas):
            text = "\n".join(itertools.islice(lines, 20))
            space.persona("persona", text, role="builder", description="Builds things", subscribe=["general"])
        project = _repository(space, size)
        project.configure(land={"check": "true"})
        async with talking(space, size.agents, 0):
            await _start_runs(space, size.runs)
            await _add_tasks(space, size.tasks)
            async with connect(space.login()) as client:
                team = [(await client.directory.addressee(f"w{number}")).sender for number in range(size.agents)]
            async with without_fsync(space) as link:
                await pour(link, _posts(link, team, size.messages * 8 // 10))
                await pour(link, _transcripts(link, team, size.messages // 10))
                await _pour_read_dms(link, team, size.messages // 10)
                await pour(link, _spending(link, team, size))
            await indexed(space)
            try:
                yield project
            except Exception as error:  # the logs are about to be deleted with the home
                for log in ("broker.log", "daemon.log"):
                    error.add_note(
                        "\n".join([f"{log} of {size}:", *(space.state / log).read_text().splitlines()[-15:]])
                    )
                raise
