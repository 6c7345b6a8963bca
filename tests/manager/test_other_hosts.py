"""A host that runs under a sidecar starts with nobody watching its terminal, and is several processes to stop."""

import dataclasses

import psutil
import pytest

from tests.manager.screens import processes
from tests.rig.script import say
from tests.rig.space import eventually
from tests.rig.team import Member, team_on
from tests.rig.variant import variants

pytestmark = pytest.mark.hosts


@pytest.mark.parametrize(
    "host", [host for host in variants() if host.pin in ("claude", "codex", "pi")], ids=lambda host: host.pin
)
@pytest.mark.long
async def test_a_managed_host_answers_mail_shows_its_screen_and_stops_cleanly(host):
    def configure(home, model):
        deep = home.root / ("too-long-for-a-socket-" * 5)
        deep.mkdir()
        home.env["COTAL_HOME"] = str(deep)
        host.configure(home, model)

    with team_on(dataclasses.replace(host, configure=configure)) as team:
        space = team.space
        name = space.persona("worker", "You are managed.", agent=host.agent)
        team.model.script("You are managed.").on("Are you there?", say("Present and managed."))
        space.cotal("start", name, "--wait", "120")
        space.cotal("send", "dm", name, "Are you there?")
        await space.home.terminal("cotal", "attach", name).shows("Present and managed.")
        assert "Present and managed." in space.cotal("attach", name, "--print")
        assert "cotal.hosts" not in " ".join(psutil.Process(space.json("ps")[0]["pid"]).cmdline()[:4])

        space.cotal("stop", name)
        space.home.close_terminals()
        (left,) = processes(space) - set(space.pids.values())
        assert psutil.Process(left).cmdline()[-1].endswith("holder")


@pytest.mark.long
@pytest.mark.parametrize("host", variants(), ids=lambda host: host.pin)
async def test_a_host_is_resumed_after_a_signal_and_hears_keys_after_ctrl_z(host):
    with team_on(host) as team:
        space = team.space
        name = space.persona("worker", "You are managed.", agent=host.agent)
        script = team.model.script("You are managed.")
        space.cotal("start", name, "--wait", "120", "--prompt", "Begin.")
        await script.saw("Begin.")
        await Member(space, name, script, None).rests()
        psutil.Process(space.json("ps")[0]["pid"]).terminate()
        await eventually(lambda: not space.json("ps"))
        assert [agent["state"] for agent in space.json("ps", "--all")] == ["stopped"]
        assert f"`cotal resume {name}`" in await eventually(lambda: space.cotal("inbox"))

        script.on("Are you there?", say("Present and managed."))
        space.cotal("resume", name)
        space.cotal("send", "dm", name, "Are you there?")
        terminal = space.home.terminal("cotal", "attach", name)
        await terminal.shows("Present and managed.")
        await Member(space, name, script, terminal).rests()
        terminal.type("\x1a\x1b[122;5u\x1b[200~typed later\x1b[201~")
        await terminal.shows("typed later")
        terminal.type("\r")
        await script.saw("typed later")

        if host.pin == "pi":
            await terminal.submit("/quit")
            await eventually(lambda: not space.json("ps", "--all"))
