"""Receipts, loop control, file claims and the idle lead, with real Claude Code sessions at the ends."""

import asyncio
import itertools
import signal

import pytest

from tests.rig import claude
from tests.rig.model import Model
from tests.rig.puppet import LOOP_LIMIT, impatient_space
from tests.rig.script import call, say
from tests.rig.space import eventually
from tests.rig.team import Team

pytestmark = pytest.mark.hosts


@pytest.fixture(scope="module")
def running():
    with Model() as model, impatient_space("claude", stalledAfter="10m", stuckAfter="3s") as space:
        claude.configure(space.home, model)
        space.home.write(".claude/settings.local.json", '{"permissions": {"allow": ["Bash(cotal send:*)"]}}')
        space.cotal("down")
        space.up()  # so that the manager has the host's settings too
        team, edits = Team(space, model), ("--permission-mode", "acceptEdits")
        try:
            yield team, team.spawn(*team.persona(capabilities=["spawn"]), *edits), team.spawn(*team.persona(), *edits)
        finally:
            space.home.close_terminals()


@pytest.fixture
async def pair(running):
    yield await running[1].started(), await running[2].started()
    for member in running[1:]:
        member.model.reset()


async def test_mail_to_a_suspended_connector_is_stored_not_shown_and_then_shown_once(pair):
    ann, bob = pair
    connector = bob.connector

    def states():
        return [row["state"] for row in ann.space.json("receipts", "--to", bob.name)]

    connector.send_signal(signal.SIGSTOP)
    try:
        sends = [call("cotal_dm", to=bob.name, text=f"note {n}.") for n in range(6)]
        ann.model.on("send six", *sends, call("mcp__cotal__cotal_receipts"))
        ann.dm("send six")
        await ann.model.saw(lambda request: request.new.count('": stored, not shown') == 6)
        assert states() == ["stored"] * 6
    finally:
        connector.send_signal(signal.SIGCONT)
    await eventually(lambda: states() == ["shown"] * 6)
    await bob.rests()
    assert [bob.times_shown(f"note {n}.") for n in range(6)] == [1] * 6


def by_tool(to, text):
    return call("cotal_dm", to=to, text=text)


def by_shell(to, text):
    return call("Bash", command=f"cotal send dm {to} '{text}'")


@pytest.mark.parametrize("send", [by_tool, by_shell])
async def test_two_agents_that_answer_everything_are_held_until_the_operator_wakes_them(pair, send):
    ann, bob = pair
    words = itertools.count(first := 100 * (send is by_shell))  # the two cases share their conversations
    for me, other in (pair, pair[::-1]):
        me.model.on("rally", lambda _, to=other.name: send(to, f"rally {next(words)}"), always=True)
    ann.dm("rally")

    def held():
        return next((row["name"] for row in ann.space.json("roster") if row["health"] == "held"), None)

    name = await eventually(held)
    await eventually(lambda: f"cotal wake {name}" in ann.space.cotal("inbox"))
    sent = next(words)
    assert LOOP_LIMIT < sent - first <= 2 * LOOP_LIMIT
    stopped = ann if name == ann.name else bob
    assert stopped.times_shown(f"rally {sent - 1}<") == 0
    stopped.model.reset()
    ann.space.cotal("wake", name)
    await stopped.model.saw(f"rally {sent - 1}<")


async def test_an_idle_lead_is_woken_when_its_worker_ends_its_turn_without_answering(running, pair):
    lead, (worker, script) = pair[0], running[0].persona()
    script.on("Count the files", say("There are nine, but I tell nobody."))
    lead.model.on(
        "hand it out", call("mcp__cotal__cotal_spawn", name=worker, prompt="Count the files"), say("Now I wait.")
    )
    lead.dm("hand it out")
    told = await lead.model.saw(f"No answer from {worker}")
    assert "ended its turn without answering" in told.new and "> There are nine, but I tell nobody." in told.new
    lead.space.cotal("stop", worker)


async def test_doctor_has_a_real_host_wake_and_answer(running):
    team = running[0]
    team.model.script("You are testing a connection.").on(
        "connection test", call("cotal_dm", to="operator", text="ready")
    )
    found = await asyncio.to_thread(team.space.json, "doctor", "--live", "--yes", "--agent", "claude")
    assert found[-1]["check"] == "claude live" and found[-1]["status"] == "ok"


async def test_a_second_writer_is_warned_before_the_write_and_a_claim_lapses_when_its_holder_dies(pair):
    ann, bob = pair
    shared, later = (ann.space.home.project / name for name in ("shared.txt", "later.txt"))

    def write(path, content):
        return call("Write", file_path=str(path), content=content)

    def read(path):
        return call("Read", file_path=str(path))

    ann.model.on("write both", write(shared, "ann"), write(later, "ann"), say("Both written."))
    ann.dm("write both")
    await ann.terminal.shows("Both written.")
    bob.model.on("first try", read(shared), write(shared, "bob"), say("I was stopped."))
    bob.dm("first try")
    await bob.model.saw(f"{ann.name} has held")
    assert shared.read_text() == "ann"
    await bob.terminal.shows("I was stopped.")
    bob.model.on("second try", write(shared, "bob"))
    bob.dm("second try")
    await eventually(lambda: shared.read_text() == "bob")

    ann.connector.parent().kill()
    await ann.presence(status="offline")
    bob.model.on("third try", read(later), write(later, "bob"))
    bob.dm("third try")
    await eventually(lambda: later.read_text() == "bob")
