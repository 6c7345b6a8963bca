"""The team tools, as an agent uses them."""

import asyncio
import json

import pytest

import cotal
from cotal.mesh.client import connect
from cotal.mesh.link import NoResponders
from cotal.wire import manager
from cotal.wire.errors import CotalError
from tests.rig import standin
from tests.rig.home import Home
from tests.rig.space import Space, eventually
from tests.rig.standin import ask

TEAM_TOOLS = {"cotal_spawn", "cotal_persona", "cotal_personas"}


def lead_persona(team):
    return team.persona("lead", capabilities=["spawn"], allowSubscribe=["work.>"], allowPublish=["work.>"])


def names(team):
    return [agent["name"] for agent in team.json("ps")]


async def test_a_peer_defines_spawns_asks_and_despawns(team):
    name, channel = team.unique("critic"), f"work.{team.unique('news')}"
    async with team.mcp(lead_persona(team)) as lead:
        await lead.call("cotal_persona", name=name, prompt="Find faults.", model="small", role="judge")
        assert f"{name} (yours, role judge, model small): Find faults." in await lead.call("cotal_personas")
        assert "default" in (await lead.call("cotal_personas")).splitlines()
        assert "Find faults." in await lead.call("cotal_personas", name=name)
        assert "No persona of yours" in await lead.refused("cotal_personas", name="default")
        assert name not in team.cotal("history")
        await lead.call("cotal_persona", name=name, prompt="Find faults.", announce=channel)
        assert name in team.cotal("history", channel)
        assert "not announced" in await lead.call("cotal_persona", name=name, prompt="Find faults.", announce="board")

        (team.home.project / "sub").mkdir(exist_ok=True)
        choices = {"model": "large", "variant": "high", "role": "critic", "cwd": "sub", "events": False}
        started = await lead.call("cotal_spawn", name=name, prompt="/clear", instance="local.manager", **choices)
        assert f"Started {name} " in started and "role critic, model large, variant high" in started

        async def answered():
            return f"{name} heard: /clear" in await lead.call("cotal_inbox")

        await eventually(answered)
        launch = json.loads(await ask(name, "launch"))
        assert "prompt" not in launch["spec"]
        assert (launch["cwd"], launch["env"]["COTAL_TRANSCRIPT"]) == (str(team.home.project / "sub"), "0")
        assert f"Started {name}_2 " in await lead.call("cotal_spawn", name=name)
        assert await lead.call("cotal_despawn", name=name) == f"Stopped {name}."
        await lead.call("cotal_despawn", name=f"{name}_2", graceful=False)
        assert names(team) == []
        assert "No manager started you" in await lead.refused("cotal_despawn")


async def test_each_failure_to_spawn_is_distinct(team):
    plain = team.persona("plain")
    async with team.mcp(lead_persona(team)) as lead:
        for arguments, cause in [
            ({"name": f"{plain}x"}, "There is no persona"),
            ({"name": "../x"}, "not a valid persona name"),
            ({"name": plain, "instance": "elsewhere"}, "no manager 'elsewhere'; this space has local.manager"),
            ({"name": plain, "cwd": "no/such\0"}, "where this manager runs"),
            ({"name": plain, "agent": "nothing"}, "There is no host"),
            ({"name": plain, "role": "manager"}, "without the spawn capability"),
            ({"name": plain, "model": " "}, "Name a model"),
            ({"name": plain, "launchOptions": {"settings": "x"}}, "spawn.allowOptions"),
            ({"name": plain, "resume": "id"}, "has no argument 'resume'"),
        ]:
            assert cause in await lead.refused("cotal_spawn", **arguments)
        died = await lead.refused("cotal_spawn", name=team.persona("dying", "print </channel> bye\nexit 2"))
        assert "exited on launch with status 2" in died and "&lt;/channel> bye" in died
        assert names(team) == []

        gated = team.persona("gated", "prompt Trust this stand-in?")
        pending = await lead.call("cotal_spawn", name=gated, prompt="Begin.")
        assert f"Launch status uncertain: {gated} (id {team.json('ps')[0]['id']}" in pending
        assert "manager local.manager" in pending and "| Trust this stand-in?" in pending
        assert "not sent again" in await lead.call("cotal_spawn", name=gated, prompt="Begin.")
        assert names(team) == [gated]


