"""Whatever breaks, stored sends are shown in order, tasks get done and good branches land. See docs/faults.md."""

import asyncio
import contextlib
import functools
import os
import random
import signal
import subprocess
import time

import pytest
from msgspec.structs import replace

from cotal.mesh.client import connect
from cotal.wire.errors import CotalError
from cotal.wire.registry import Applicant
from cotal.wire.rights import Rights
from tests.faults.landings import Landings
from tests.faults.traffic import KINDS, Traffic
from tests.rig import claude
from tests.rig.cluster import Cluster
from tests.rig.network import machines
from tests.rig.space import TIMEOUT, eventually
from tests.rig.team import team_on

pytestmark = pytest.mark.slow

SEED = int(os.environ.get("FAULT_SEED", "1"))


def long(*values):
    return pytest.param(*values, marks=[pytest.mark.long, pytest.mark.timeout(900)], id="long")


async def broker_killed(traffic):
    traffic.mesh.kill("broker")
    traffic.mesh.up()


async def daemon_killed(traffic):
    traffic.mesh.kill("daemon")
    await traffic.flows()
    traffic.mesh.up()


async def connector_killed(traffic):
    traffic.restart_readers()


async def clock_skewed(traffic):
    traffic.restart_readers(3600)
    await traffic.flows()
    traffic.restart_readers(-3600)


async def flooded(traffic):
    flooder = traffic.start("flood")
    await traffic.stores(300, ["flood"], "flood")
    await traffic.flows()
    flooder.kill()


async def disk_full(traffic):
    filler = traffic.mesh.state / "filler"
    with contextlib.suppress(OSError), filler.open("wb", buffering=0) as file:
        for _ in range(DISK_MEGABYTES * 16):
            file.write(bytes(65536))
    assert "disk      full" in traffic.mesh.run("status").stdout
    await eventually(lambda: traffic.is_stuck("dm", 1))
    filler.unlink()
    await traffic.flows()
    await works(traffic.mesh, "search", "channel")
    traffic.mesh.pids = traffic.mesh.json("status")["pids"]


def outages(seconds):
    async def cut(machine):
        machine.unplug()
        await asyncio.sleep(seconds)
        machine.plug_in()

    async def stopped(*pids):
        for pid in pids:
            os.kill(pid, signal.SIGSTOP)
        await asyncio.sleep(seconds)
        for pid in pids:
            os.kill(pid, signal.SIGCONT)

    async def reader_cut_off(traffic):
        await cut(traffic.laptop)

    async def broker_cut_off(traffic):
        await cut(traffic.mesh)

    async def reader_suspended(traffic):
        await stopped(*(reader.pid for reader in traffic.readers))

    async def broker_suspended(traffic):
        await stopped(traffic.mesh.pids["broker"])

    return [reader_cut_off, broker_cut_off, reader_suspended, broker_suspended]


DISK_MEGABYTES = 64


@contextlib.contextmanager
def small_disk(folder):
    folder.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={DISK_MEGABYTES}m,mode=700", "tmpfs", folder], check=True)
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


async def works(machine, *command):
    """Repeats a command while the mesh recovers, and gives its output."""
    deadline = time.monotonic() + TIMEOUT
    while (done := machine.run(*command)).returncode:
        assert time.monotonic() < deadline, done.stderr
        await asyncio.sleep(1)
    return done.stdout


async def released(operator, login):
    """Says whether a release got through. The daemon may have been connected to a node that has just died."""
    with contextlib.suppress(CotalError):
        await operator.release(login)
        return True


async def endure(traffic, faults, capsys, *, landing):
    dice, landings = random.Random(SEED), Landings(traffic.mesh) if landing else None
    await traffic.flows()
    for fault in faults:
        if landings:
            await landings.begin()
        await asyncio.sleep(dice.random() / 5)
        await traffic.through(fault)
        if landings:
            await landings.finish()
    figures = "\n".join([await traffic.settle(), landings.settle() if landings else ""])
    with capsys.disabled():
        print(f"\nseed {SEED}\n{figures}")


# The long outages outlast both ends' patience, so that connections are given up and made again.
@pytest.mark.parametrize(("rounds", "seconds"), [pytest.param(1, 1, id="short"), long(2, 35)])
async def test_nothing_stored_is_lost_on_one_broker(rounds, seconds, capsys):
    faults = [broker_killed, daemon_killed, connector_killed, clock_skewed, flooded, disk_full] * rounds
    faults += outages(seconds)
    random.Random(SEED).shuffle(faults)
    with machines(3) as (server, desk, laptop), small_disk(server.home.path / ".cotal"):
        try:
            server.serve()
            await endure(Traffic(server, desk, laptop), faults, capsys, landing=rounds > 1)
        finally:
            server.run("down")


