"""A launch that is not yet a member counts against the limit, and does not outlive its manager."""

import asyncio
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from cotal.hosts import catalog
from cotal.manager import team as team_module
from cotal.manager.team import Team
from cotal.mesh.client import connect
from cotal.mesh.nursery import Nursery, first_of
from cotal.wire.errors import CotalError
from cotal.wire.manager import ResumeRequest, SpawnRequest
from cotal.workspace.config import ProjectConfig
from tests.runs.test_recovery import managers_login


@pytest.fixture
async def local(team, terminals, monkeypatch):
    """A team in this process, where a test can step in at any point of a launch."""
    monkeypatch.syspath_prepend(team.home.env["PYTHONPATH"])
    monkeypatch.setattr(catalog, "_registered", catalog._registered.__wrapped__)  # its cache lacks the stand-in
    for name in ("PYTHONPATH", "COTAL_DEFAULT_AGENT"):
        monkeypatch.setenv(name, team.home.env[name])
    async with connect(team.login()) as operator:
        me, login = await operator.directory.me(), await managers_login(SimpleNamespace(space=team, client=operator))
    async with connect(login) as client, Nursery() as nursery:
        local = Team(client, nursery, terminals, {}, team.home.project, "pty")
        yield local, me
        for member in list(local.members.values()):
            await local.stop(member, graceful=False)


async def stopped_agent(local, me, persona):
    member = local.find((await local.spawn(me, SpawnRequest(persona=persona))).agent.id)
    await local.stop(member, graceful=False, keep=True)
    return member


async def test_an_ending_manager_resumes_no_agent(team, local):
    local, me = local
    member = await stopped_agent(local, me, team.persona("late"))
    await local.stop_all()
    with pytest.raises(CotalError, match="is ending"):
        await local.resume(me, ResumeRequest(name=member.record.id))


async def test_an_ending_manager_stops_an_agent_that_it_was_enrolling(team, local, monkeypatch):
    (local, me), enrolling, enrol = local, asyncio.Event(), team_module.enrol

    async def noted(*args):
        enrolling.set()
        return await enrol(*args)

    monkeypatch.setattr(team_module, "enrol", noted)
    spawning = asyncio.create_task(local.spawn(me, SpawnRequest(persona=team.persona("late"))))
    await first_of(enrolling.wait(), asyncio.shield(spawning))
    await local.stop_all()
    assert not local.members
    with pytest.raises(CotalError):
        await spawning


async def test_an_agent_that_is_being_told_to_carry_on_counts_against_the_limit(team, local, monkeypatch):
    local, me = local
    member = await stopped_agent(local, me, team.persona("busy"))
    monkeypatch.setattr(member, "presence", lambda: asyncio.sleep(0))
    member.record = replace(member.record, unfinished=True, blank=False)
    monkeypatch.setattr(ProjectConfig, "max_agents", lambda _: 1)
    refusals = []

    async def spawn_meanwhile(_):
        with pytest.raises(CotalError, match="limit of 1 agent") as refusal:
            await local.spawn(me, SpawnRequest(persona=team.persona("extra")))
        refusals.append(refusal)

    monkeypatch.setattr(local, "_tell_to_carry_on", spawn_meanwhile)
    await local.resume(me, ResumeRequest(name=member.record.id))
    assert refusals
