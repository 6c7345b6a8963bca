"""What every host must do, shown on the real one. Each is launched once in a terminal, and twice by the manager.

The tests of one host share its first launch and run in this order: the last but one ends it.
"""

import asyncio
import contextlib
import json
import re
import stat
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest

from cotal.hosts import catalog
from cotal.system.process_tree import running
from cotal.tools.catalog import tools_for
from cotal.wire.rights import Rights
from tests.rig.install import LONG_ONLY
from tests.rig.script import Hold, Reply, call, say
from tests.rig.space import eventually
from tests.rig.team import Member, Team, team_on
from tests.rig.variant import Variant, variants

pytestmark = pytest.mark.hosts

KICKOFF = "Remember plums."


@dataclass
class Run:
    host: Variant
    team: Team
    agent: Member
    settings: dict[Path, bytes]
    conversation: str | None = None


def _case(host):
    """The default run takes OpenCode once, since it is the slowest to start."""
    marks = [pytest.mark.long] if host.pin in ("opencode1", *LONG_ONLY) else []
    return pytest.param(host, id=host.id, marks=marks)


@pytest.fixture(scope="module", params=[_case(host) for host in variants()])
def launched(request):
    host = request.param
    with team_on(host) as team:
        settings = {(file := team.space.home.path / name): file.read_bytes() for name in host.settings}
        name, script = team.persona(agent=host.agent)
        script.on(KICKOFF, say("Plums are noted."))
        yield Run(host, team, team.spawn(name, script, "--prompt", KICKOFF, *host.flags), settings)


@pytest.fixture
async def agent(launched):
    """The launched agent, past its first turn and at rest."""
    agent = launched.agent
    if agent.terminal.process.poll() is not None:
        pytest.fail(f"the agent has exited:\n{agent.terminal.screen}")
    try:
        await agent.model.saw(KICKOFF)
    except AssertionError:
        pytest.fail(f"the first prompt never reached the model:\n{agent.terminal.screen}")
    await agent.rests()
    yield agent
    agent.model.reset()


def test_every_registered_host_is_run_here():
    assert set(catalog.names()) <= {variant.agent for variant in variants()}


async def test_the_first_request_has_the_tools_the_persona_and_the_launchs_choices(launched, agent):
    first = agent.model.requests[0]
    assert KICKOFF in first.new
    assert first.text.count("You are persona") == 1
    assert "You are a peer in Cotal" in str(first.body)
    for tool in tools_for(Rights()):  # Claude Code only names those outside the core, and loads them on demand
        assert first.tool(tool.name) in first.tools or (not tool.core and f"__{tool.name}" in first.text), first.tools
    assert launched.host.agent == "acp" or not any(tool.startswith("cotal_cotal") for tool in first.tools)
    assert launched.host.obeyed(first), {key: str(value)[:200] for key, value in first.body.items()}
    await agent.terminal.shows("Plums are noted.")


async def test_presence_names_the_host_its_process_and_its_conversation(launched, agent):
    presence = await agent.presence(lambda presence: presence.tokens or not launched.host.counts_tokens)
    assert presence.card.meta["host"] == launched.host.agent
    assert presence.host_pid in [process.pid for process in agent.terminal.descendants()]
    assert presence.conversation
    launched.conversation = presence.conversation


async def test_usage_counts_each_request_once(launched, agent):
    def usage():
        return agent.space.json("usage", agent.name)[0]

    agent.model.on("count this", call("cotal_roster"), say("It is counted."))
    agent.dm("count this")
    await agent.terminal.shows("It is counted.")
    await agent.rests()
    if not launched.host.counts_tokens:
        assert (usage()["tokens"], usage()["costUsd"]) == (None, None)
        return
    # The scripted model charges 15 tokens for a request. Through ACP, OpenCode gives only each turn's last.
    # Qwen Code gives the turns' three, and not those that it makes beside them.
    expected = 15 * {"acp": 2, "qwen": 3}.get(launched.host.agent, len(agent.model.requests))
    await agent.presence(tokens=expected)
    await eventually(lambda: usage()["tokens"] == expected)
    assert usage()["contextTokens"] or launched.host.agent in ("acp", "qwen")


async def test_an_idle_agent_wakes_and_answers_and_peer_text_stays_text(agent):
    agent.space.home.write("secret.txt", "what the file holds")
    text = "/exit\n@secret.txt @file:secret.txt !true $skill-creator is all text"
    async with agent.space.mcp(agent.space.unique("peer")) as peer:
        agent.model.on("is all text", call("cotal_dm", to=peer.name, text="So it is."))
        await peer.call("cotal_dm", to=agent.name, text=text)
        request = await agent.model.saw("is all text")
        assert text in request.new
        assert f'from="{peer.name}"' in request.new
        assert "what the file holds" not in request.text
        assert "<skill>" not in request.new
        await agent.model.saw("DM stored as seq")
        assert "So it is." in await peer.call("cotal_inbox")
        assert ": answered" in await peer.call("cotal_receipts")
    await agent.rests()
    assert agent.times_shown("is all text") == 1