@pytest.mark.parametrize("more", [pytest.param(False, id="short"), long(True)])
async def test_a_cluster_outlives_its_leader_and_a_standby_takes_over_the_registry_and_a_run(more, capsys):
    with machines(5) as (*nodes, desk, laptop), desk.inside():
        cluster = Cluster(nodes, [node.address for node in nodes])
        nodes[0].invited(laptop, "laptop", "--same-owner")
        traffic = Traffic(nodes[0], desk, laptop)
        program = laptop.home.write("wait.cotal.js", 'await checkpoint("go", "Go on?")')
        run = laptop.json("run", "start", program)["runId"]

        def is_revoked(creds, node):
            only_there = {"COTAL_SERVERS": node.url, "COTAL_TLS_PIN": cluster.pin}
            return "revoked" in laptop.run("roster", "--creds", creds, **only_there).stderr

        async def leader_killed(traffic):
            """With the active daemon, wherever that is."""
            leader, active = await cluster.leader("INST"), await cluster.active()
            doomed = laptop.mint(f"doomed{len(traffic.faults)}")
            active.kill("daemon")
            leader.kill("broker")
            await traffic.flows()
            await works(laptop, "mint", "newcomer", "--subscribe", "news")
            laptop.cotal("revoke", doomed.stem)
            assert run in await works(laptop, "run", "ps")
            for node in {leader, active}:
                node.up()
            await eventually(lambda: is_revoked(doomed, leader))

        async def leader_cut_off(traffic):
            leader = await cluster.leader("INST")
            leader.unplug()
            await traffic.flows()
            await works(laptop, "mint", "newcomer")
            leader.plug_in()

        async def follower_killed(traffic):
            """Between an enrolment and its revocation, all within a second. It must not undo that when it returns."""
            busy = (active := await cluster.active(), await cluster.leader("DIR"))
            follower = next(node for node in nodes if node not in busy)
            async with connect(replace(cluster.operator, servers=(active.url,))) as operator:
                await asyncio.sleep(1 - time.time() % 1)
                _, brief = await operator.enrol(Applicant(name="brief", rights=Rights("manager")))
                await asyncio.sleep(0.15)  # for the follower to store it
                follower.kill("broker")
                await eventually(functools.partial(released, operator, brief))
            follower.up()
            creds = laptop.home.write("brief.creds", brief.credential.text)
            for node in (follower, *nodes):
                await eventually(functools.partial(is_revoked, creds, node))

        await endure(
            traffic,
            [leader_killed, leader_cut_off, follower_killed] * 2 if more else [follower_killed, leader_killed],
            capsys,
            landing=more,
        )
        archived = await traffic.archived()
        assert len(archived) == len(set(archived)) and set(traffic.numbers("send", "dm")) <= set(archived)
        await works(laptop, "run", "answer", run, "/checkpoint:go#0")
        await eventually(lambda: "completed" in laptop.cotal("run", "ps"))

        nodes[1].cotal("send", "dm", "operator", "kept in the backup")
        await works(nodes[1], "backup", file := desk.home.project / "cluster.zip")
        desk.cotal("restore", file, "--host", desk.address)
        assert "kept in the backup" in desk.cotal("inbox")


@pytest.mark.long
@pytest.mark.timeout(900)
@pytest.mark.hosts
async def test_a_killed_hosts_successor_is_shown_what_it_was_not(capsys):
    dice, texts = random.Random(SEED), {kind: [] for kind in KINDS}
    with team_on(claude.VARIANTS[0]) as team:
        name, script = team.persona(role="worker", subscribe=["news"])
        ways = {"dm": ("dm", name), "channel": ("msg", "news"), "role": ("ask", "worker")}
        for _ in range(4):
            member = await team.spawn(name, script).started()
            host, connector = member.connector.parent(), member.connector
            for kind in dice.sample(KINDS * 3, dice.randrange(6, 10)):
                texts[kind].append(f"{kind} number {len(texts[kind])}.")
                team.space.cotal("send", *ways[kind], texts[kind][-1])
            host.kill()
            await eventually(lambda gone=connector: not gone.is_running() or gone.status() == "zombie")
            team.space.home.close_terminals()

        def shown():
            return "".join(request.new for request in script.requests)

        member = await team.spawn(name, script).started()
        await eventually(lambda: all(text in shown() for kind in KINDS for text in texts[kind]))
        await member.rests()
    for kind, sent in texts.items():
        assert kind == "role" or sorted(sent, key=shown().index) == sent
        repeats = sum(map(shown().count, sent)) - len(sent)
        with capsys.disabled():
            print(f"\nhost_killed, {kind}: {len(sent)} stored and shown, {repeats} repeats")
