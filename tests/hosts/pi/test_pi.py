"""What is particular to the real pi. The conformance suite covers the rest."""

import json

import pytest

from cotal.hosts.pi.launch import Pi
from tests.rig import pi
from tests.rig.script import Hold, call, say
from tests.rig.team import team_on
from tests.rig.terminal import CTRL_U, ENTER

pytestmark = pytest.mark.hosts

# An extension of the person's own, of the kind that gives pi approvals.
GATE = """
export default (pi) => pi.on("tool_call", async ({ toolName }, { ui }) => {
  if (toolName === "bash") await ui.confirm("Run it?", "A command");
});
"""


@pytest.fixture(scope="module")
def team():
    with team_on(*pi.VARIANTS) as team:
        home = team.space.home
        home.write(home.path / ".pi/agent/extensions/gate.js", GATE)
        settings = home.path / ".pi/agent/settings.json"
        settings.write_text(json.dumps(json.loads(settings.read_text()) | {"compaction": {"keepRecentTokens": 1}}))
        yield team


@pytest.fixture(scope="module")
def launched(team):
    return team.spawn(*team.persona(agent="pi", subscribe=["noise"], allowSubscribe=["noise"], quiet=["noise"]))


@pytest.fixture
async def agent(launched):
    yield await launched.started()
    await launched.rests()


async def test_a_half_typed_line_stays_unsent(agent):
    agent.terminal.type("half a thought")
    await agent.terminal.shows("half a thought")
    agent.model.on("knock", say("Who is there?"))
    agent.dm("knock \u2028 on wood")
    assert "half a thought" in await agent.terminal.shows("Who is there?")
    assert "half a thought" not in agent.model.requests[-1].text
    agent.terminal.type(CTRL_U)


async def test_quiet_mail_is_pulled_and_cleared_once_the_model_has_answered(agent):
    agent.space.cotal("send", "msg", "noise", "a quiet word")
    await agent.holds(1)
    hold = Hold()
    agent.model.on("look in the inbox", call("cotal_inbox"), hold)
    agent.dm("look in the inbox")
    await hold.reached()
    assert "a quiet word" in agent.model.requests[-1].new
    await agent.holds(1)
    hold.release()


async def test_another_extensions_dialog_shows_as_waiting(agent):
    agent.model.on("run it", call("bash", command="echo $((6 * 7))"), say("It ran."))
    agent.dm("run it")
    await agent.presence(status="waiting", activity="a dialog")
    assert "blocked on Run it?" in agent.space.cotal("roster")
    await agent.terminal.shows("A command")
    agent.terminal.type(ENTER)
    await agent.terminal.shows("It ran.")
    assert "→ 42" in agent.space.cotal("history", f"tr-{agent.name}")


async def test_mail_and_bearings_outlast_a_reload_and_a_compaction(agent):
    await agent.terminal.submit("/reload")
    await agent.terminal.shows("Reloaded")
    await agent.terminal.submit("/compact")
    await agent.terminal.shows(f"You are {agent.name} in the Cotal space")
    agent.dm("after compacting")
    assert "in the Cotal space" in (await agent.model.saw("after compacting")).text


async def test_quitting_pi_ends_the_agent_cleanly(launched):
    await launched.terminal.submit("/quit")
    assert await launched.terminal.exited() == 0
    assert launched.name not in [row["name"] for row in launched.space.json("roster")]


async def test_an_unknown_session_ends_the_launch_with_pis_reason(team):
    terminal = team.spawn(*team.persona(agent="pi"), "--resume", "nonesuch").terminal
    assert await terminal.exited() == 1
    await terminal.shows("nonesuch")


@pytest.mark.parametrize(
    ("flags", "why"), [(("--variant", "loud"), "no thinking level"), (("--opt", "name=--approve"), "as a flag")]
)
def test_what_pi_would_misread_is_refused_before_launch(team, flags, why):
    assert why in team.space.refused("spawn", "someone", "--agent", "pi", *flags)


def test_aws_keys_are_inherited_only_where_pi_is_set_up_for_bedrock(tmp_path):
    assert "AWS_*" not in Pi().inherited({"PI_CODING_AGENT_DIR": str(tmp_path)})
    (tmp_path / "settings.json").write_text('{"defaultProvider": "amazon-bedrock"}')
    assert "AWS_*" in Pi().inherited({"PI_CODING_AGENT_DIR": str(tmp_path)})
