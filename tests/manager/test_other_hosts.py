"""A host that runs under a sidecar starts with nobody watching its terminal, and is several processes to stop."""

import psutil
import pytest

from tests.manager.screens import processes
from tests.rig.script import say
from tests.rig.space import eventually
from tests.rig.team import team_on
from tests.rig.variant import variants

pytestmark = pytest.mark.hosts


@pytest.mark.parametrize(
    "host", [host for host in variants() if host.pin in ("codex", "pi")], ids=lambda host: host.pin
)
async def test_a_managed_host_answers_mail_shows_its_screen_and_stops_cleanly(host):
    with team_on(host) as team:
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


def _in_default_run(host):
    return pytest.param(host, id=host.pin, marks=[] if host.pin == "pi" else [pytest.mark.long])


@pytest.mark.parametrize("host", [_in_default_run(host) for host in variants()])
async def test_a_host_hears_keys_after_ctrl_z_and_can_be_resumed_after_a_signal(host):
    with team_on(host) as team:
        space = team.space
        name = space.persona("worker", "You are managed.", agent=host.agent)
        script = team.model.script("You are managed.")
        script.on("Are you there?", say("Present and managed."))
        space.cotal("start", name, "--wait", "120")
        space.cotal("send", "dm", name, "Are you there?")
        terminal = space.home.terminal("cotal", "attach", name)
        await terminal.shows("Present and managed.")
        terminal.type("\x1a\x1b[122;5u")
        await terminal.submit("typed later")
        await script.saw("typed later")

        psutil.Process(space.json("ps")[0]["pid"]).terminate()
        await eventually(lambda: not space.json("ps"))
        assert [agent["state"] for agent in space.json("ps", "--all")] == ["stopped"]
        assert f"`cotal resume {name}`" in await eventually(lambda: space.cotal("inbox"))
