"""What is particular to the real Codex. The conformance suite covers the rest."""

import asyncio
from subprocess import DEVNULL, PIPE

import pytest

from cotal.hosts.codex.launch import Codex
from cotal.hosts.codex.settings import overrides
from cotal.hosts.host import LaunchSpec
from cotal.hosts.sidecar.rpc import Rpc
from tests.rig import codex
from tests.rig.home import Home
from tests.rig.script import Hold, Reply, call, say
from tests.rig.space import eventually
from tests.rig.team import team_on
from tests.rig.terminal import CTRL_U, ENTER

pytestmark = pytest.mark.hosts


@pytest.fixture(scope="module")
def team():
    with team_on(*codex.VARIANTS) as team:
        yield team


@pytest.fixture(scope="module")
def launched(team):
    name, script = team.persona(agent="codex", subscribe=["noise"], allowSubscribe=["noise"], quiet=["noise"])
    return team.spawn(name, script, "--permission-mode", "workspace-write")


@pytest.fixture
async def agent(launched):
    await launched.started()
    await launched.terminal.shows("for shortcuts")
    yield launched
    await launched.rests()


async def test_a_half_typed_line_stays_unsent(agent):
    agent.terminal.type("half a thought")
    await agent.terminal.shows("half a thought")
    agent.model.on("knock", say("Who is there?"))
    agent.dm("knock")
    assert "half a thought" in await agent.terminal.shows("Who is there?")
    assert "half a thought" not in agent.model.requests[-1].text
    agent.terminal.type(CTRL_U)


async def test_mail_during_the_persons_shell_command_is_shown_once(agent):
    agent.terminal.type("!\x1b[200~while [ ! -e go ]; do sleep 0.1; done\x1b[201~")
    await agent.terminal.shows("sleep 0.1; done")
    await asyncio.sleep(0.5)  # after fast typing, Enter would be a new line
    agent.terminal.type(ENTER)
    await agent.presence(status="working")
    agent.dm("during the command")
    await agent.holds(1)
    agent.space.home.write("go", "")
    await agent.model.saw("during the command")
    await agent.rests()
    assert agent.times_shown("during the command") == 1


async def test_a_usage_limit_is_waited_out_until_the_reset_that_codex_was_told(agent):
    window = {"x-codex-primary-used-percent": "100", "x-codex-primary-reset-at": "4102444800"}
    agent.model.on("over the limit", Reply(status=429, headers=window, error={"type": "usage_limit_reached"}))
    agent.dm("over the limit")
    presence = await agent.presence(lambda presence: presence.fault)
    assert presence.fault.endswith("(it will be retried after 2100-01-01 00:00 UTC)")
    agent.space.cotal("wake", agent.name)
    await agent.rests()
    assert agent.times_shown("over the limit") == 1


async def test_a_message_longer_than_a_page_arrives_whole(agent):
    lines = [f"line {number:05} costs $price" for number in range(2000)]
    agent.dm("\n".join(lines))
    await agent.holds(0)
    text = (await agent.model.saw(lines[-1])).text
    assert sum(line not in text for line in lines) <= 2  # a part may end within a line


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


async def test_a_subagent_gets_none_of_its_parents_mail_and_is_not_followed(agent):
    thread = (await agent.rests()).conversation
    agent.model.on("delegate it", call("spawn_agent", task_name="help", message="be a subagent"))
    agent.model.on("Task name: /root/help", call("cotal_inbox"))
    agent.dm("delegate it")
    await agent.model.saw("This inbox belongs to the main agent")
    assert (await agent.rests()).conversation == thread


async def test_an_edit_claims_its_file_and_a_clash_is_told_to_the_model(agent):
    async with agent.space.mcp(agent.space.unique("holder")) as holder:
        await holder.call("cotal_claim", paths=["theirs.txt"])
        patch = "*** Begin Patch\n*** Add File: theirs.txt\n+x\n*** Add File: mine.txt\n+x\n*** End Patch\n"
        agent.model.on("edit both", call("apply_patch", freeform=patch))
        agent.dm("edit both")
        warned = await agent.model.saw("Cotal stopped this write once")
        assert holder.name in warned.new
        assert not (agent.space.home.project / "mine.txt").exists()
        await agent.rests()
        agent.model.on("edit one", call("apply_patch", freeform=patch.replace("theirs", "other")))
        agent.dm("edit one")
        await eventually(lambda: agent.name in agent.space.cotal("claims"))


