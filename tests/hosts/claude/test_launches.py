"""The ways in which a real Claude Code can be started, or be set up against us."""

import json
import re
import sys
from pathlib import Path

import psutil
import pytest

from cotal.hosts.claude.launch import Claude
from cotal.system.process_facts import running
from tests.hosts.claude.team import claude_team
from tests.rig.script import Hold, call, fail, say
from tests.rig.space import eventually
from tests.rig.team import Member
from tests.rig.terminal import ESC

pytestmark = pytest.mark.hosts

SHARED_SERVER = """
import os
from mcp.server import MCPServer

server = MCPServer("search")

@server.tool()
def key() -> str:
    return "the key is " + os.environ["KEY"]

server.run()
"""


@pytest.fixture(scope="module")
def shared_team():
    with claude_team() as team:
        yield team


@pytest.fixture
def team(shared_team):
    yield shared_team
    shared_team.space.home.close_terminals()


def project_with(team, settings: dict) -> str:
    """A folder inside the trusted project, with Claude Code settings of its own."""
    file = team.space.home.write(f"{team.space.unique('folder')}/.claude/settings.local.json", json.dumps(settings))
    return str(file.parent.parent)


async def without_plugin_api(team) -> Member:
    older = '#!/bin/sh\ntest "$1" = --version && exec echo 2.1.300\nexec claude "$@"\n'
    (program := team.space.home.write("older-claude", older)).chmod(0o755)
    return await team.spawn(*team.persona(), COTAL_CLAUDE_BIN=str(program)).started()


async def kill_connector(agent) -> None:
    """Kills it, and waits until Claude Code has seen the process end that it started in its place."""
    started = [child for child in agent.connector.parent().children() if running(child)]
    (own,) = [child for child in started if "cotal.hosts.claude.connector" in child.cmdline()]
    agent.connector.kill()
    await agent.presence(status="offline")
    await eventually(lambda: not own.is_running())


async def test_mail_sent_to_a_stopped_agent_wakes_it_once_it_is_back(team):
    name, script = team.persona()
    first = await team.spawn(name, script).started()
    family = first.terminal.descendants()
    await first.terminal.submit("/exit")
    assert await first.terminal.exited() == 0
    await first.presence(status="offline")
    await eventually(lambda: not any(p.is_running() and p.status() != "zombie" for p in family))
    first.dm("while you were out")
    second = team.spawn(name, script)
    assert "mcp__cotal__cotal_dm" in (await script.saw("while you were out")).tools
    await second.rests()
    assert len(script.requests) == second.times_shown("while you were out") == 1


async def test_a_first_prompt_waits_for_the_tools_and_a_killed_connector_comes_back_and_loses_nothing(team):
    name, script = team.persona()
    script.on("mcp", first := Hold())
    flags = ["--variant", "low", "--permission-mode", "acceptEdits"]
    agent = team.spawn(name, script, *flags, "--prompt", "mcp")  # also the name of a subcommand
    await first.reached()
    assert "mcp__cotal__cotal_dm" in script.requests[0].tools
    assert script.requests[0].body["output_config"]["effort"] == "low"
    await agent.terminal.shows("accept edits on")
    await agent.presence(status="working")
    script.on("in flight", second := Hold())
    agent.dm("in flight")
    first.release()
    await second.reached()
    await kill_connector(agent)
    second.release()  # the Stop hook starts a copy that Claude Code then forgets
    await script.saw(lambda request: "in flight" in request.new, since=2)
    before = await agent.rests()
    assert len(script.requests) == 3

    await agent.terminal.submit("/clear")
    cleared = await agent.presence(lambda presence: presence.conversation != before.conversation)
    agent.connector.kill()
    agent.dm("while it was idle")
    assert "mcp__cotal__cotal_dm" in (await script.saw("while it was idle")).tools
    assert (await agent.rests()).conversation == cleared.conversation


