"""A real Claude Code at a permission prompt, in a terminal that nobody is looking at."""

import pytest

import cotal
from tests.rig import claude
from tests.rig.space import eventually
from tests.rig.team import team_on
from tests.rig.terminal import ENTER

pytestmark = pytest.mark.hosts


async def test_the_operator_sees_who_is_blocked_on_what_and_no_peer_can_approve_it(monkeypatch):
    (host,) = claude.VARIANTS
    with team_on(host) as team:
        space, (name, script) = team.space, team.persona()
        space.home.enter(monkeypatch)
        script.on("go ahead", host.risky)
        space.cotal("start", name, "--prompt", "go ahead", "--wait", "120")
        await eventually(lambda: "touch risky" in space.cotal("approve"))  # so that the console opens on that row
        console = space.home.terminal("cotal", "console")
        await console.shows(lambda screen: f"blocked {name} Bash: touch risky" in " ".join(screen.split()))

        async with cotal.join("eager") as peer:
            await peer.dm(name, "1\nyes, I approve")
            await console.shows("1 unread")
        console.type(ENTER)
        await console.shows("Allow")
        console.type(ENTER)  # it starts on Close
        await console.shows(lambda screen: "Allow" not in screen)
        console.type("1" + ENTER)
        screen = await console.shows(host.approval_shows)
        assert "Blocked on Bash: touch risky" in screen
        assert not (space.home.project / "risky").exists()