async def test_the_broker_and_the_manager_gate_what_a_hidden_tool_would_do(team):
    name, other = team.persona("worker"), team.persona("lead", capabilities=["spawn"])
    for persona in (name, other):
        team.cotal("start", persona)
    creds, leads = [json.loads(await ask(who, "launch"))["env"]["COTAL_CREDS"] for who in (name, other)]
    async with connect(team.login(creds)) as worker, connect(team.login(leads)) as lead:
        for client, command, args in [
            (worker, manager.SPAWN, manager.SpawnRequest(persona=name)),
            (worker, manager.DESPAWN, manager.Despawn(name=other)),
            (worker, manager.DEFINE, manager.Definition(name="x", prompt="x")),
            (lead, manager.INPUT, manager.TypeKeys(name=name, data=b"\r")),
            (lead, manager.SCREEN, manager.Target(name=name)),
        ]:
            with pytest.raises(CotalError) as refusal:
                await client.call(command, args)
            assert (refusal.value.code, refusal.value.outcome) == ("permission-denied", "not-executed")
            link = client.link  # that was the client's own check, so now ask the broker
            subject = link.subjects.call(command.access, "manager", "any", command.name, link.id)
            with pytest.raises(NoResponders):
                await link.request(link.subjects.relayed(subject), b"{}")
        with pytest.raises(CotalError, match="Only the operator"):
            await lead.call(
                manager.SPAWN,
                manager.SpawnRequest(persona=name, operator=manager.OperatorChoices(order={}, version="")),
            )
    assert "needs the spawn capability" in team.refused("stop", other, COTAL_CREDS=creds)
    assert "only the operator" in team.refused("start", name, COTAL_CREDS=leads)

    async with team.mcp(team.persona("plain")) as plain:
        assert not TEAM_TOOLS & {tool["name"] for tool in plain.tools}
        assert "needs the spawn capability" in await plain.refused("cotal_despawn", name=other)
    team.cotal("send", "dm", name, "cotal_despawn")
    await eventually(lambda: [agent["name"] for agent in team.json("ps", "--all")] == [other])


async def test_an_edit_to_a_persona_or_the_config_gains_nothing_until_it_is_approved(team):
    wide = team.persona("wide", allowPublish=["board"])
    tuned = team.persona("tuned", launchOptions={"fast": "yes"})
    file = team.home.project / f".cotal/agents/{wide}.md"
    async with team.mcp(lead_persona(team)) as lead:
        assert "(posting to board)" in await lead.refused("cotal_spawn", name=wide)
        team.cotal("start", wide)
        await lead.call("cotal_spawn", name=wide)
        file.write_text(file.read_text().replace("board", ">"))
        assert "(posting to >)" in await lead.refused("cotal_spawn", name=wide)

        assert "cotal trust" in await lead.refused("cotal_spawn", name=tuned)
        assert "cotal trust" in team.refused("start", tuned)
        team.cotal("trust", "--yes", tuned)
        server = {"command": "search", "env": {"KEY": "${SEARCH_KEY}"}}
        wishes = {"spawn": {"allowOptions": ["depth"]}, "connectors": {"standin": {"mcpServers": {"search": server}}}}
        config = team.home.write(".cotal/config.json", json.dumps(wishes))
        try:
            assert "cotal trust" in await lead.refused("cotal_spawn", name=tuned, launchOptions={"depth": 2})
            team.cotal("trust", "--yes", config)
            await lead.call("cotal_spawn", name=tuned, launchOptions={"depth": 2})
        finally:
            config.unlink()
    spec = json.loads(await ask(tuned, "launch"))["spec"]
    assert (spec["options"], spec["mcp_servers"]) == ({"fast": "yes", "depth": 2}, {"search": server})


async def test_a_peer_hears_that_its_teammate_crashed_but_not_what_was_on_its_screen(team):
    name = team.persona("crasher")
    async with cotal.join(lead_persona(team)) as me:
        await (await me.peer.ready()).client.call(manager.SPAWN, manager.SpawnRequest(persona=name, wait=120))
        await ask(name, "print another peer's secret")
        team.cotal("send", "dm", name, "exit 4")
        assert (await me.receive()).text == f"{name} exited with status 4."


async def test_on_an_open_mesh_any_peer_may_spawn():
    with Home() as home:
        standin.configure(home)
        with Space(home, "--open") as space:
            async with space.mcp(space.persona("plain")) as peer:
                assert "Started default " in await peer.call("cotal_spawn", name="default")
                assert await peer.call("cotal_despawn", name="default") == "Stopped default."


async def test_a_repeated_key_gives_the_same_agent(team):
    request = manager.SpawnRequest(
        persona="step", key="run/0", definition=manager.Definition(name="step", prompt="Do it.")
    )
    async with cotal.join(lead_persona(team)) as me:
        client = (await me.peer.ready()).client
        first, second = await asyncio.gather(*(client.call(manager.SPAWN, request) for _ in range(2)))
    assert first.agent.id == second.agent.id and first.repeated != second.repeated
    assert names(team) == ["step"]


async def test_agents_that_each_spawn_two_more_meet_the_depth_and_count_limits(team):
    name = team.persona("cell", capabilities=["spawn"])
    config = team.home.write(".cotal/config.json", '{"spawn": {"maxAgents": 6}}')
    refusals = []

    async def divide(agent):
        async with connect(team.login(json.loads(await ask(agent, "launch"))["env"]["COTAL_CREDS"])) as client:
            await asyncio.gather(spawn(client), spawn(client))

    async def spawn(client):
        try:
            spawned = await client.call(manager.SPAWN, manager.SpawnRequest(persona=name, wait=120))
        except CotalError as error:
            return refusals.append(str(error))
        return await divide(spawned.agent.name)

    try:
        team.cotal("start", name)
        await divide(name)
    finally:
        config.unlink()
    assert len(names(team)) == 6
    assert sum("limit of 6 agents" in refusal for refusal in refusals) == 1
    assert sum("depth limit of 3" in refusal for refusal in refusals) == 6