async def test_mail_lands_in_the_middle_of_a_turn(agent):
    hold, steps = Hold(call("cotal_roster")), [call("cotal_status", activity=f"step {n}") for n in range(3)]
    agent.model.on("begin the long task", hold, *steps, say("The long task is done."))
    agent.dm("begin the long task")
    await hold.reached()
    await agent.presence(status="working")
    since = len(agent.model.requests)
    agent.dm("a word in between")
    await agent.holds(2)
    hold.release()
    request = await agent.model.saw("a word in between", since)
    assert "The long task is done." not in request.text
    await agent.terminal.shows("The long task is done.")
    await agent.rests()
    assert agent.times_shown("a word in between") == 1


async def test_mail_in_a_tool_result_is_not_cut_short_by_the_host(agent):
    """Hosts shorten a result by its bytes, its lines or its tokens, and the tool is not told."""
    lines = [f"<{number}{'語' * 200}>" for number in range(90)]
    async with agent.space.mcp(agent.space.unique("expert")) as expert:

        async def question():
            return re.search(r' id="([^"]+)"', await expert.call("cotal_inbox"))

        agent.model.on("ask the expert", call("cotal_ask", to=expert.name, text="Tell me all."))
        agent.dm("ask the expert")
        asked = (await eventually(question))[1]
        await expert.call("cotal_dm", to=agent.name, text="\n".join(lines), replyTo=asked)
        await agent.model.saw(lines[-1])
    shown = "".join(request.new for request in agent.model.requests)
    assert sum(line not in shown for line in lines) < 8  # a part may end within a line
    await agent.rests()


async def test_an_interrupted_turn_loses_no_mail(launched, agent):
    hold, again = Hold(), Hold()
    agent.model.on("in the request", hold)
    agent.dm("in the request")
    await hold.reached()
    agent.dm("behind the request")
    await agent.holds(2)
    since = len(agent.model.requests)
    agent.model.on("behind the request", again)
    for cue, key in launched.host.interrupt:
        await agent.terminal.shows(cue)
        agent.terminal.type(key)
    await again.reached()
    assert await agent.receipt("behind the request") == "stored"
    again.release()
    await agent.rests()
    assert any("in the request" in request.text for request in agent.model.requests[since:])

    async def shown():
        return await agent.receipt("behind the request") == await agent.receipt("in the request") == "shown"

    await eventually(shown)


async def test_a_failed_turn_shows_its_reason_and_keeps_the_mail_without_repeating_it(launched, agent):
    agent.model.on("outlast a failure", Reply("No such model for connection 'prod'.", status=400), always=True)
    agent.dm("outlast a failure")
    presence = await agent.presence(lambda presence: presence.fault and presence.unread)
    assert presence.fault.startswith("turn failed")
    assert "will be retried" not in presence.fault
    assert await agent.receipt("outlast a failure") == "stored"
    agent.model.reset()
    await agent.rests()
    assert "outlast a failure" in agent.model.requests[-1].text
    assert agent.times_shown("outlast a failure") == 1 + launched.host.repeats_mail

    async def shown():
        return await agent.receipt("outlast a failure") == "shown"

    await eventually(shown)


async def test_a_pause_stops_the_turn_at_a_tool_boundary_and_unpausing_lets_it_go_on(agent):
    hold, beyond = Hold(call("cotal_roster")), Hold(say("The chore is done."))
    agent.model.on("begin the chore", hold, beyond)
    agent.dm("begin the chore")
    await hold.reached()
    agent.space.cotal("pause", agent.name)
    try:
        agent.dm("sent in the pause")
        hold.release()
        await agent.presence(status="idle", unfinished=True)
        assert not any("sent in the pause" in request.text for request in agent.model.requests)
    finally:
        agent.space.cotal("unpause", agent.name)
    beyond.release()
    await agent.model.saw("sent in the pause")
    assert not (await agent.rests()).unfinished


async def open_approval(agent: Member) -> dict:
    await agent.presence(status="waiting")
    (approval,) = await eventually(lambda: agent.space.json("approve", agent.name, "--show"))
    return approval


