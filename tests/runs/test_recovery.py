"""A run outlives its daemon and its broker, and has one driver."""

import asyncio
import json
import signal
import time
from types import SimpleNamespace

import psutil
import pytest

from cotal.daemon.keys import signing_keys_of
from cotal.lang import limits
from cotal.mesh.client import connect
from cotal.mesh.managers import Managers
from cotal.mesh.nursery import Nursery
from cotal.runs.driver import Driver
from cotal.runs.journals import Journal
from cotal.runs.outages import Outages
from cotal.runs.records import load
from cotal.runs.run import RunContext
from cotal.runs.service import Runs, host_runs
from cotal.wire import registry, runs
from cotal.wire.commands import Nothing
from cotal.wire.errors import CotalError
from cotal.wire.keys import Credential
from cotal.wire.login import Login
from cotal.wire.names import MANAGER_ID
from cotal.workspace.meshes import find_mesh
from tests.rig.space import eventually
from tests.rig.standin import ask
from tests.runs.playing import Operator, mail

pytestmark = pytest.mark.slow


async def managers_login(operator):
    keys = signing_keys_of(find_mesh(None))
    jwt = keys.user_jwt(await operator.client.directory.by_id(MANAGER_ID))
    return Login(servers=(operator.space.url,), credential=Credential(jwt, keys.own_key(MANAGER_ID)))


async def test_what_happens_while_the_daemon_is_dead_counts(operator):
    space, name = operator.space, operator.puppet(allowPublish=["news"])
    run = await operator.start(
        f"""const a = await spawn("{name}")
        const r = await parallel({{
          turn: () => turn(a, {{ name: "work" }}),
          first: () => race({{ late: () => sleep("6s"), post: () => wait(message(channel("news"))) }}),
          nap: () => sleep("6s"),
          held: () => once(() => ask(a, {{ name: "pay", schema: {{ paid: "boolean" }} }}), {{ name: "bill" }}),
        }})
        log(r.turn.note, r.first.index, r.held)"""
    )
    async with operator.playing(name) as agent:
        await mail(agent, "turn:work")
        await agent.call("cotal_status")
        space.kill("daemon")
        await agent.call("cotal_send", channel="news", text="in time")
        posted = time.time() * 1000
        assert "told when it returns" in await agent.call("cotal_yield", status="blocked", note="meanwhile")
        await asyncio.sleep(6)
        space.up()
        await operator.answer(run, "/parallel#0/b:held/once:bill#0/b:in/ask:pay#0", "by hand")
        status = await operator.ended(run)
    steps = {step.step.rpartition("b:")[2]: step for step in status.steps}
    nap = steps["nap/sleep#0"]
    assert nap.ended_at == nap.started_at + 6_000
    assert status.log == ("meanwhile post by hand",) or posted > nap.ended_at  # an overloaded machine posts too late
    assert status.run.epoch == 2


async def test_a_run_rides_out_a_broker_restart(operator):
    space = operator.space
    run = await operator.start('await sleep("1s"); await wait(message(channel("back")))')
    await operator.reached(run, "/sleep#0")
    space.kill("broker")
    await asyncio.sleep(1)
    space.cotal("up")

    async def waiting():
        try:
            return await operator.reached(run, "/wait#0")
        except CotalError:
            return None

    await eventually(waiting)
    space.up()
    space.cotal("send", "msg", "back", "hello")
    assert (await operator.ended(run)).run.epoch == 1


async def test_runs_are_listed_as_they_stand_before_they_are_taken_back(operator, monkeypatch):
    run = await operator.start('await sleep("1ms"); await checkpoint("a", "?")')
    await operator.reached(run, "/checkpoint:a#0")
    monkeypatch.setattr(Runs, "recover", lambda _: asyncio.sleep(0))
    async with (
        connect(await managers_login(operator)) as successor,
        host_runs(successor, operator.space.home.project, lambda *_: {}) as hosted,
    ):
        listed = await hosted.commands[runs.LIST](await operator.client.directory.me(), Nothing())
    (row,) = (row for row in listed.runs if row.run_id == run)
    assert (row.state, row.steps, row.open_questions, row.epoch) == ("running", 2, 1, 1)