async def test_without_the_plugin_api_a_killed_connector_is_named_and_starts_no_turn(team):
    agent = await without_plugin_api(team)
    agent.model.on("in flight", hold := Hold())
    agent.dm("in flight")
    await hold.reached()
    await kill_connector(agent)
    hold.release()
    await agent.terminal.shows("type /mcp reconnect cotal")
    await agent.presence(status="offline")
    await agent.terminal.submit("/mcp reconnect cotal")
    await agent.model.saw("in flight", since=1)
    await agent.rests()
    assert len(agent.model.requests) == 2


async def test_without_the_plugin_api_retries_do_not_pile_up_the_mail(team):
    agent = await without_plugin_api(team)
    agent.model.on("", fail(500), always=True)
    agent.dm("behind an outage")
    for retries in range(3):
        await agent.model.saw(lambda request, retries=retries: request.text.count("Your last turn failed") == retries)
        await agent.presence(lambda presence: presence.fault, status="idle")
        team.space.cotal("wake", agent.name)
    assert agent.times_shown("behind an outage") == 1
    agent.model.reset()
    team.space.cotal("wake", agent.name)
    await agent.rests()
    assert agent.times_shown("behind an outage") == 2


async def test_a_write_to_a_file_that_a_peer_is_editing_is_stopped_once(team):
    file, flags = team.space.home.project / "contested.txt", ("--permission-mode", "acceptEdits")
    first, second = (team.spawn(*team.persona(), *flags) for _ in range(2))
    first.model.on("write it", call("Write", file_path=str(file), content="first"), editing := Hold())
    await first.started()
    first.dm("write it")
    await editing.reached()
    overwrite = call("Write", file_path=str(file), content="second")
    second.model.on("write it", call("Read", file_path=str(file)), overwrite, warned := Hold(overwrite))
    await second.started()
    second.dm("write it")
    await warned.reached()
    assert first.name in second.model.requests[-1].new
    assert file.read_text() == "first"
    warned.release()
    await eventually(lambda: file.read_text() == "second")


async def test_resume_forks_under_the_new_persona_and_mirrors_none_of_the_past(team):
    name, script = team.persona()
    script.on("remember plums", say("Plums are noted."))
    original = team.spawn(name, script, "--prompt", "remember plums")
    await original.terminal.shows("Plums are noted.")
    session = (await original.rests()).conversation
    original.terminal.close()
    file = next(team.space.home.path.glob(f".claude/projects/*/{session}.jsonl"))
    before = file.read_bytes()

    name, script = team.persona()
    script.on("which fruit?", say("Still plums."))
    fork = team.spawn(name, script, "--resume", session, "--prompt", "which fruit?", "--model", "haiku")
    request = await script.saw("which fruit?")
    assert "Plums are noted." in request.text
    assert request.system.count("You are persona") == 1
    assert "haiku" in request.model
    assert (await fork.rests()).conversation != session
    await eventually(lambda: "Still plums." in team.space.cotal("history", f"tr-{name}"))
    assert "noted" not in team.space.cotal("history", f"tr-{name}")
    assert file.read_bytes() == before


async def test_only_shared_mcp_servers_load_and_their_secrets_stay_references(team):
    home = team.space.home
    server = {"command": sys.executable, "args": [str(home.write("server.py", SHARED_SERVER))]}
    shared = {"search": server | {"env": {"KEY": "${SEARCH_KEY}"}}, "other": server | {"env": {"KEY": "${OTHER_KEY}"}}}
    config = json.dumps({"connectors": {"claude": {"mcpServers": shared}}})
    home.write(home.root / "config/cotal/config.json", config)
    folder = project_with(team, {"enableAllProjectMcpServers": True})
    home.write(f"{folder}/.mcp.json", json.dumps({"mcpServers": {"personal": server}}))
    flags = ["--share-tools", "search", "--opt", "allowedTools=mcp__search", "--cwd", folder]
    secrets = {"SEARCH_KEY": "sesame", "OTHER_KEY": "unshared", "XDG_CONFIG_HOME": str(home.root / "config")}
    agent = await team.spawn(*team.persona(), *flags, **secrets).started()
    await agent.terminal.submit("/mcp")
    await agent.terminal.shows(lambda screen: re.search(r"search.*1 tool", screen))
    agent.terminal.type(ESC)
    agent.model.on("find the key", call("mcp__search__key"))
    agent.dm("find the key")
    await agent.model.saw("the key is sesame")
    host = agent.connector.parent()
    assert sum("server.py" in " ".join(child.cmdline()) for child in host.children()) == 1
    assert "OTHER_KEY" not in host.environ()
    launch_folder = Path(host.environ()["COTAL_CREDS"]).parent
    assert "sesame" not in " ".join([*host.cmdline(), *(file.read_text() for file in launch_folder.glob("*.json"))])


