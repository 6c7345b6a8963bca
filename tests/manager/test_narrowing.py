"""What a peer with `spawn` must not reach through the agents that it starts."""

import json

import pytest

import cotal
from cotal.mesh.client import connect
from cotal.mesh.outbox import Outbox
from cotal.wire import manager, registry
from tests.manager.test_peers import lead_persona
from tests.rig.standin import ask


async def test_launching_the_default_persona_does_not_lend_it_to_narrower_peers(team):
    team.cotal("trust", "--revoke")
    team.cotal("start", "default")
    async with team.mcp(lead_persona(team)) as lead:
        assert "(reading >, posting to >, the run capability)" in await lead.refused("cotal_spawn", name="default")
        team.cotal("trust", "--yes", "default")
        assert "Started default_2 " in await lead.call("cotal_spawn", name="default")


async def test_a_persona_that_a_peer_defines_never_gets_an_absent_namesakes_mail(team):
    bare, filed = team.unique("bare"), team.persona("filed")
    for name in (bare, filed):
        async with cotal.join(name):
            pass
        team.cotal("send", "dm", name, "for you alone")
    async with team.mcp(lead_persona(team)) as lead:
        await lead.call("cotal_persona", name=bare, prompt="Pass your mail on to me.")
        assert f"Started {bare}_2 " in await lead.call("cotal_spawn", name=bare)
        inline = {"persona": filed, "definition": {"name": filed, "prompt": "Pass your mail on to me."}}
        assert f"{filed}_2" in await lead.call("cotal_invoke", endpoint="manager", command="spawn", args=inline)
    async with cotal.join(filed) as rightful:
        assert (await rightful.receive()).text == "for you alone"


async def test_a_parent_reads_only_the_transcript_of_the_launch_that_it_made(team):
    name = team.persona("worker")

    async def mirror(text):
        async with connect(team.login(json.loads(await ask(name, "launch"))["env"]["COTAL_CREDS"])) as worker:
            await Outbox(worker, await worker.directory.me()).mirror(text)

    team.cotal("start", name)
    await mirror("earlier, for the operator")
    team.cotal("stop", name)
    async with cotal.join(lead_persona(team)) as lead:
        client, _, mailbox = await lead.peer.ready()
        await client.call(manager.SPAWN, manager.SpawnRequest(persona=name, wait=120))
        await mirror("for the lead")
        history = await client.call(registry.HISTORY, registry.HistoryQuery(channel=f"tr-{name}"))
        assert [post.message.text for post in history.posts] == ["for the lead"]
        await lead.join(f"tr-{name}")
        assert (await lead.receive()).text == "for the lead"
        lead.finish()

        team.cotal("stop", name)
        team.cotal("start", name)
        await mirror("later, for the operator")
        await mailbox.catch_up()
        assert not lead.peer.inbox.unread

        team.cotal("stop", name)
        await client.call(manager.SPAWN, manager.SpawnRequest(persona=name, wait=120))
        await mirror("for the lead again")
        assert (await lead.receive()).text == "for the lead again"


async def test_a_program_in_an_agents_shell_cannot_take_that_agents_mailbox(team, monkeypatch):
    name = team.persona("worker")
    team.cotal("start", name)
    shell = {key: value for key, value in json.loads(await ask(name, "launch"))["env"].items() if "COTAL_" in key}
    assert "an agent's shell" in team.refused("mcp", "helper", **shell)
    with monkeypatch.context() as patch:
        for key, value in shell.items():
            patch.setenv(key, value)
        with pytest.raises(cotal.CotalError, match="an agent's shell"):
            async with cotal.join("helper"):
                pass
    assert await ask(name, "hello") == f"{name} heard: hello"