async def test_a_driver_that_another_has_written_past_is_fenced_out(operator):
    run = await operator.start('await checkpoint("a", "?"); await checkpoint("b", "?")')
    await operator.reached(run, "/checkpoint:a#0")
    async with connect(await managers_login(operator)) as rival:
        journal = Journal(rival.link, run)
        await load(journal)
        await journal.append("steps", b"[]")
    with pytest.raises(CotalError, match="stopped driving"):
        await operator.answer(run, "/checkpoint:a#0")
    status = await operator.ended(run, "released")
    assert [(step.step, step.status) for step in status.steps] == [("/checkpoint:a#0", "pending")]
    assert (await operator.client.call(runs.RESUME, runs.ResumeRun(run))).epoch == 2
    await operator.answer(run, "/checkpoint:a#0")
    await operator.reached(run, "/checkpoint:b#0")


async def test_an_agent_that_went_down_with_the_mesh_is_back_in_its_conclave_and_gets_its_turn(operator):
    name = operator.puppet()
    run = await operator.start(
        f"""const a = await spawn("{name}")
        log((await conclave([a], () => turn(a, {{ name: "work" }}), {{ name: "talk", channel: "room" }})).status)"""
    )
    async with operator.playing(name) as agent:
        await mail(agent, "turn:work#0")
    operator.space.cotal("down")
    operator.space.up()
    await operator.client.link.reconnect()
    async with operator.playing(name) as agent:
        await mail(agent, "turn:work#0")
        await agent.call("cotal_send", text="back in the conclave", channel="room")
        await agent.call("cotal_yield", status="done")
        assert (await operator.ended(run)).log == ("done",)
    assert not await operator.agents(name)


async def test_a_write_whose_answer_was_lost_is_stored_once(operator):
    async with connect(await managers_login(operator)) as manager:
        journal = Journal(manager.link, "lost-answer")
        await journal.append("source", b"1")
        journal.revision = 0  # as if the broker had stored it and died
        await journal.append("source", b"1")
        await journal.append("source", b"2")
        assert [data async for _, data in Journal(manager.link, "lost-answer").read()] == [b"1", b"2"]


async def test_a_turn_outlives_the_connector_that_showed_it(operator):
    name = operator.puppet()
    run = await operator.start(
        f"""const a = await spawn("{name}")
        log((await turn(a, {{ name: "first" }})).note)
        await checkpoint("between", "?")
        await turn(a, {{ name: "second" }})"""
    )
    async with operator.playing(name) as agent:
        await mail(agent, "turn:first")
        operator.space.cotal("send", "dm", name, "read meanwhile")
        await mail(agent, "read meanwhile")
    async with operator.playing(name) as agent:
        assert "read meanwhile" not in await mail(agent, "turn:first")
        await agent.call("cotal_yield", status="done", note="after all")
    async with operator.playing(name) as agent:
        assert "turn:first" not in await agent.call("cotal_inbox")
        await operator.answer(run, "/checkpoint:between#0")
        await mail(agent, "turn:second")
        await agent.call("cotal_yield", status="done")
        assert (await operator.ended(run)).log == ("after all",)


async def test_agents_come_back_as_themselves_after_a_crash_a_restart_and_a_reboot(operator):
    space, name = operator.space, operator.space.persona("fixer")
    run = await operator.start(f'await spawn("{name}", {{ supervise: {{ restarts: 1 }} }}); await checkpoint("a", "?")')
    await operator.reached(run, "/checkpoint:a#0")
    [first] = await operator.agents(name)

    async def back(other_than):
        return next((a for a in await operator.agents(name) if a.state == "running" and a.pid != other_than.pid), None)

    async def conversation():
        return json.loads(await ask(name, "launch"))["spec"]["resume"]["session"]

    psutil.Process(first.pid).kill()
    second = await eventually(lambda: back(first))
    assert await conversation() == f"session-{first.pid}"
    space.cotal("restart", name)  # which uses up none of its restarts
    third = await eventually(lambda: back(second))
    space.cotal("pause", "--all")
    space.cotal("send", "dm", name, "unread")
    space.cotal("down")
    space.up()
    await operator.client.link.reconnect()
    fourth = await eventually(lambda: back(third))
    assert (fourth.id, fourth.name, fourth.paused) == (first.id, name, True)
    space.cotal("unpause", "--all")
    assert await conversation() == f"session-{first.pid}"
    await eventually(lambda: f"{name} heard: unread" in space.cotal("inbox"))
    await operator.answer(run, "/checkpoint:a#0")
    await operator.ended(run)
    assert not await operator.agents(name)


