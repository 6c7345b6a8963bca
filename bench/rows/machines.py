"""Fan-out beside raw NATS, how soon sends resume after a failure, and whether long use leaves anything behind."""

import asyncio
import contextlib
import itertools
import json
import os
import statistics
import subprocess
import tempfile
from pathlib import Path

import nats
import psutil

import cotal
from bench.peers import BODY
from bench.row import Row, now
from cotal.agent.identity import Identity
from cotal.agent.peer import Peer
from cotal.broker.binary import find_broker
from cotal.mesh.client import connect
from cotal.mesh.nursery import Nursery
from cotal.mesh.outbox import Outbox
from cotal.wire import registry
from cotal.wire.commands import Nothing
from cotal.wire.rights import Rights
from tests.rig.broker import accounts_in_memory
from tests.rig.cluster import Cluster
from tests.rig.home import Home
from tests.rig.space import Space, eventually


@contextlib.contextmanager
def entered():
    with Home() as home, Space(home) as space, contextlib.chdir(home.project):
        os.environ["COTAL_HOME"] = str(home.path / ".cotal")
        try:
            yield space
        finally:
            del os.environ["COTAL_HOME"]


@contextlib.asynccontextmanager
async def raw_readers(count):
    """Sets up readers on a broker with no auth and the same fsync. Each has a connection, a durable and a pull."""
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        config = {
            "listen": "127.0.0.1:-1",
            "ports_file_dir": ".",
            "jetstream": {"store_dir": ".", "sync_interval": "always"},
        }
        Path("conf").write_text(json.dumps(config))
        async with contextlib.AsyncExitStack() as stack:
            broker = stack.enter_context(subprocess.Popen([find_broker(), "-c", "conf"], stderr=subprocess.DEVNULL))
            stack.callback(broker.kill)
            ports = await eventually(lambda: "".join(file.read_text() for file in Path().glob("*.ports")))

            async def client():
                return await stack.enter_async_context(await nats.connect(json.loads(ports)["nats"][0]))

            poster, heard = (await client()).jetstream(), asyncio.Queue()
            await poster.add_stream(name="CHAT", subjects=["chat"])

            async def take(message):
                heard.put_nowait(None)
                await message.ack()

            for number in range(count):
                reader = await client()
                await poster.add_consumer("CHAT", durable_name=f"r{number}")
                await reader.subscribe(f"to.r{number}", cb=take)
                await reader.publish(f"$JS.API.CONSUMER.MSG.NEXT.CHAT.r{number}", b"1000", f"to.r{number}")
                await reader.flush()
            yield lambda: poster.publish("chat", BODY.encode()), heard


@contextlib.asynccontextmanager
async def our_readers(count):
    heard = asyncio.Queue()

    async def listen(reader):
        async for _ in reader.messages():
            heard.put_nowait(None)

    async with contextlib.AsyncExitStack() as stack:
        poster = await stack.enter_async_context(cotal.join("poster"))
        joins = [cotal.join(f"reader{number}", subscribe=["all"]) for number in range(count)]
        readers = [await stack.enter_async_context(join) for join in joins]
        nursery = await stack.enter_async_context(Nursery())
        for reader in readers:
            nursery.start(listen(reader))
        yield lambda: poster.send(BODY, "all"), heard


async def fan_out(readers, rounds):
    async def sample(post, heard):
        await asyncio.sleep(2)  # past the receipts and presence that the last round set off
        start = now()
        await post()
        for _ in range(readers):
            await heard.get()
        return (now() - start) * 1000

    with entered():
        async with our_readers(readers) as ours, raw_readers(readers) as raw:
            samples = [(await sample(*ours), await sample(*raw)) for _ in range(rounds + 1)][1:]
    ours, reference = map(statistics.median, zip(*samples, strict=True))
    return Row(f"A post to {readers} readers", "ms", ours, "raw NATS", reference, at_most=1.5)