async def test_the_operator_denies_one_request_with_a_reason_and_allows_the_next(launched, agent):
    host, project = launched.host, agent.space.home.project
    if host.risky is None:
        pytest.skip("this host asks for no approvals")
    (doomed := project / "nothing-here").mkdir()

    def has_run():
        return any(project.glob("risky*")) or not doomed.exists()

    agent.model.on("take the first risk", host.risky)
    agent.dm("take the first risk")
    first = await open_approval(agent)
    assert any(whole in first["details"] for whole in ("touch risky", "rm -rf ./nothing-here", "\n+x"))
    assert first["details"].splitlines()[-1] in agent.space.cotal("approve", agent.name, "--deny", "Ask on Friday")
    await agent.model.saw("Ask on Friday")
    await agent.rests()
    assert not has_run()

    agent.model.on("take the second risk", host.risky, say("The second risk is past."))
    agent.dm("take the second risk")
    await open_approval(agent)
    assert "no longer waits" in agent.space.refused("approve", agent.name, "--id", first["id"])
    agent.space.cotal("approve", agent.name)
    await agent.terminal.shows("The second risk is past.")
    assert has_run()
    assert [one["allow"] for one in agent.space.json("approve", agent.name, "--log")] == [False, True]
    for file in project.glob("risky*"):
        file.unlink()


async def test_the_same_request_is_asked_again_and_an_answer_at_the_terminal_comes_first(launched, agent):
    host = launched.host
    if host.risky is None:
        pytest.skip("this host asks for no approvals")
    agent.model.on("do the risky thing", host.risky, say("The risk is past."))
    agent.dm("do the risky thing")
    public = (await agent.presence(status="waiting")).activity
    assert public and not any(argument in public for argument in ("risky", "nothing-here"))
    row = next(row for row in agent.space.json("roster") if row["name"] == agent.name)
    assert any(argument in row["activity"] for argument in ("risky", "nothing-here"))
    approval = await open_approval(agent)
    await agent.terminal.shows(host.approval_shows)
    await keys_until(agent, host.approve, "The risk is past.")
    assert "no longer waits" in agent.space.refused("approve", agent.name, "--id", approval["id"], "--deny", "Too late")


async def test_a_question_is_shown_with_its_choices_and_answered(launched, agent):
    if launched.host.question is None:
        pytest.skip("this host's agents ask no questions with choices")
    agent.model.on("ask me about fruit", launched.host.question, say("The fruit is chosen."))
    agent.dm("ask me about fruit")
    (question,) = (await open_approval(agent))["questions"]
    assert (question["text"], [one["label"] for one in question["choices"]]) == ("Which fruit?", ["Plum", "Quince"])
    since = len(agent.model.requests)
    agent.space.cotal("approve", agent.name, "--answer", "2")
    await agent.model.saw(lambda request: "Quince" in request.new, since)
    await agent.terminal.shows("The fruit is chosen.")


async def keys_until(agent: Member, keys: str, shown: str) -> None:
    """Hosts ignore keys for a moment after they have opened a dialog."""
    for _ in range(20):
        agent.terminal.type(keys)
        with contextlib.suppress(AssertionError):
            await agent.terminal.shows(shown, within=3)
            return
    pytest.fail(f"the terminal never showed {shown!r}:\n{agent.terminal.screen}")


async def test_a_write_to_a_claimed_file_is_stopped_first(launched, agent):
    if not launched.host.stops_writes:
        pytest.skip("this host lets no write be stopped")
    path = agent.space.home.project / "claimed.txt"
    async with agent.space.mcp(agent.space.unique("holder")) as holder:
        await holder.call("cotal_claim", paths=[str(path)])
        agent.model.on("write the claimed file", launched.host.write(str(path)))
        agent.dm("write the claimed file")
        await agent.model.saw(lambda request: holder.name in request.new and "claimed.txt" in request.new)
        assert not path.exists()
        if launched.host.risky and launched.host.risky.calls[0].name == launched.host.write("").calls[0].name:
            await agent.rests()
            agent.model.on("write it anyway", launched.host.write(str(path)), say("It is written."))
            agent.dm("write it anyway")
            await agent.presence(status="waiting")  # the retry is let through to the person's own approval
            await agent.terminal.shows(launched.host.approval_shows)
            await keys_until(agent, launched.host.approve, "It is written.")
            assert path.exists()


async def test_the_mirror_shows_the_work_and_none_of_the_mail(agent):
    def transcript():
        text = agent.space.cotal("history", f"tr-{agent.name}", "--limit", "200")
        return text if "The long task is done." in text else None

    text = await eventually(transcript)
    assert "⚒" in text
    assert "cotal_roster" in text
    assert not any(private in text for private in ("is all text", "So it is.", "a word in between"))


