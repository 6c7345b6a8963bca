import asyncio
import json
from unittest.mock import AsyncMock

import psutil

import cotal
from cotal.daemon.notifier import Notifier
from cotal.mesh.nursery import Nursery
from cotal.system.process_tree import running
from cotal.wire.messages import Draft
from cotal.workspace.shell import run_configured
from tests.rig.home import Home
from tests.rig.puppet import LOOP_LIMIT, impatient_space, puppet
from tests.rig.space import Space, eventually
from tests.rig.standin import configure


async def test_the_notify_command_hears_once_of_each_thing_that_needs_the_person():
    with impatient_space(stuckAfter="1h") as space:  # or the held DM could be reported as stuck
        log = space.home.write("events", "")
        space.home.write(space.home.path / ".config/cotal/config.json", json.dumps({"notify": "cat >> events"}))
        space.home.write(".cotal/config.json", json.dumps({"notify": "touch unapproved"}))
        expected = []

        async def hears(event, agent):
            expected.append((event, agent))
            await eventually(lambda: log.read_text().count("\n") >= len(expected))
            events = [json.loads(line) for line in log.read_text().splitlines()]
            assert [(one["event"], one["agent"]) for one in events] == expected
            return events[-1]["text"]

        async with puppet(space, "ann", channels=["general"]) as ann, puppet(space, "bob") as bob:
            ann.session.blocked("Bash", "Bash: git push")
            assert await hears("blocked", ann.name) == "Bash: git push"
            ann.session.turn_failed("no credit")
            assert "no credit" in await hears("failed", ann.name)
            ann.session.turn_started()
            ann.session.turn_failed("still no credit")
            await ann.call("cotal_dm", to="operator", text="$(touch injected) 'Help'")
            assert await hears("dm", ann.name) == "$(touch injected) 'Help'"
            await ann.call("cotal_send", channel="general", text="Look", mentions=["operator"])
            await hears("mention", ann.name)
            await ann.peer.send(Draft("dm", bob.name, "Thanks again", hops=LOOP_LIMIT))
            await hears("loop", bob.name)

        program = space.home.write("gate.cotal.js", 'await checkpoint("ship", "Ship it?")')
        run = json.loads(await asyncio.to_thread(space.cotal, "run", "start", program, "--json"))
        assert await hears("checkpoint", run["runId"]) == "Ship it?"
        program = space.home.write("bad.cotal.js", 'await checkpoint("soon", "Quick?", { timeout: "0s" })')
        run = json.loads(await asyncio.to_thread(space.cotal, "run", "start", program, "--json"))
        await eventually(lambda: f'"event":"run","space":"{space.name}","agent":"{run["runId"]}"' in log.read_text())
        assert not list(space.home.project.glob("[iu]n*ed"))


async def test_it_hears_of_an_agent_stuck_at_its_launch_and_of_stuck_mail(monkeypatch):
    with Home() as home:
        configure(home)
        log = home.write("events", "")
        home.write(home.path / ".config/cotal/config.json", json.dumps({"notify": "cat >> events"}))
        home.write(".cotal/config.json", '{"mail": {"stuckAfter": "1s"}}')
        with Space(home) as space:
            home.enter(monkeypatch)
            name = space.persona("asks", "prompt Trust this stand-in?")
            async with cotal.join("deaf") as deaf:
                space.cotal("send", "dm", deaf.name, "Hello?")
                assert (await asyncio.to_thread(space.run, "start", name)).returncode == 3
                await eventually(lambda: log.read_text().count("\n") >= 2)
            heard = {(one["event"], one["agent"]) for one in map(json.loads, log.read_text().splitlines())}
            assert heard == {("launch", name), ("stuck", "deaf")} and "whether to trust it" in log.read_text()


async def test_a_command_that_hangs_is_killed_with_its_children_and_named(tmp_path):
    command = "sleep 600 & echo $! > child; echo stuck; wait"
    assert await run_configured(command, tmp_path, 2, stdin=bytes(1 << 20)) == "was killed after 2 seconds (stuck)"
    child = int((tmp_path / "child").read_text())
    await eventually(lambda: not psutil.pid_exists(child) or not running(psutil.Process(child)))
    assert "could not be started" in await run_configured("true", tmp_path / "gone", 2)


async def test_a_temporary_folder_that_cannot_be_written_does_not_end_the_notifier(monkeypatch, caplog):
    with Home() as home:
        home.enter(monkeypatch)
        home.write(home.path / ".config/cotal/config.json", json.dumps({"notify": "cat >> events"}))
        client = AsyncMock(**{"directory.by_id.return_value": None, "link.login.space": "demo"})
        notifier = Notifier(client, home.project)
        monkeypatch.setattr("tempfile.tempdir", str(home.root / "deleted"))
        async with Nursery() as nursery:
            nursery.start(notifier.deliver())
            for _ in range(2):
                notifier._add("dm", "ann", "Help")
            await eventually(lambda: caplog.text.count("The notify command was not run.") == 2)
