"""A host that runs under a sidecar starts with nobody watching its terminal, and is several processes to stop."""

import psutil
import pytest

from tests.manager.screens import processes
from tests.rig.script import say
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
