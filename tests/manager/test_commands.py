"""`cotal start`, `ps`, `attach` and `stop`, as an operator uses them."""

import json
import os
import signal
from pathlib import Path

import psutil
import pytest

import cotal
from cotal.mesh.client import connect
from cotal.wire import manager
from cotal.wire.errors import CotalError
from tests.manager.screens import is_live
from tests.rig.space import eventually
from tests.rig.standin import ask


def row(team, name, *flags):
    return next((agent for agent in team.json("ps", *flags) if agent["name"] == name), None)


async def test_started_means_joined_and_stop_leaves_nothing(team):
    name = team.persona("builder", role="builder", model="small")
    assert f"✓ Started {name}" in team.cotal("start", "--name", name, "--model", "large", "--prompt", "Begin.")
    assert {"name": name, "status": "idle"}.items() <= next(r for r in team.json("roster") if r["name"] == name).items()
    launch, child = json.loads(await ask(name, "launch")), int(await ask(name, "child"))
    assert (launch["spec"]["prompt"], launch["cwd"]) == ("Begin.", str(team.home.project))
    listed = row(team, name)
    assert (listed["pid"], listed["model"], listed["state"]) == (launch["pid"], "large", "running")
    assert team.cotal("ps").splitlines()[1].split()[:5] == [name, "builder", "standin", "large", "pty"]
    assert f"Started {name}_2" in team.cotal("start", name)
    assert "is taken" in team.refused("start", name, "--name", name)

    login = team.login(launch["env"]["COTAL_CREDS"])
    assert team.cotal("stop", name) == f"Stopped {name}.\n"
    assert not (is_live(launch["pid"]) or is_live(child) or Path(launch["spec"]["folder"]).exists())
    assert row(team, name, "--all") is None
    with pytest.raises(CotalError, match="refused this credential"):
        async with connect(login):
            pass

    async with cotal.join(team.unique("sender")) as me:
        await me.dm(name, "while you were out")
        team.cotal("start", name)
        assert (await me.receive()).text == f"{name} heard: while you were out"


async def test_the_credential_is_revoked_before_a_stubborn_agent_is_killed(team):
    name = team.persona("mule", "stubborn")
    team.cotal("start", name)
    launch = json.loads(await ask(name, "launch"))
    login = team.login(launch["env"]["COTAL_CREDS"])
    stopping = team.home.terminal("cotal", "stop", name)
    async with connect(team.login()) as client:

        async def asked_to_exit():
            return "not leaving" in (await client.call(manager.SCREEN, manager.Target(name=name))).text

        await eventually(asked_to_exit)
    with pytest.raises(CotalError, match="refused this credential"):
        async with connect(login):
            pass
    assert await stopping.exited() == 0
    assert not is_live(launch["pid"])


async def test_an_exit_on_launch_shows_its_last_output_and_leaves_nothing(team):
    name = team.persona("quitter", "print No conversation found\nexit 7")
    done = team.run("start", name)
    assert done.returncode == 1
    assert done.stderr == f"cotal: {name} exited on launch with status 7. Its last output:\nNo conversation found\n"
    assert row(team, name, "--all") is None
    async with connect(team.login()) as client:
        entry = await client.directory.by_name(name)
    assert (entry.key, entry.held_by) == (None, None)


async def test_a_wait_is_counted_at_a_terminal_and_leaves_no_trace(team):
    name = team.persona("slow", "prompt Ready?")
    terminal = team.home.terminal("cotal", "start", name, "--wait", "4")
    await terminal.shows(f"Starting {name}… ")
    assert await terminal.exited() == 3
    assert (await terminal.shows("or give up with")).startswith("✗ Launch status uncertain")


def test_an_observer_is_told_why_it_cannot_see_a_screen(team):
    team.cotal("start", name := team.persona("watched"))
    creds = team.mint(team.unique("watcher"), "--profile", "observer")
    for command in (("attach", name, "--print"), ("stop", name)):
        assert "an observer only reads channels and presence" in team.refused(*command, "--creds", creds)


async def test_a_crash_after_joining_is_cleaned_up_and_reported(team):
    name = team.persona("crasher", "print out of memory")
    team.cotal("start", name)
    child = int(await ask(name, "child"))
    os.kill(row(team, name)["pid"], signal.SIGKILL)
    report = await eventually(lambda: name in (mail := team.cotal("inbox")) and mail)  # other tests leave mail too
    assert f"{name} exited on signal 9. `cotal resume {name}`" in report and "out of memory" in report
    assert not is_live(child)
    assert (row(team, name), row(team, name, "--all")["state"]) == (None, "stopped")
    assert "Not shown: 1 stopped agent" in team.run("ps").stderr
    assert f"`cotal resume {name}`" in team.run("doctor", name).stdout
    assert f"go on with `cotal resume {name}`, or add --fresh" in team.refused("start", name)
    assert f"Started {name} " in team.cotal("start", name, "--fresh")
    assert [agent["state"] for agent in team.json("ps", "--all")] == ["running"]