async def restart(rounds):
    """Measures from the new broker's start until a send that was waiting is stored."""
    samples = []
    with entered() as space:
        async with cotal.join("ann") as ann:
            for _ in range(rounds):
                space.kill("broker")
                coming = asyncio.create_task(asyncio.to_thread(space.up))
                await eventually(lambda old=space.pids["broker"]: (space.state / "broker.pid").read_text() != str(old))
                start = now()
                await ann.dm("operator", BODY)
                samples.append(now() - start)
                await coming
    return Row("Sends resume after a broker restart", "s", statistics.median(samples), "limit", 2, at_most=1)


async def leader_lost(rounds):
    """Measures the loss of a cluster's leader, with the three nodes on loopback."""
    samples = []
    with contextlib.ExitStack() as stack:
        nodes = [Space(stack.enter_context(Home())) for _ in range(3)]
        for node in nodes:
            stack.callback(node.run, "down")
        cluster = Cluster(nodes, [f"127.0.0.1:{24301 + number}" for number in range(3)])
        async with connect(cluster.operator) as client:
            outbox = Outbox(client, me := await client.directory.me())
            for _ in range(rounds):
                (leader := await cluster.leader("INST")).kill("broker")
                start = now()
                await outbox.dm(me, BODY)
                samples.append(now() - start)
                await asyncio.to_thread(leader.up)
    return Row("Sends resume after losing a cluster's leader", "s", statistics.median(samples), "limit", 10, at_most=1)


async def soak(messages, launches):
    """Looks for leaks: the second half of the work must add nothing to what the first half left."""
    terms = {"lasting": False, "role": "passer", "subscribe": ("all",), "rights": Rights(read=("all",))}
    names = (f"passing{number}" for number in itertools.count())
    with entered() as space:
        async with cotal.join("ann") as ann, cotal.join("bob") as bob, connect(space.login()) as operator:

            async def half():
                for _ in range(launches // 2):
                    _, login = await operator.enrol(registry.Applicant(name=next(names), **terms))
                    async with Peer(Identity.of(login)) as peer:
                        await peer.ready()
                    await operator.release(login)
                    for _ in range(messages // launches // 50):
                        await asyncio.gather(*(ann.dm("bob", BODY) for _ in range(50)))
                        for _ in range(50):
                            await bob.receive()
                await operator.call(registry.CHANNELS, Nothing(), timeout=600)
                await asyncio.sleep(min(15, messages / 10_000))  # the broker drops its caches after 10 s
                broker, daemon = (psutil.Process(space.pids[name]) for name in ("broker", "daemon"))
                return {
                    ("Broker's memory", "MB"): broker.memory_full_info().uss / 2**20,
                    ("Daemon's memory", "MB"): daemon.memory_full_info().uss / 2**20,
                    ("Two peers' memory", "MB"): psutil.Process().memory_full_info().uss / 2**20,
                    ("Descriptors", "open"): sum(p.num_fds() for p in (broker, daemon, psutil.Process())),
                    ("Accounts", "stored"): len(list(space.state.glob("store/accounts/*"))),
                    ("Accounts in the broker's memory", "stored"): await accounts_in_memory(space),
                    ("Consumers", "stored"): len(list(space.state.glob("store/jetstream/*/streams/*/obs/*"))),
                }

            middle, end = await half(), await half()
    return [
        Row(
            f"{what} after {messages:,} messages",
            unit,
            figure,
            "halfway",
            middle[what, unit],
            at_most=1 if unit == "stored" else 1.2,
            minor=what != "Broker's memory",
        )
        for (what, unit), figure in end.items()
    ]


async def measure(small):
    readers, rounds, messages, launches = (10, 1, 1_000, 10) if small else (200, 9, 500_000, 1_000)
    yield await fan_out(readers, rounds)
    yield await restart(rounds)
    yield await leader_lost(rounds // 2 + 1)
    for row in await soak(messages, launches):
        yield row
