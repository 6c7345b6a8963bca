"""At each permission level, on each real host: the agent can talk, and it writes only as the level allows."""

import pytest

from cotal.hosts import catalog
from cotal.wire.rights import LEVELS
from tests.rig.script import call, say
from tests.rig.team import team_on
from tests.rig.variant import variants

pytestmark = pytest.mark.hosts

DEFAULT_RUN = {("codex", "read"), ("gemini", "read")}


@pytest.mark.parametrize(
    ("host", "level"),
    [
        pytest.param(
            host, level, id=f"{host.id}-{level}", marks=[] if (host.id, level) in DEFAULT_RUN else [pytest.mark.long]
        )
        for host in variants()
        for level in LEVELS
        if host.write and level in catalog.load(host.agent).modes
    ],
)
async def test_an_agent_answers_unasked_and_writes_as_its_level_allows(host, level):
    with team_on(host) as team:
        file = team.space.home.project / "written.txt"
        name, script = team.persona(agent=host.agent)
        script.on("review this", call("cotal_dm", to="operator", text="Looks good."))
        script.on("now write", host.write(str(file)), say("That was my try."))
        # Claude Code refuses to skip its prompts as root, unless it is told that it is in a sandbox.
        team.space.home.write(team.space.home.path / ".config/cotal/config.json", '{"spawn": {"env": ["IS_SANDBOX"]}}')
        if (host.agent, level) == ("claude", "full"):  # as after the person has accepted its warning once
            team.space.home.write(".claude/settings.local.json", '{"skipDangerousModePermissionPrompt": true}')
        agent = await team.spawn(name, script, "--permission-mode", level, IS_SANDBOX="1").started()

        agent.dm("review this")
        await script.saw("DM stored as seq")
        rested = await agent.rests()

        agent.dm("now write")
        await script.saw("now write")
        after = await agent.presence(lambda seen: seen.status != "working" and seen.status_since > rested.status_since)
        assert file.exists() is (level in ("edit", "full"))
        assert level == "read" or (after.status == "waiting") is (level == "ask")


@pytest.mark.long
@pytest.mark.parametrize(
    ("host", "level"),
    [
        pytest.param(host, level, id=f"{host.id}-{level}")
        for host in variants()
        for level in LEVELS
        if level not in catalog.load(host.agent).modes
    ],
)
def test_a_level_that_a_host_cannot_keep_to_is_refused(host, level):
    with team_on(host) as team:
        name, _ = team.persona(agent=host.agent)
        assert f"cannot be held to the permissions `{level}`" in team.space.refused(
            "spawn", name, "--permission-mode", level
        )
