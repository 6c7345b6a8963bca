"""Presence tells being alive from getting on."""

import asyncio

import msgspec
import pytest
from msgspec.structs import replace

import cotal
from cotal.mesh.client import connect
from cotal.mesh.directory import presence_of
from cotal.mesh.streams import Record
from cotal.views.watcher import watch
from cotal.wire import control
from cotal.wire.commands import Nothing
from cotal.wire.directory import Member, Principal
from cotal.wire.health import roster_line
from cotal.wire.presence import HEARTBEAT_SECONDS, Card, Presence
from tests.rig.puppet import puppet
from tests.rig.space import eventually


async def line_with(watcher, name, words):
    async def probe():
        lines = (await watcher.call("cotal_roster")).splitlines()
        return next((line for line in lines if line.startswith(f"- {name}:") and words in line), None)

    return await eventually(probe)


def health_of(space, name):
    return next(row["health"] for row in space.json("roster") if row["name"] == name)


async def test_heartbeats_without_progress_show_as_stalled_until_there_is_progress(impatient):
    async with puppet(impatient, "ann") as ann, puppet(impatient, "bob") as bob:
        bob.session.turn_started()

        async def beat():
            await bob.peer.publish_presence()
            return "stalled: no progress for" in await line_with(ann, bob.name, "working")

        await eventually(beat)
        assert health_of(impatient, bob.name) == "stalled"
        assert "may not see this soon: stalled in a turn" in await ann.call("cotal_dm", to=bob.name, text="Hello?")
        bob.session.progressed()
        assert not await beat()


def test_the_roster_gives_time_since_progress_and_keeps_an_agent_that_missed_two_heartbeats():
    entry, start = Principal(id="local.bob", name="bob"), 10**12
    working = Presence(
        card=Card(entry.id, "bob", "agent"), status="working", ts=start, active_at=start, stalls_after=600_000
    )

    def line(seconds, *, beating):
        now = start + seconds * 1000
        presence = replace(working, ts=now) if beating else working
        return roster_line(Member(entry, presence, presence.status_at(now)), now)

    assert line(5, beating=True) == "bob: working"
    assert line(240, beating=True) == "bob: working; last progress 4m ago"
    assert line(660, beating=True) == "bob: working; stalled: no progress for 11m"
    assert line(3 * HEARTBEAT_SECONDS, beating=False) == "bob: working; last progress 45s ago; last seen 45s ago"
    assert line(5 * HEARTBEAT_SECONDS, beating=False) == "bob: offline; last seen 1m ago"


async def test_a_failed_turn_gives_its_reason_to_the_roster_and_to_whoever_waits(impatient):
    async with puppet(impatient, "ann") as ann, puppet(impatient, "bob") as bob:
        asking = asyncio.create_task(ann.call("cotal_ask", to=bob.name, text="Ready?", timeout="1h"))
        await bob.wakes.get()
        bob.session.turn_started()
        bob.session.turn_failed("rate_limit")  # before its model saw the question
        assert "turn failed: rate_limit (it will be retried); it is unread, and stays queued" in await asking
        assert "; for " in await line_with(ann, bob.name, "turn failed: rate_limit")
        assert health_of(impatient, bob.name) == "failed"


async def test_a_dead_wake_path_shows_the_backlog_and_warns_senders(impatient):
    async with puppet(impatient, "ann") as ann, puppet(impatient, "deaf") as deaf:
        await ann.call("cotal_dm", to=deaf.name, text="First")
        await ann.hears(f"to {deaf.name}: stored, not shown")
        await ann.hears("(wake not confirmed)")
        assert "wake not confirmed" in await line_with(ann, deaf.name, "1 unread for ")
        assert "may not see this soon: wake not confirmed" in await ann.call("cotal_dm", to=deaf.name, text="Second")
        said = await asyncio.to_thread(impatient.run, "doctor", deaf.name)
        assert said.returncode == 1 and f"cotal wake {deaf.name}" in said.stdout


@pytest.mark.parametrize("payloads", [True, False])
async def test_only_those_who_may_read_the_transcript_get_a_permission_prompts_arguments(space, payloads):
    async with puppet(space, "ann") as ann, puppet(space, "bob") as bob, watch(space.login()) as view:
        bob.peer.identity = replace(
            bob.peer.identity, persona=replace(bob.peer.identity.persona, event_payloads=payloads)
        )
        bob.session.tool_started("Bash", {"command": "DB_PASSWORD=x ./migrate.sh"})
        bob.session.blocked()
        assert "DB_PASSWORD" not in await line_with(ann, bob.name, "blocked on Bash")
        assert "DB_PASSWORD" not in await ann.call("cotal_dm", to=bob.name, text="Are you there?")
        assert "DB_PASSWORD" not in repr(await ann.peer.joined.client.directory.presence(bob.id))

        async def roster(*flags):
            return await asyncio.to_thread(space.cotal, "roster", *flags)

        observer, auditor = (
            space.mint(space.unique("observer"), "--profile", "observer", "--allow-subscribe", channels)
            for channels in (">", f"tr-{bob.name}")
        )
        assert "blocked on Bash: DB_PASSWORD=x ./migrate.sh" in await roster()
        assert "DB_PASSWORD" not in await roster("--creds", observer)
        assert ("DB_PASSWORD" in await roster("--creds", auditor)) is payloads
        async with connect(space.login(observer)) as outsider:
            for client in (outsider, ann.peer.joined.client):
                with pytest.raises(cotal.CotalError, match="Only those who may read"):
                    await client.call(control.DIALOG, Nothing(), instance=bob.id, timeout=10)

        await eventually(lambda: "DB_PASSWORD=x" in view.model.team.get(bob.id).activity)
        bob.session.blocked("Bash", "Bash: git push")
        await eventually(lambda: view.model.team.get(bob.id).activity == "Bash: git push")


async def test_a_personas_tags_are_on_every_roster(space):
    name = space.persona("tagged", tags=["edit", "test"])
    async with space.mcp(name) as agent, watch(space.login()) as view:
        assert "tags edit, test" in await line_with(agent, f"{name} (you)", "idle")
        assert "tags edit, test" in space.cotal("roster")
        assert next(row["tags"] for row in space.json("roster") if row["name"] == name) == ["edit", "test"]
        await eventually(lambda: [who for who in view.model.team if (who.name, who.tags) == (name, "edit, test")])


@pytest.mark.parametrize("field", ["status_since", "active_at", "fault_since", "held_since", "unread_since"])
def test_a_presence_with_an_impossible_time_counts_as_none(field):
    def stored(time):
        presence = Presence(card=Card("local.bob", "bob", "agent"), status="waiting", ts=0, **{field: time})
        return presence_of(Record("", 1, msgspec.json.encode(presence), "2026-01-01T00:00:00Z"))

    assert getattr(stored(10**12), field) == 10**12
    assert stored(10**400) is None and stored(-(10**400)) is None