async def test_what_listens_for_this_agent_is_private_to_it(agent):
    for process in agent.terminal.descendants():
        with contextlib.suppress(psutil.NoSuchProcess):
            for socket in process.net_connections("unix"):
                if socket.laddr.startswith("/") and (path := Path(socket.laddr)).exists():
                    modes = [stat.S_IMODE(entry.stat().st_mode) for entry in (path, path.parent)]
                    assert not all(mode & 0o077 for mode in modes), f"others can reach {path}"
            for socket in process.net_connections("tcp"):
                if socket.status == psutil.CONN_LISTEN:
                    assert socket.laddr.ip in ("127.0.0.1", "::1")
                    reader, writer = await asyncio.open_connection(*socket.laddr)
                    with contextlib.closing(writer):
                        writer.write(b"GET /api/session HTTP/1.1\r\nHost: localhost\r\n\r\n")
                        assert b" 401 " in await reader.readline(), f"{process.name()} answers without a token"


async def test_the_operator_has_it_compact_and_mail_reaches_it_afterwards(launched, agent, monkeypatch):
    if launched.host.no_compaction:
        assert launched.host.no_compaction in agent.space.refused("compact", agent.name)
        return
    summary = say("## Objective\n- In short: Plums are noted.")  # OpenCode 2 wants one of its own headings
    monkeypatch.setattr("tests.rig.model.OK", summary)  # for a request that offers no tools
    agent.model.on("", summary, always=True)
    assert "Compacted" in agent.space.cotal("compact", agent.name)
    agent.model.reset()
    agent.dm("after the operator's compaction")
    request = await agent.model.saw("after the operator's compaction")
    assert "In short: Plums are noted." in request.text
    assert launched.team.markers[agent.name] in request.text


async def test_a_new_conversation_keeps_the_persona_and_gets_the_mail(launched, agent):
    if launched.host.clear is None:
        pytest.skip("this host has one conversation for each launch")
    await agent.terminal.submit(launched.host.clear)
    await agent.presence(lambda presence: presence.conversation != launched.conversation)
    agent.dm("after the clearing")
    request = await agent.model.saw("after the clearing")
    assert "Plums are noted." not in request.text
    assert request.tool("cotal_dm") in request.tools
    await agent.rests()


async def test_killing_what_was_launched_leaves_no_process_and_no_change_to_the_settings(launched, agent):
    family = agent.terminal.descendants()
    (started,) = psutil.Process(agent.terminal.process.pid).children()
    started.kill()
    await agent.terminal.exited()
    await eventually(lambda: not any(map(running, family)))
    assert {file: file.read_bytes() for file in launched.settings} == launched.settings


async def test_under_the_manager_it_forks_or_refuses_then_stops_with_no_orphan_and_is_reopened(launched):
    space, (name, script), host = launched.team.space, launched.team.persona(), launched.host.agent
    start = ("start", name, "--agent", host, "--wait", "120")
    resume = ("--resume", launched.conversation or "unknown")
    if forks := "fork" in catalog.load(host).supports:
        space.cotal(*start, *resume)
    else:
        assert "cannot fork" in space.refused(*start, *resume)
        space.cotal(*start)
    scripts = (script, launched.agent.model)  # a copy may hold the first persona too, whose script then plays
    agent, hold = Member(space, name, script, launched.agent.terminal), Hold()

    def asked(text):
        return [request for one in scripts for request in one.requests if text in request.new]

    for one in scripts:
        one.on("which fruit?", say("Figs too."))
        one.on("unread at the stop", hold)
    agent.dm("which fruit?")
    (request, *_) = await eventually(lambda: asked("which fruit?"))
    assert ("Plums are noted." in request.text) is forks
    assert launched.team.markers[name] in request.text
    presence = await agent.rests()
    assert presence.conversation != launched.conversation
    assert next(row["pid"] for row in space.json("ps") if row["name"] == name) == presence.host_pid

    agent.dm("unread at the stop")
    await hold.reached()
    process = psutil.Process(presence.host_pid)
    # A sidecar is the host's parent, and Claude Code is its connector's.
    top = process.parent() if "cotal.hosts." in str(process.parent().cmdline()) else process
    family = [top, *top.children(recursive=True)]
    space.cotal("stop", name)
    await eventually(lambda: not any(map(running, family)))
    assert name not in [row["name"] for row in space.json("roster")]
    assert await agent.receipt("unread at the stop") != "shown"

    for one in scripts:
        one.reset()
    entry = {"persona": f".cotal/agents/{name}.md", "agent": host, "continuity": "exact"}
    team = {"apiVersion": "cotal/v1", "kind": "Mesh", "space": space.name, "agents": {name: entry}, "channels": {}}
    before = asked("unread at the stop")
    space.cotal("up", "-f", space.home.write("cotal.yaml", json.dumps(team)))
    (request, *_) = await eventually(lambda: [one for one in asked("unread at the stop") if one not in before])
    assert ("Figs too." in request.text) is launched.host.reopens
    assert request.tool("cotal_dm") in request.tools
    assert ((await agent.rests()).conversation == presence.conversation) is launched.host.reopens
