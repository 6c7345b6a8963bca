import pytest

from tests.manager.screens import is_live
from tests.rig import claude
from tests.rig.home import Home
from tests.rig.model import Model
from tests.rig.script import call, say
from tests.rig.space import Space, eventually
from tests.rig.team import Member, team_on

pytestmark = pytest.mark.hosts


@pytest.mark.long
async def test_a_claude_code_agent_defines_spawns_asks_and_despawns_a_teammate(tmp_path):
    with Model() as model, Home("claude") as home:
        claude.configure(home, model)
        with Space(home) as space:
            name = space.persona("lead", "You lead this team.", capabilities=["spawn"])
            lead, sage = model.script("You lead this team."), model.script("You know arithmetic.")
            lead.on(
                "build a team",
                call("mcp__cotal__cotal_persona", name="sage", prompt="You know arithmetic."),
                call("mcp__cotal__cotal_spawn", name="sage"),
                call("cotal_dm", to="sage", text="What is 6 times 7?"),
            )
            sage.on("What is 6 times 7?", call("cotal_dm", to=name, text="It is 42."))
            lead.on("It is 42.", call("mcp__cotal__cotal_despawn", name="sage"), say("The sage said forty-two."))

            space.cotal("start", name, "--prompt", "build a team", "--wait", "120")
            watching = home.terminal("cotal", "attach", name)
            await lead.saw("Started sage")
            assert f'from="{name}"' in (await sage.saw("What is 6 times 7?")).new
            await lead.saw("Stopped sage.")
            await watching.shows("The sage said forty-two.")
            (left,) = space.json("ps")
            assert left["name"] == name

            blocked = space.run("start", "sage", "--cwd", tmp_path, "--wait", "120")
            assert blocked.returncode == 3
            assert "It is blocked: Claude Code is asking" in blocked.stderr and "I trust this folder" in blocked.stderr

            missing = space.run("start", name, "--resume", "3f0c1c1e-0000-4000-8000-000000000000", "--wait", "120")
            assert "has no session" in missing.stderr
            rejected = space.run("start", name, "--opt", "no-such-flag=1", "--wait", "120")
            assert rejected.returncode == 1
            assert "exited on launch" in rejected.stderr and "unknown option" in rejected.stderr
        await eventually(lambda: not is_live(left["pid"]))


async def test_go_reopens_claude_codes_conversation_after_down_even_if_its_last_launch_had_no_turn():
    with team_on(claude.VARIANTS[0]) as team:
        name, script = team.persona()

        async def go(text):
            lead = Member(team.space, name, script, team.space.home.terminal("cotal", "go", name))
            await lead.terminal.shows(f"Starting {name}")
            await lead.started()
            if text:
                lead.dm(text)
                await script.saw(text)
                await lead.rests()
            lead.terminal.type("/exit")
            await lead.terminal.shows("/exit")
            lead.terminal.type("\r")
            assert await lead.terminal.exited() == 0
            team.space.cotal("down")

        for text in ("Remember the walrus.", None, "What was it?"):
            await go(text)
        assert "Remember the walrus." in (await script.saw("What was it?")).text
