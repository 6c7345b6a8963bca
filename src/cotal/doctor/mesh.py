"""Checks of a running mesh, ending in a real question and answer between two new peers."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator

from cotal import __version__
from cotal.agent.api import Agent
from cotal.agent.identity import Identity
from cotal.agent.peer import Peer
from cotal.doctor.findings import Finding, fail, ok, warn
from cotal.features.receipts import contract as receipts
from cotal.mesh.client import Client, connect
from cotal.wire import manager, registry
from cotal.wire.commands import Nothing
from cotal.wire.durations import now_ms
from cotal.wire.errors import CotalError
from cotal.wire.health import health
from cotal.wire.messages import new_id
from cotal.wire.names import OPERATOR, REGISTRY_ID
from cotal.workspace.meshes import Mesh

_TIMEOUT_SECONDS = 20
_LISTED = 10
_RESTART = "run `cotal down`, then `cotal up`"


async def check_mesh(mesh: Mesh) -> AsyncIterator[Finding]:
    """Checks the broker, the daemon, a round trip and the team, and stops if one of the first two fails."""
    if not mesh.running:
        yield fail("broker", f"The mesh {mesh.space} is not running: start it with `cotal up`.")
        return
    async with contextlib.AsyncExitStack() as stack:
        try:
            client = await stack.enter_async_context(connect(mesh.login("operator")))
            await client.directory.me()
        except (CotalError, OSError) as error:
            here = f" Its process is there, so {_RESTART}; see {mesh.folder / 'broker.log'}."
            yield fail("broker", f"{error}{'' if mesh.invitation else here}")
            return
        yield ok("broker", f"answers at {mesh.url} ({'open: no authentication' if mesh.open else 'with auth'})")
        yield (daemon := await _daemon(mesh, client))
        if daemon.status != "fail":
            yield await _round_trip(client)
            for finding in await _team(client):
                yield finding


async def _daemon(mesh: Mesh, client: Client) -> Finding:
    if mesh.invitation:
        try:
            await client.call(registry.CHANNELS, Nothing())
        except CotalError:
            return fail("daemon", "It does not answer: have `cotal up` run on the mesh's own machine.")
        return ok("daemon", "the registry answers, on the mesh's own machine")
    if not (pid := mesh.pid("daemon")):
        return fail("daemon", f"It is not running: start it with `cotal up`. Its log is {mesh.folder / 'daemon.log'}.")
    try:
        await client.call(registry.CHANNELS, Nothing())
        await client.call(manager.PS, Nothing(), instance=mesh.manager)
    except CotalError:
        return fail("daemon", f"Process {pid} does not answer: {_RESTART}. Its log is {mesh.folder / 'daemon.log'}.")
    entry = await client.directory.by_id(REGISTRY_ID)
    if entry and __version__ not in entry.tags:
        return warn("daemon", f"It is version {entry.tags[0]} and this command is {__version__}: {_RESTART}.")
    return ok("daemon", f"the registry and the manager answer (pid {pid})")


@contextlib.asynccontextmanager
async def _probe(client: Client) -> AsyncIterator[Agent]:
    _, login = await client.enrol(registry.Applicant(name=f"doctor-{new_id()[:6]}", lasting=False))
    try:
        async with Peer(Identity.of(login), visible=False) as peer:
            await peer.ready()
            yield Agent(peer)
    finally:
        await client.release(login)


async def _answer(probe: Agent) -> None:
    question = await probe.receive()
    await question.reply(question.text)


async def _round_trip(client: Client) -> Finding:
    try:
        async with _probe(client) as asker, _probe(client) as answerer, asyncio.timeout(2 * _TIMEOUT_SECONDS):
            asker.peer.nursery.start(_answer(answerer))
            started = time.perf_counter()
            answer = await asker.ask(answerer.id, "This is `cotal doctor` at work.", timeout=_TIMEOUT_SECONDS)
            took = (time.perf_counter() - started) * 1000
            query = receipts.ReceiptQuery(id=answer.reply_to)
            state = (await asker.peer.call(receipts.RECEIPTS, query)).receipts[0].state
    except (CotalError, TimeoutError) as error:
        return fail("round trip", f"{error} Two new peers could not exchange a DM: {_RESTART}.".strip())
    if state != "answered":
        return fail("round trip", f"A DM was answered, and its receipt says {state}: {_RESTART}.")
    return ok("round trip", f"two new peers enrolled, asked and answered in {took:.0f} ms, and the receipt agrees")


async def _team(client: Client) -> list[Finding]:
    present = [(row.entry.name, health(row)) for row in await client.roster() if row.status != "offline"]
    agents = [
        warn("agents", f"{name}: {state.cause}. See `cotal doctor {name}`.") for name, state in present if state.cause
    ]
    mail = [
        warn(
            "mail",
            f"From {stuck.sender}, {receipts.stuck_line(stuck, now_ms())}. "
            + ("Read it with `cotal inbox`." if stuck.to == OPERATOR else "See `cotal receipts --stuck`."),
        )
        for stuck in (await client.call(receipts.STUCK, receipts.StuckQuery())).stuck
    ]
    return [
        *(
            agents[:_LISTED]
            or [ok("agents", f"{len(present):,} present, and none is blocked, stalled, failed or held")]
        ),
        *(mail[:_LISTED] or [ok("mail", "none is stuck")]),
    ]