async def test_agents_that_ended_runs_left_behind_can_be_resumed(operator):
    space, names = operator.space, [operator.space.persona("left") for _ in range(2)]
    await operator.ended(await operator.start(f'await spawn("{names[0]}", {{ onFork: "adopt" }})'))
    await operator.ended(await operator.start(f'await spawn("{names[1]}"); assert(false)'), "failed")
    space.cotal("down")
    space.up()
    resumed = space.cotal("resume", "--all")
    assert all(f"Resumed {name}, with its conversation" in resumed for name in names)
    space.cotal("stop", *names)


async def test_after_a_reboot_only_a_repeatable_command_runs_again(operator):
    space = operator.space
    once = "echo ran >> $0; test -e rebooted || sleep 600"
    source = f'log((await exec(["sh", "-c", "{once}", run().args.file], {{ repeatable: SAFE }})).status)'
    safe, unsafe = [await operator.start(source.replace("SAFE", word), file=word) for word in ("true", "false")]
    files = [space.home.project / word for word in ("true", "false")]
    await eventually(lambda: all(file.exists() and file.read_text() for file in files))
    space.cotal("down")
    assert not [p for p in psutil.process_iter(["cmdline"]) if once in (p.info["cmdline"] or ())]
    (space.home.project / "rebooted").touch()
    space.up()
    await operator.client.link.reconnect()
    assert (await operator.ended(safe)).log == ("0",)
    assert (await operator.ended(unsafe, "failed")).run.failure.code == "L4027"
    assert [file.read_text() for file in files] == ["ran\nran\n", "ran\n"]
    assert "log: 0" in space.cotal("run", "retry", unsafe, "--follow")


async def test_a_paused_run_starts_no_agent_and_no_command_even_after_a_restart(operator):
    space, name = operator.space, operator.space.persona("held")
    run = await operator.start(
        f"""await checkpoint("go", "?")
        await parallel({{ a: () => spawn("{name}"), b: () => exec(["sh", "-c", "echo ran >> {name}.log"]) }})"""
    )

    async def both_are_held():
        status = await operator.client.call(runs.STATUS, runs.Inspect(run))
        return sum("cotal unpause --all" in step.summary for step in status.steps) == 2

    assert "workflow run" in space.cotal("pause", "--all")
    await operator.answer(run, "/checkpoint:go#0")
    await eventually(both_are_held)
    space.kill("daemon")
    space.up()
    await eventually(both_are_held)
    assert not await operator.agents(name) and not (space.home.project / f"{name}.log").exists()
    await operator.ended(await operator.start('await exec(["true"])'))  # one that you start later is not paused
    space.cotal("unpause", "--all")
    await operator.ended(run)
    assert (space.home.project / f"{name}.log").read_text() == "ran\n"


