"""Teams in windows: `cotal go` inside a multiplexer, and `--runtime`."""

import json
import signal
import sys

import psutil
import pytest

from tests.manager.screens import until
from tests.rig.space import eventually
from tests.rig.standin import ask, use_tool

pytestmark = pytest.mark.slow

# Not cmux: a fake that records its calls, and runs each new tab's line in a shell without a terminal.
FAKE_CMUX = f"""#!{sys.executable}
import json, os, subprocess, sys
print(json.dumps(sys.argv[1:]), file=open(os.environ["CALLS"], "a"), flush=True)
if sys.argv[1] == "new-workspace":
    subprocess.Popen(sys.argv[3], shell=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
print("OK surface:7 workspace:4" if sys.argv[1] == "new-split" else "OK workspace:4")
"""


async def test_go_inside_tmux_drives_from_here_and_opens_a_window_for_each_teammate(team, tmux):
    inside = {name: value for name, value in tmux.session("mine").items() if name in ("TMUX", "TMUX_PANE")}
    lead, worker = team.persona("lead", "keys", capabilities=["spawn"]), team.persona("worker")
    terminal = team.home.terminal("cotal", "go", lead, **inside)
    await terminal.shows(f"{lead} has joined")
    await until(lambda: "Needs you" in tmux("capture-pane", "-p", "-t", "mine:.1"))
    terminal.type("\x1d")
    assert await terminal.exited() == 0
    assert len(tmux("list-panes").splitlines()) == 1
    again = team.home.terminal("cotal", "go", lead, **inside)
    await again.shows(f"{lead} has joined")
    assert len(team.json("ps")) == 1

    assert "Started" in await use_tool(lead, "cotal_spawn", name=worker)
    assert tmux("list-windows", "-F", "#W").split()[1:] == [worker]
    await until(lambda: f"{worker} has joined" in tmux("capture-pane", "-p", "-t", f"mine:{worker}"))
    viewer = psutil.Process(int(tmux("display-message", "-p", "-t", f"mine:{worker}", "#{pane_pid}")))
    assert not any(name.startswith("COTAL_") for name in viewer.environ())
    team.cotal("stop", worker)
    await until(lambda: worker not in tmux("list-windows", "-F", "#W"))


def test_a_window_that_cannot_open_undoes_the_launch(team):
    refusal = team.refused(
        "spawn", team.persona("lost"), "--detach", "--runtime", "tmux", TMUX=f"{team.home.root}/gone,1,0"
    )
    assert "Could not use tmux" in refusal
    assert team.json("ps", "--all") == []


async def test_go_inside_a_fake_cmux_gives_the_manager_and_each_agent_a_tab(own_team):
    team = own_team
    team.home.write(team.home.root / "bin/cmux", FAKE_CMUX).chmod(0o755)
    calls = team.home.root / "calls"
    inside = {"CMUX_WORKSPACE_ID": "here", "CALLS": str(calls)}
    worker = team.persona("worker")
    assert "Started default " in team.cotal("go", **inside)
    assert "Already started default " in team.cotal("go", **inside)
    assert "Started" in await use_tool("default", "cotal_spawn", name=worker)

    def made(command):
        return [call[-1] for call in map(json.loads, calls.read_text().splitlines()) if call[0] == command]

    assert made("rename-workspace") == ["manager-cmux", "default", worker]
    assert {agent["runtime"] for agent in team.json("ps")} == {"cmux"}
    terminal = team.home.terminal("cotal", "go", **inside)
    await terminal.shows("default has joined")
    terminal.type("\x1d")
    assert await terminal.exited() == 0
    assert " console --space " in made("send")[0] and made("close-surface") == ["surface:7"]
    team.cotal("down")
    await eventually(lambda: len(made("close-workspace")) == 3)


async def test_beside_a_fake_cmux_supervisor_every_teammate_of_a_foreground_agent_gets_a_tab(own_team):
    team = own_team
    team.home.write(team.home.root / "bin/cmux", FAKE_CMUX).chmod(0o755)
    inside = {"CMUX_WORKSPACE_ID": "here", "CALLS": str(team.home.root / "calls")}
    supervisor = team.home.terminal("cotal", "supervise", "--runtime", "cmux", **inside)
    await supervisor.shows("The manager manager-cmux")
    await team.home.terminal("cotal", "spawn", "default", **inside).shows("default has joined")
    worker = team.persona("worker")
    for _ in range(5):
        assert "Started" in await use_tool("default", "cotal_spawn", name=worker)
    team.cotal("start", worker)
    assert [agent["runtime"] for agent in team.json("ps")] == ["cmux"] * 6

    supervisor.process.send_signal(signal.SIGINT)
    await supervisor.exited()
    assert "Started" in await use_tool("default", "cotal_spawn", name=team.persona("late"))
    assert [agent["runtime"] for agent in team.json("ps")] == ["pty"]
    team.home.close_terminals()


async def test_go_inside_tmux_reopens_its_conversation_after_down(own_team, tmux):
    team = own_team
    inside = {name: value for name, value in tmux.session("mine").items() if name in ("TMUX", "TMUX_PANE")}
    team.cotal("go", **inside)
    first = json.loads(await ask("default", "launch"))
    team.cotal("down")
    assert "Started default " in team.cotal("go", **inside)
    assert json.loads(await ask("default", "launch"))["spec"]["resume"]["session"] == f"session-{first['pid']}"
    assert "Already started default " in team.cotal("go", **inside)


async def test_presence_does_not_say_where_a_foreground_agent_works(own_team):
    await own_team.home.terminal("cotal", "spawn", own_team.persona("ann")).shows("has joined")
    observer = own_team.mint("watcher", "--profile", "observer")
    roster = own_team.cotal("roster", "--json", "--creds", observer)
    assert '"host":"standin"' in roster and str(own_team.home.project) not in roster