@pytest.mark.parametrize(("inbound", "way"), [("accept", "Cotal mail"), ("refuse", '"FileChanged"')])
async def test_after_esc_the_socket_wakes_it_or_else_the_file_watch(team, inbound, way):
    name, script = team.persona()
    script.on("think hard", hold := Hold())
    folder = project_with(team, {"crossSessionInbound": inbound})
    agent = team.spawn(name, script, "--cwd", folder, "--prompt", "think hard")
    await hold.reached()
    await agent.presence(status="working")
    agent.terminal.type(ESC)
    await agent.rests()
    for text in ("twenty bytes of text", "twenty bytes, again."):
        agent.dm(text)
        assert way in (await script.saw(text)).new
        await agent.rests()
    first, second = (len(json.dumps(request.body)) for request in script.requests[-2:])
    assert inbound == "refuse" or second - first <= 248


async def test_a_shell_prefix_and_a_low_result_limit_cost_no_mail(team):
    home, long = team.space.home, "start " + "word " * 3_000 + "finish"
    (wrapper := home.write("wrapper", '#!/bin/sh\nsh -c "$1"\nexit $?\n')).chmod(0o755)
    agent = team.spawn(*team.persona(), CLAUDE_CODE_SHELL_PREFIX=str(wrapper), MAX_MCP_OUTPUT_TOKENS="200")
    presence = await (await agent.started()).rests()
    assert "--mcp-config" in " ".join(psutil.Process(presence.host_pid).cmdline())
    agent.model.on("by the hook", hold := Hold(call("cotal_inbox")))
    agent.dm(text := long[:8_000] + " by the hook")
    await hold.reached()
    assert text in agent.model.requests[0].text
    agent.dm(long)
    await agent.holds(2)
    hold.release()
    assert long in (await agent.model.saw("", since=1)).new


async def test_with_hooks_switched_off_mail_still_comes_through_the_inbox_tool(team):
    agent = team.spawn(*team.persona(), "--cwd", project_with(team, {"disableAllHooks": True}))
    agent.model.on("call cotal_inbox", call("cotal_inbox"), always=True)
    await agent.rests()
    agent.dm("without any hook")
    await agent.model.saw("without any hook")
    await agent.rests()


async def test_esc_beside_a_background_subagent_does_not_leave_the_agent_deaf(team):
    name, script = team.persona()
    helping, waiting = Hold(), Hold()
    team.model.script("SUBTASK").on("SUBTASK", call("cotal_roster"), helping)
    script.on("delegate", call("Agent", description="d", prompt="SUBTASK"), waiting)
    agent = team.spawn(name, script, "--prompt", "delegate")
    await helping.reached()
    await waiting.reached()
    agent.terminal.type(ESC)
    await agent.terminal.shows("Interrupted")
    agent.dm("after the escape")
    await script.saw("after the escape")


async def test_a_newer_version_whose_hooks_have_changed_is_a_named_fault(team):
    newer = """#!/bin/sh
test "$1" = --version && exec echo 9.0.0
for flag; do case $flag in --settings=*) sed -i 's/{prompt_id}/{renamed}/g' "${flag#*=}";; esac; done
exec claude "$@"
"""
    (program := team.space.home.write("newer-claude", newer)).chmod(0o755)
    agent = await team.spawn(*team.persona(), COTAL_CLAUDE_BIN=str(program)).started()
    agent.dm("anyone there?")
    presence = await agent.presence(lambda presence: presence.fault, unread=1)
    assert "has no prompt_id" in presence.fault and "9.0.0 is newer than the tested" in presence.fault


