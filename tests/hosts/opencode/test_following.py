import pytest

from tests.rig.opencode import VARIANTS
from tests.rig.script import call, say
from tests.rig.team import team_on

pytestmark = pytest.mark.hosts


@pytest.mark.parametrize(
    "host", [pytest.param(VARIANTS[0], marks=pytest.mark.long), VARIANTS[1]], ids=lambda host: host.pin
)
async def test_mail_follows_the_person_to_a_new_session_in_their_mode(host):
    with team_on(host) as team:
        name, model = team.persona(agent="opencode", model="scripted/m2")
        model.on("plums", say("Plums are noted."))
        agent = team.spawn(name, model, "--prompt", "plums")
        await agent.terminal.shows("Plums are noted.")
        first = (await agent.rests()).conversation

        await agent.terminal.submit("/new")
        await agent.terminal.shows(lambda screen: "Plums are noted." not in screen and "Build" in screen)
        agent.terminal.type("\t" if host.pin == "opencode1" else "\x1b[Z")
        await agent.terminal.shows("Plan")
        model.on("pears", say("Pears are noted."))
        await agent.terminal.submit("pears")
        await agent.terminal.shows("Pears are noted.")
        await agent.presence(lambda presence: presence.conversation != first, status="idle")

        model.on("which fruit?", call("cotal_roster"), say("Pears, I think."))
        agent.dm("which fruit?")
        screen = await agent.terminal.shows(lambda screen: "m2" in screen.partition("Pears, I think.")[2])
        assert "Build" not in screen
        request = await model.saw("which fruit?")
        assert request.model == "m2"
        assert "Pears are noted." in request.text
        assert "plums" not in request.text
        assert name in model.requests[-1].new  # the roster came back, with no approval asked


@pytest.mark.long
async def test_a_variant_that_opencode_1_would_ignore_ends_the_launch():
    with team_on(VARIANTS[0]) as team:
        terminal = team.spawn(*team.persona(agent="opencode"), "--variant", "hihg").terminal
        assert await terminal.exited() == 1
        await terminal.shows("scripted/m1 has no variant")


@pytest.mark.long
async def test_a_dm_after_new_runs_in_a_new_session_that_the_person_sees():
    with team_on(VARIANTS[1]) as team:
        name, model = team.persona(agent="opencode", model="scripted/m2")
        model.on("plums", say("Plums are noted."))
        agent = team.spawn(name, model, "--prompt", "plums")
        await agent.terminal.shows("Plums are noted.")
        await agent.rests()
        await agent.terminal.submit("/new")
        await agent.terminal.shows(lambda screen: "Plums are noted." not in screen and "Build" in screen)

        model.on("which fruit?", say("I know of none."))
        agent.dm("which fruit?")
        await agent.terminal.shows("I know of none.")
        request = await model.saw("which fruit?")
        assert (request.model, "plums" in request.text, request.text.count("which fruit?")) == ("m2", False, 1)