async def test_a_launch_stuck_on_a_prompt_shows_the_screen_and_a_retry_starts_no_copy(team):
    name = team.persona("gated", "print ✓ joined the mesh\nprompt Accept the new terms?")
    first = team.run("start", name, "--wait", "1")
    assert first.returncode == 3 and "Launch status uncertain" in first.stderr
    await eventually(lambda: "Accept the new terms?" in team.cotal("attach", name, "--print"))
    again = team.run("start", name, "--wait", "1")
    assert again.returncode == 3
    assert "blocked on a prompt. No second copy" in again.stderr and "| Accept the new terms?" in again.stderr
    assert [agent["state"] for agent in team.json("ps")] == ["starting"]

    terminal = team.home.terminal("cotal", "attach", name)
    await terminal.shows("Accept the new terms?")
    terminal.type("\r")
    await eventually(lambda: row(team, name)["state"] == "running")
    team.cotal("stop", name)
    assert await terminal.exited() == 0


def test_a_dialog_that_the_host_is_known_to_ask_is_named_without_waiting_out_the_window(team):
    done = team.run("start", team.persona("asked", "prompt Trust this stand-in?"), "--wait", "120")
    assert "It is blocked: The stand-in is asking whether to trust it." in done.stderr


async def test_finished_looking_text_on_the_screen_changes_no_state(team):
    name = team.persona("talker")
    team.cotal("start", name)
    await ask(name, "work")
    await ask(name, "print ✓ Done. Process exited with status 0. Idle >")
    await eventually(lambda: "Done." in team.cotal("attach", name, "--print"))
    assert (row(team, name)["state"], row(team, name)["status"]) == ("running", "working")


async def test_attach_repaints_resizes_and_detaches(team):
    name = team.persona("watched", "print said earlier\nkeys")
    team.cotal("start", name)
    terminal = team.home.terminal("cotal", "attach", "--name", name)
    await terminal.shows("said earlier")
    terminal.type("hello\r")
    await terminal.shows("typed hello at 160x50")
    terminal.type("\x1d")
    await terminal.shows(f"Detached from {name}")
    assert await terminal.exited() == 0
    assert row(team, name)["state"] == "running"
    assert "needs a terminal" in team.refused("attach", name)


async def test_a_terminal_that_rejects_input_fails_visibly_and_costs_no_mail(team):
    name = team.persona("deaf", "deaf")
    team.cotal("start", name)
    host = psutil.Process(row(team, name)["pid"])
    host.suspend()
    async with cotal.join(team.unique("sender")) as me, connect(team.login()) as client:
        await me.dm(name, "kept")
        with pytest.raises(CotalError, match=r"not reading its terminal, so \d+ bytes of input were not delivered"):
            await client.call(manager.INPUT, manager.TypeKeys(name=name, data=b"x" * 500_000))
        host.resume()
        assert (await me.receive()).text == f"{name} heard: kept"


async def test_bad_input_is_refused_before_anything_is_minted(team):
    name = team.persona("fine")
    team.home.write(".cotal/agents/torn.md", "---\nname: torn\nrole: [\n---\n")
    async with connect(team.login()) as client:
        before = await client.directory.entries(retired=True)
        for arguments, cause in [
            (["--name", "nobody"], "no persona 'nobody'"),
            (["--name", "../x"], "not a valid name"),
            ([name, "--name", "../x"], "not a valid name"),
            (["torn"], "torn.md:"),
            ([name, "--cwd", "/no/such/folder"], "no folder '/no/such/folder' on "),
            ([name, "--agent", "clod"], "no host 'clod'"),
            ([name, "--agent", "claude", "--resume", "not-an-id"], "Claude Code"),
            ([name, "--runtime", "screen"], "no runtime 'screen'"),
            ([name, "--on", "elsewhere"], "no manager 'elsewhere'"),
            ([name, "--role", "manager"], "without the spawn capability"),
        ]:
            assert cause in team.refused("start", *arguments)
        config = team.home.write(".cotal/config.json", '{"spawn": ')
        refusal = team.refused("start", name)
        config.unlink()
        assert "config.json" in refusal
        assert await client.directory.entries(retired=True) == before
    assert "No managed agent is named 'nobody'" in team.refused("stop", "nobody")
