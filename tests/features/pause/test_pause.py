import asyncio

from cotal.inbox import wakes
from tests.rig.puppet import puppet
from tests.rig.space import eventually

CARRY_ON = "Your last turn was cut short by"


async def cotal(space, *arguments):
    return await asyncio.to_thread(space.cotal, *arguments)


async def test_a_paused_agent_is_not_woken_keeps_its_mail_and_its_senders_are_told(space):
    async with puppet(space, "ann") as ann, puppet(space, "bob") as bob:
        assert await cotal(space, "pause", bob.name) == f"Paused: {bob.name}.\n"
        assert "paused by the operator" in await ann.call("cotal_dm", to=bob.name, text="For later")
        await eventually(lambda: bob.peer.unread)
        assert "paused by the operator for" in await cotal(space, "roster")
        assert "is paused" in await cotal(space, "wake", bob.name)
        assert bob.wakes.empty() and bob.session.offer(9_000) is None

        said = await cotal(space, "unpause", bob.name, ann.name)
        assert said == f"Unpaused: {bob.name}.\nNot paused: {ann.name}.\n"
        shown = await bob.turn()
        assert "For later" in shown and CARRY_ON not in shown


async def test_a_turn_that_a_pause_stopped_goes_on_and_is_not_reported_as_unanswered(space):
    async with puppet(space, "ann") as ann, puppet(space, "bob") as bob:
        await ann.call("cotal_dm", to=bob.name, text="Build it", mode="task")
        await bob.turn()
        assert not bob.session.halts()
        await cotal(space, "pause", bob.name)
        assert bob.session.halts()
        bob.session.interrupted()
        await cotal(space, "unpause", bob.name)
        assert f"{CARRY_ON} a pause" in await bob.turn()
        bob.session.turn_ended("Built")
        assert "ended its turn without answering" in await ann.turn()


async def test_a_host_that_cannot_be_stopped_is_refused_the_mesh_tools(space):
    async with space.mcp(space.unique("plain")) as plain:
        await cotal(space, "pause", plain.name)
        assert "has paused this agent" in await plain.refused("cotal_roster")
        await cotal(space, "unpause", plain.name)
        assert CARRY_ON in await plain.call("cotal_inbox")


def test_only_the_operator_pauses_and_only_agents(space):
    assert "pass --all" in space.refused("pause")
    assert "No peer is named" in space.refused("pause", "nobody-at-all")
    assert "is not an agent" in space.refused("pause", "operator")
    assert "only the operator" in space.refused("pause", "--all", "--creds", space.mint(space.unique("peer")))


async def test_an_outage_is_retried_for_as_long_as_it_lasts(space, monkeypatch):
    monkeypatch.setattr(wakes, "OUTAGE_SECONDS", (0.01,))
    async with puppet(space, "bob") as bob:
        bob.session.turn_started()
        for _ in range(2 * len(wakes.RETRY_SECONDS)):
            bob.session.turn_failed("rate_limit: API Error: 429")
            await bob.wakes.get()
            bob.session.turn_started()
            bob.session.release(page := bob.session.offer(9_000))
        assert page.text.count(CARRY_ON) == 1


async def test_another_failure_waits_for_the_operators_wake(space):
    async with puppet(space, "bob") as bob:
        bob.session.turn_started()
        bob.session.turn_failed("authentication_failed")
        assert not bob.peer.unread
        await eventually(lambda: "authentication_failed" in space.cotal("roster"))
        assert f"{bob.name} is continuing the turn" in await cotal(space, "wake", "--failed")
        assert f"{CARRY_ON} a failure" in await bob.turn()


def test_retries_slow_down_to_a_ceiling_and_are_spread_out():
    early, late, waits = wakes.WakePolicy(), wakes.WakePolicy(), []
    for _ in range(8):
        early.met_outage(0, 0)
        late.met_outage(0, 1)
        waits.append(early.due())
        assert late.due() == 3 * early.due()
    assert waits == sorted(waits) and waits[0] < waits[-2] == waits[-1]