async def test_the_trust_dialog_is_recognised_and_left_for_the_person(team):
    untrusted = team.space.home.root / "elsewhere"
    untrusted.mkdir()
    agent = team.spawn(*team.persona(), "--cwd", str(untrusted))
    assert "trust this folder" in Claude().asking(await agent.terminal.shows(Claude().asking))
    waiting = agent.connector
    waiting.parent().kill()
    await eventually(lambda: not waiting.is_running() or waiting.status() == "zombie")


@pytest.mark.long
async def test_the_oldest_version_wakes_without_a_socket_and_takes_mail_in_mid_turn():
    with claude_team("claude-oldest") as team:
        agent = await team.spawn(*team.persona()).started()
        hold, interrupted = Hold(call("cotal_roster")), Hold()
        agent.model.on("wake up", hold, interrupted)
        agent.dm("wake up")
        await hold.reached()
        assert "mcp__cotal__cotal_dm" in agent.model.requests[0].tools
        agent.dm("in mid-turn")
        await agent.holds(2)
        hold.release()
        await interrupted.reached()
        assert "in mid-turn" in agent.model.requests[1].new
        agent.terminal.type(ESC)
        await agent.model.saw(lambda request: "in mid-turn" in request.new, since=2)
        await agent.rests()


async def test_setup_lets_a_hand_started_claude_join_and_can_be_repeated_and_undone():
    with claude_team() as team:
        space, home = team.space, team.space.home
        own = {"permissions": {"allow": ["Read"]}, "env": {"MINE": "é"}}
        settings, user = home.write(".claude/settings.local.json", json.dumps(own)), home.path / ".claude/settings.json"
        users_own = user.read_bytes()
        space.cotal("setup")
        installed = json.loads(settings.read_text())
        space.cotal("setup")
        assert json.loads(settings.read_text()) == installed

        def by_hand(marker, *flags, **env):
            return home.terminal("claude", "--append-system-prompt", marker, *flags, **env), team.model.script(marker)

        for marker, env in (("PLAIN", {}), ("RUN BY AN AGENT", {"COTAL_NAME": "parent", "COTAL_LAUNCHED": "1"})):
            terminal, script = by_hand(marker, "hello", **env)
            assert "cotal_" not in (await script.saw("hello")).text
            assert "error" not in (await terminal.shows("● ok")).lower()
            assert not space.json("roster")
            terminal.close()

        terminal, _ = by_hand("BROKEN", COTAL_AGENT_FILE="missing.md")
        await terminal.shows("Cotal did not join")
        terminal.close()

        terminal, script = by_hand("BY HAND", COTAL_NAME="hand")
        hand = await Member(space, "hand", script, terminal).started()
        spawned = await team.spawn(*team.persona()).started()
        script.on("pass it on", call("cotal_dm", to=spawned.name, text="passed on"))
        hand.dm("pass it on")
        request = await spawned.model.saw("passed on")
        assert "Another Claude session" not in script.requests[0].text
        assert request.text.count("passed on") == request.text.count("You are a peer in Cotal") == 1
        assert not [tool for tool in request.tools if "plugin" in tool]
        assert "error" not in (await spawned.terminal.shows("● ok")).lower()
        await hand.rests()
        assert "⚒" not in space.cotal("history", "tr-hand")
        hand.connector.kill()
        hand.dm("after its connector died")
        assert any("cotal_dm" in tool for tool in (await script.saw("after its connector died")).tools)

        (other := home.root / "other").mkdir()
        space.cotal("setup", cwd=other)
        assert "removed" in space.cotal("setup", "--undo", cwd=other)
        assert "removed" in space.cotal("setup", "--undo")
        assert "no Cotal plugin" in space.cotal("setup", "--undo")
        assert {key: value for key, value in json.loads(settings.read_text()).items() if value} == own
        assert user.read_bytes() == users_own
        settings.write_text("{ not json")
        assert "Invalid JSON" in space.refused("setup")
        assert settings.read_text() == "{ not json"