async def test_an_agent_comes_back_as_itself_when_its_further_manager_is_restarted(operator):
    space, name = operator.space, operator.space.persona("fixer")

    async def supervise():
        terminal = space.home.terminal("cotal", "supervise", "--name", "second")
        await terminal.shows("The manager manager-second")
        return terminal

    async def running(other_than=None):
        agents = await Managers(operator.client).agents()
        return next((a for a in agents if a.persona == name and a.state == "running" and a.pid != other_than), None)

    try:
        terminal = await supervise()
        instance = (await operator.client.directory.by_name("manager-second")).id
        run = await operator.start(
            f"""await spawn("{name}", {{ placement: {{ endpoint: "manager", instanceId: "{instance}" }} }})
            await checkpoint("end", "?")"""
        )
        await operator.reached(run, "/checkpoint:end#0")
        first = await eventually(running)
        space.cotal("pause", name)
        space.cotal("send", "dm", name, "unread")
        terminal.process.send_signal(signal.SIGINT)
        await terminal.exited()
        await supervise()
        second = await eventually(lambda: running(first.pid))
        assert (second.id, second.name, second.manager) == (first.id, name, instance)
        space.cotal("unpause", name)
        assert json.loads(await ask(name, "launch"))["spec"]["resume"]["session"] == f"session-{first.pid}"
        await eventually(lambda: f"{name} heard: unread" in space.cotal("inbox"))
        await operator.answer(run, "/checkpoint:end#0")
        await operator.ended(run)
    finally:
        space.home.close_terminals()


async def test_a_program_that_computes_too_long_without_yielding_fails_with_the_cause(operator, monkeypatch):
    run = await operator.start('await checkpoint("a", "?"); log("went on")')
    await operator.reached(run, "/checkpoint:a#0")
    monkeypatch.setattr(limits, "SLICE_SECONDS", 0)  # no program is known that reaches the real limit
    async with (
        connect(await managers_login(operator)) as successor,
        host_runs(successor, operator.space.home.project, lambda *_: {}) as hosted,
    ):
        me = await operator.client.directory.me()

        async def failure():
            return (await hosted.commands[runs.STATUS](me, runs.Inspect(run))).run.failure

        found = await eventually(failure)
    assert (found.code, "work in smaller pieces" in found.message) == ("L4013", True)


@pytest.fixture
async def in_process(operator):
    """An operator whose runs are driven in this process, where a test can step in at any point."""
    me = await operator.client.directory.me()
    async with connect(await managers_login(operator)) as client, Nursery() as nursery:
        context = RunContext(client, operator.space.home.project, lambda *_: {}, Outages(client.link))
        commands = Runs(context, nursery, {}).commands
        direct = SimpleNamespace(call=lambda command, args: commands[command](me, args), manager=client)
        yield Operator(operator.space, direct)
        for row in (await commands[runs.LIST](me, Nothing())).runs:
            if row.state == "running":
                await commands[runs.CANCEL](me, runs.OneRun(row.run_id))


async def test_a_run_that_is_retried_while_the_ended_ones_are_deleted_keeps_its_journal(in_process, monkeypatch):
    first, second = [await in_process.start("assert(false)") for _ in range(2)]
    for run in (first, second):
        await in_process.ended(run, "failed")
    call = in_process.client.manager.call

    async def retry_meanwhile(command, args, **options):
        if command is registry.DELETE_JOURNAL and args.run == first:
            await in_process.client.call(runs.RETRY, runs.RetryRun(second, source='await checkpoint("go", "?")'))
        return await call(command, args, **options)

    monkeypatch.setattr(in_process.client.manager, "call", retry_meanwhile)
    assert (await in_process.client.call(runs.DELETE, runs.Delete())).runs == 1
    await in_process.answer(second, "/checkpoint:go#0")
    await in_process.ended(second)


async def test_a_cancel_that_comes_while_a_failure_is_announced_cancels_the_run(in_process, monkeypatch):
    announcing = asyncio.Event()

    async def announce(driver, *_):
        announcing.set()
        await driver.run.until(lambda: driver.run.head.cancelling)

    monkeypatch.setattr(Driver, "_announce", announce)
    run = await in_process.start("assert(false)")
    await announcing.wait()
    assert (await in_process.client.call(runs.CANCEL, runs.OneRun(run))).state == "cancelled"


async def test_a_retry_forgets_a_cancel_that_a_crash_cut_short(in_process, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Driver, "_announce", lambda driver, *_: driver.run.save_head(cancelling=True))
        run = await in_process.start("assert(false)")
        await in_process.ended(run, "failed")
    await in_process.client.call(runs.RETRY, runs.RetryRun(run, source="assert(true)"))
    await in_process.ended(run, "completed")
