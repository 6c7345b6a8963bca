"""A crowded space beside an empty one: a million posts, a deep backlog, and a thousand agents."""

import asyncio
import contextlib
import resource
import time
from collections.abc import Iterator

import psutil

import cotal
from bench.peers import BODY
from bench.row import Row, now, side_by_side, timed
from bench.seed import at_home, encoded, indexed, pour, texts, without_fsync
from bench.stdio import Mcp, connector
from cotal.mesh.client import connect
from cotal.mesh.nursery import in_batches
from cotal.mesh.outbox import Outbox
from cotal.wire.messages import Sender
from cotal.wire.names import OPERATOR_ID
from tests.rig.home import Home
from tests.rig.space import COTAL, Space

CHANNELS = 50
QUERIES = {
    "a word in most of them": "w1",
    "three common words": "w1 w2 w3",
    "a common phrase": '"w1 w2"',
    "a rare word": "w19000",
    "a prefix of 100 words": "w150*",
}


async def fill(space: Space, channel: str, count: int) -> None:
    """Posts as the operator, and returns once the registry has indexed it all."""
    async with connect(space.login()) as client:
        outbox = Outbox(client, await client.directory.me())
        for done in range(0, count, 200):
            await asyncio.gather(*(outbox.post(channel, BODY) for _ in range(min(200, count - done))))
    await indexed(space)


async def spread(space: Space, count: int) -> None:
    """Makes `count` posts on many channels, with twenty on #small spread through them."""
    sender = Sender(OPERATOR_ID)
    channels = (f"room{number % CHANNELS}" if number % (count // 20) else "small" for number in range(count))
    async with without_fsync(space) as link:
        posts = zip(channels, texts(1), strict=False)
        await pour(link, ((link.subjects.chat(sender.id, to), encoded(sender, text, channel=to)) for to, text in posts))
    await indexed(space)


def search_rows(space: Space, count: int, rounds: int) -> Iterator[Row]:
    """Times each query for a reader of every channel and for a reader of two. The slower counts."""
    narrow = space.persona("narrow", allowSubscribe=["room1", "room2"], subscribe=[])
    with connector(space.home, "wide") as everything, connector(space.home, narrow) as two_channels:

        def search_ms(reader, query):
            return lambda: timed(lambda: reader.call("cotal_search", query=query))

        for reader in (everything, two_channels):
            assert "w1" in reader.call("cotal_search", query="w1")
        times = {
            what: max(side_by_side(rounds, search_ms(everything, query), search_ms(two_channels, query)))
            for what, query in QUERIES.items()
        }
    for what, took in times.items():
        minor = took < max(times.values())
        yield Row(f"Search of {count:,} posts for {what}", "ms", took, "limit", 100, at_most=1, minor=minor)


@contextlib.asynccontextmanager
async def present(space: Space, count: int):
    """Runs whole agents, which come and go a batch at a time."""
    stays = [contextlib.AsyncExitStack() for _ in range(count)]
    with at_home(space), contextlib.chdir(space.home.project):
        try:
            await in_batches(
                lambda n: stays[n].enter_async_context(cotal.join(f"agent{n}", subscribe=["all"])), range(count)
            )
            yield
        finally:
            await in_batches(contextlib.AsyncExitStack.aclose, stays)


@contextlib.contextmanager
def pair(space: Space):
    """Sets up a sender, and a reader of #busy whom chatter does not wake."""
    reader = space.persona("reader", subscribe=["busy"], allowSubscribe=[">"], attention="dnd")
    env, cwd = space.home.env, space.home.project
    with (
        Mcp([COTAL, "mcp", "ann"], env, cwd) as ann,
        Mcp([COTAL, "mcp", reader], env | {"COTAL_CHANNEL": "1"}, cwd) as bob,
    ):
        bob.name = reader
        ann.call("cotal_status"), bob.call("cotal_status")
        yield ann, bob


def wake_ms(ann: Mcp, bob: Mcp, tool: str) -> float:
    arguments = {"to": bob.name} if tool == "cotal_dm" else {"channel": "busy", "mentions": [bob.name]}
    time.sleep(0.1)
    start = now()
    ann.begin(tool, text="wake up", **arguments)
    bob.read()
    took = now() - start
    assert ann.end() and "wake up" in bob.call("cotal_inbox")
    return took * 1000


def join_ms(reader: Mcp) -> float:
    took = timed(lambda: reader.call("cotal_join", channel="small"))
    reader.call("cotal_leave", channel="small")
    return took


async def measure(small):
    posts, unread, agents, rounds = (2_000, 1_000, 20, 3) if small else (1_000_000, 10_000, 1_000, 21)
    with Home() as home, Space(home) as empty, pair(empty) as quiet:
        await fill(empty, "small", 20)

        async def beside_empty(sample, crowded):
            return await asyncio.to_thread(side_by_side, rounds, lambda: sample(*crowded), lambda: sample(*quiet))

        with Home() as other, Space(other) as full:
            await spread(full, posts)
            for row in search_rows(full, posts, rounds // 2):
                yield row
            with pair(full) as crowded:
                ours, reference = await beside_empty(lambda _, bob: join_ms(bob), crowded)
                yield Row(
                    f"Joining a small channel among {posts:,} posts", "ms", ours, "empty space", reference, at_most=2
                )
                for tool, what in (("cotal_dm", "DM"), ("cotal_send", "mention")):
                    await fill(full, "busy", unread + 100 * rounds)  # each sample's read takes some
                    ours, reference = await beside_empty(lambda *peers, tool=tool: wake_ms(*peers, tool), crowded)
                    yield Row(
                        f"A {what} past {unread:,} unread posts",
                        "ms",
                        ours,
                        "empty space",
                        reference,
                        at_most=2,
                        minor=True,
                    )
                memory = crowded[1].private_mb(), quiet[1].private_mb()
                yield Row(
                    "Connector's memory with that backlog",
                    "MB",
                    memory[0],
                    "empty space",
                    memory[1],
                    at_most=1.2,
                    minor=True,
                )

        with Home() as other, Space(other) as full, pair(full) as crowded:
            resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
            async with present(full, agents):
                ours, reference = await beside_empty(lambda *peers: wake_ms(*peers, "cotal_dm"), crowded)
                yield Row(f"A DM with {agents:,} agents present", "ms", ours, "two agents", reference, at_most=2)
                broker = psutil.Process(full.pids["broker"]).memory_info().rss / 2**20
                yield Row(f"Broker's memory with {agents:,} agents", "MB", broker, "budget", 600, at_most=1)