async def test_a_new_thread_has_the_persona_and_keeps_it_through_a_compaction(agent, team):
    first = (await agent.rests()).conversation
    await agent.terminal.submit("/new")
    await agent.presence(lambda presence: presence.conversation != first)
    agent.model.on("before compacting", say("Ready to compact."))
    agent.dm("before compacting")
    await agent.terminal.shows("Ready to compact.")
    await agent.rests()
    await agent.terminal.submit("/compact")
    await agent.terminal.shows("ompacted")
    agent.dm("after compacting")
    request = await agent.model.saw("after compacting")
    assert team.markers[agent.name] in request.system
    assert f"You are {agent.name} in the Cotal space" in request.system

    await agent.rests()
    agent.terminal.type(f"\x1b[200~/resume {first}\x1b[201~" + ENTER)  # pasted, since Enter can overtake fast typing
    await agent.terminal.shows("edit one")
    agent.terminal.type("\x1b[200~back again\x1b[201~" + ENTER)
    await agent.presence(conversation=first)


async def test_quitting_codex_ends_the_agent_cleanly(launched):
    await launched.terminal.submit("/quit")
    assert await launched.terminal.exited() == 0
    assert launched.name not in [row["name"] for row in launched.space.json("roster")]
    assert "trust" not in (launched.space.home.path / ".codex/config.toml").read_text()


async def test_a_model_that_codex_does_not_know_under_a_low_limit_is_shown_a_whole_page_too(team):
    name, script = team.persona(agent="codex", subscribe=["long"], allowSubscribe=["long"], quiet=["long"])
    flags = ("--model", "not-in-the-catalog", "--opt", "tool_output_token_limit=500")
    agent = await team.spawn(name, script, *flags).started()
    agent.space.cotal("send", "msg", "long", words := "many words " * 1_800 + "and the end")
    await agent.holds(1)
    agent.model.on("look in the inbox", call("cotal_inbox"))
    agent.dm("look in the inbox")
    assert words in (await agent.model.saw("and the end")).new


async def test_the_launch_trusts_our_own_hook_and_no_other():
    def hook(command):
        return f'[{{matcher = "^apply_patch$", hooks = [{{type = "command", command = "{command}"}}]}}]'

    async def trust(*settings):
        server = await asyncio.create_subprocess_exec(
            "codex", "app-server", *settings, env=home.env, cwd=home.project, stdin=PIPE, stdout=PIPE, stderr=DEVNULL
        )
        rpc = Rpc.over_lines("Codex", server.stdout, server.stdin)
        serving = asyncio.create_task(rpc.serve())
        try:
            await rpc.call("initialize", {"clientInfo": {"name": "test", "version": "0"}}, dict)
            (listed,) = (await rpc.call("hooks/list", {"cwds": [str(home.project)]}, dict))["data"]
        finally:
            server.stdin.close()
            await asyncio.gather(serving, server.wait())
        return {hook.get("command") or "ours": hook for hook in listed["hooks"]}

    with Home("codex") as home:
        home.write(".codex/config.toml", f"hooks.PreToolUse = {hook('project')}")
        own = f"""
            features = {{ plugins = false, apps = false }}
            projects."{home.project}".trust_level = "trusted"
            hooks.PreToolUse = {hook("unreviewed")}
            hooks.PostToolUse = {hook("reviewed")}
        """
        config = home.write(home.path / ".codex/config.toml", own)
        reviewed = (await trust())["reviewed"]
        config.write_text(f'{own}\nhooks.state."{reviewed["key"]}".trusted_hash = "{reviewed["currentHash"]}"')
        launch = overrides(LaunchSpec(host="codex", cwd=".", options={"hooks.PostToolUse": hook("option")}), ["true"])

        found = {name: hook["trustStatus"] for name, hook in (await trust(*launch)).items()}
        untrusted = dict.fromkeys(("project", "unreviewed", "option"), "untrusted")
        assert found == {"ours": "trusted", "reviewed": "trusted", **untrusted}
        in_our_place = await trust(*launch, "-c", f"hooks.PreToolUse={hook('other')}")
        assert in_our_place["other"]["trustStatus"] == "modified"


@pytest.mark.parametrize(
    ("flags", "why"),
    [
        (("--resume", "01a2d6d7-0000-7000-8000-000000000000"), "no rollout found"),
        (("--opt", "sandbox_mode=loose"), "loose"),
    ],
)
async def test_a_launch_that_codex_refuses_ends_with_its_reason(team, flags, why):
    terminal = team.spawn(*team.persona(agent="codex"), *flags).terminal
    assert await terminal.exited() == 1
    assert "Traceback" not in await terminal.shows(lambda screen: why in screen.replace("\n", ""))


async def test_the_sign_in_screen_is_recognised_and_left_for_the_person(team):
    terminal = team.spawn(*team.persona(agent="codex"), "--opt", "model_provider=openai").terminal
    await terminal.shows(lambda screen: Codex().asking(screen) == "Codex is asking you to sign in.", within=20)
