"""Wakes, with a stand-in for the host and the retry times shrunk."""

import asyncio
import contextlib
import os
import time
from itertools import pairwise

import pytest
from msgspec.structs import replace

from cotal.agent import diagnostics
from cotal.agent.identity import resolve
from cotal.agent.session import Session
from cotal.inbox import wakes
from cotal.mesh.directory import member
from cotal.wire.directory import Principal
from cotal.wire.durations import now_ms
from cotal.wire.health import roster_line
from cotal.wire.messages import Draft
from cotal.wire.presence import HEARTBEAT_SECONDS, Card, Presence
from tests.rig.space import eventually

REAL_RETRIES = wakes.RETRY_SECONDS
RETRIES = (0.01, 0.02, 0.04, 0.08, 0.16)


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(wakes, "RETRY_SECONDS", RETRIES)


@contextlib.asynccontextmanager
async def host(name, on_wake=lambda session: None):
    woken = []

    async def wake(_):
        woken.append(time.monotonic())
        on_wake(session)

    async with Session(resolve(os.environ, name), "woken") as session:
        session.wake_with(wake)
        session.ready()
        await session.peer.ready()
        yield session, woken


def row(space, name):
    return next(row for row in space.json("roster") if row["name"] == name)


async def faulted(space, name):
    return (await asyncio.to_thread(row, space, name))["fault"]


async def test_wakes_that_are_never_confirmed_merge_slow_down_and_end_in_a_visible_fault(space, monkeypatch):
    name = space.unique("deaf")
    space.mint(name)
    for text in ("one", "two", "three"):
        space.cotal("send", "dm", name, text)
    monkeypatch.setenv("COTAL_CREDS", str(space.mint(name)))
    async with host(None) as (session, woken):
        await eventually(lambda: len(woken) >= len(RETRIES))
        assert await eventually(lambda: faulted(space, name)) == "wake not confirmed"
        assert len(woken) == len(RETRIES)
        assert all(later - earlier >= wait for (earlier, later), wait in zip(pairwise(woken), RETRIES, strict=False))

        await session.peer.send(Draft("dm", name, "four"))
        await eventually(lambda: len(woken) == len(RETRIES) + 1)
        page = session.offer(9_000)
        session.confirm(page)
        assert len(page.whole) == 4 and session.peer.state.fault is None


async def test_a_host_that_ignores_wakes_at_first_is_woken_without_a_second_message(space, monkeypatch):
    monkeypatch.setattr(wakes, "RETRY_SECONDS", REAL_RETRIES)
    name, heard, shown = space.unique("booting"), [], asyncio.Queue()
    monkeypatch.setenv("COTAL_CREDS", str(space.mint(name)))
    space.cotal("send", "dm", name, "queued before the start")

    def once_booted(session):
        heard.append(time.monotonic())
        if heard[-1] - heard[0] > 2:
            shown.put_nowait(session.offer(9_000).text)

    async with host(None, once_booted):
        assert "queued before the start" in await shown.get()


async def test_failing_turns_back_off_and_stop_and_the_mail_is_kept(space):
    def fail(session):
        session.turn_started()
        session.release(session.offer(9_000))
        session.turn_failed("invalid_request")

    name = space.unique("failing")
    async with host(name, fail) as (session, woken):
        await session.peer.send(Draft("dm", name, "keep me"))
        await eventually(lambda: len(woken) >= len(RETRIES))
        assert "turn failed: invalid_request" in await eventually(lambda: faulted(space, name))
        assert len(woken) == len(RETRIES) and "keep me" in session.offer(9_000).text


async def test_mail_outlasts_a_turn_longer_than_every_retry(space, monkeypatch):
    name = space.unique("slow")
    async with host(name) as (session, woken):
        session.turn_started()
        await session.peer.send(Draft("dm", name, "patient"))
        await eventually(lambda: session.peer.unread)
        monkeypatch.setattr(diagnostics, "STALLED_SECONDS", 2 * sum(RETRIES))
        await eventually(lambda: diagnostics.connection_state(session.peer) == "stalled")
        assert not woken
        session.confirm(page := session.offer(9_000, mid_turn=True))
        assert "patient" in page.text and diagnostics.connection_state(session.peer) == "ready"


def test_a_peer_that_misses_two_heartbeats_stays_listed_with_its_age():
    entry, now = Principal(id="local.ann", name="ann", key="U"), now_ms()
    presence = Presence(card=Card(entry.id, "ann", "agent"), status="working", ts=now - 3 * HEARTBEAT_SECONDS * 1000)
    assert roster_line(member(entry, presence), now).startswith("ann: working") and "last seen 45s ago" in roster_line(
        member(entry, presence), now
    )
    assert member(entry, replace(presence, ts=now - 5 * HEARTBEAT_SECONDS * 1000)).status == "offline"
