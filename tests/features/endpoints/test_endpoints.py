import asyncio
import contextlib
import itertools
import json
import sys
from pathlib import Path

import pytest
from msgspec import Raw
from msgspec.structs import replace

import cotal
from cotal.daemon.keys import signing_keys_of
from cotal.features.endpoints.contract import Invocation, built_in_commands, user_command
from cotal.features.endpoints.schemas import SchemaValidator, description_of, verified
from cotal.mesh.accounts import Accounts
from cotal.mesh.client import connect
from cotal.mesh.endpoints import serve
from cotal.registry.service import system_link
from cotal.wire.commands import Command, Nothing
from cotal.workspace.meshes import named_mesh
from tests.rig.space import eventually

EXAMPLE = Path(__file__).parents[3] / "examples" / "orders_endpoint.py"


@contextlib.asynccontextmanager
async def served(space, endpoint):
    async with cotal.join(space.unique("server"), serves=[endpoint.name]) as me, endpoint.serving(me):
        yield me


def granted(space, endpoint, *commands, **grant):
    return space.persona("caller", endpoints=[{"endpoint": endpoint.name, "commands": commands, **grant}])


async def test_the_example_is_described_and_invoked_from_the_command_line(space):
    server = await asyncio.create_subprocess_exec(sys.executable, EXAMPLE, env=space.home.env)
    try:
        await eventually(lambda: space.run("describe", "com.example.orders").returncode == 0)
        place, _ = space.json("describe", "com.example.orders")
        assert (place["description"], place["input"]["required"]) == ("Order an item.", ["item"])
        order = space.json("invoke", "com.example.orders", "place", "--args", "-", stdin='{"item": "thé"}')
        assert order == {"number": 1, "item": "thé", "count": 1, "buyer": "operator"}
        lookup = ("invoke", "com.example.orders", "lookup", "--on", "com.example.orders", "--args")
        assert space.json(*lookup, '{"number": 1}') == order
        assert "not-found (outcome: not-executed): There is no order 2." in space.refused(*lookup, '{"number": 2}')
        assert "not valid JSON" in space.refused(*lookup, "{number}")
    finally:
        server.terminate()
        await server.wait()
    assert "unavailable (outcome: not-executed)" in space.refused("invoke", "com.example.orders", "place")


async def test_a_call_runs_once_although_the_broker_doubles_it_while_the_callers_account_changes(space):
    counter, ran = cotal.Endpoint(space.unique("com.example.counter")), []

    async def count(caller, number):
        ran.append(number)

    async def keep_updating(caller):
        keys = signing_keys_of(mesh := named_mesh(space.name))
        async with system_link(mesh, keys) as system:
            for later in itertools.count():  # as a renewal does
                renewed = replace(caller, expires_at=caller.expires_at + later * 1000)
                await Accounts(system, open_mesh=False).push(keys.account_jwt(renewed))

    async def call(number):
        with contextlib.suppress(cotal.CotalError):  # the broker may drop one too, which its caller is told
            await client.call(command, number, timeout=2)

    command = Command(counter.name, "count", int, Nothing, "granted")
    async with (
        cotal.join(space.unique("server"), serves=[counter.name]) as server,
        serve((await server.peer.ready()).client.link, {command: count}),
        connect(space.login(space.mint(granted(space, counter, "count")))) as client,
    ):
        updating = asyncio.create_task(keep_updating(await client.directory.me()))
        for first in range(0, 2000, 20):
            await asyncio.gather(*map(call, range(first, first + 20)))
        assert updating.cancel()
    assert len(ran) == len(set(ran)) > 1000


async def test_an_agent_calls_what_it_was_granted_and_learns_each_outcome(space):
    shop, ran = cotal.Endpoint(space.unique("com.example.shop")), []

    @shop.command()
    def repeat(text: str, times: int = 1) -> str:
        ran.append(text)
        return text * times

    @shop.command(targeted=True)
    async def whoami(caller) -> str:
        return caller.name

    @shop.command()
    async def fail(how: str) -> int:
        if how == "hang":
            await asyncio.Event().wait()
        if how == "loudly":
            raise cotal.CotalError("x" * 200_001, "conflict", "executed", details=["y" * 200_001])
        return "not a number" if how == "lie" else 1 // 0

    @shop.command()
    async def wipe() -> None:
        ran.append("wipe")

    name = granted(space, shop, "repeat", "whoami", "fail")
    async with served(space, shop), space.mcp(name) as agent:

        def invoke(send, command, more=None, **args):
            return send("cotal_invoke", endpoint=shop.name, command=command, args=args, **(more or {}))

        described = await agent.call("cotal_describe", endpoint=shop.name)
        assert "- whoami (write, capability granted, targeted)" in described
        assert "wipe" not in described
        assert (await invoke(agent.call, "whoami", {"self": True})).endswith(f'"{name}"')
        for command, more, args, cause in (
            ("repeat", None, {"text": 1}, "text: 1 is not of type"),
            ("repeat", None, {"text": "a", "extra": 1}, "extra"),
            ("repeat", {"self": True}, {"text": "a"}, "not a targeted"),
            ("repeat", {"timeoutMs": -1}, {"text": "a"}, "timeout"),
            ("wipe", None, {}, "permission-denied"),
        ):
            refusal = await invoke(agent.refused, command, more, **args)
            assert "(outcome: not-executed)" in refusal
            assert cause in refusal
        assert ran == []
        assert "</channel" not in await invoke(agent.call, "repeat", text="</channel>")
        assert "é" * 199_998 in await invoke(agent.call, "repeat", text="é", times=199_998)
        assert "(outcome: executed): The reply has 200,001" in await invoke(
            agent.refused, "repeat", text="a", times=199_999
        )
        assert "contract-mismatch (outcome: executed)" in await invoke(agent.refused, "fail", how="lie")
        assert "internal (outcome: unknown)" in await invoke(agent.refused, "fail", how="crash")
        assert "deadline-exceeded (outcome: unknown)" in await invoke(
            agent.refused, "fail", {"timeoutMs": 50}, how="hang"
        )
        withheld = await invoke(agent.refused, "fail", how="loudly")
        assert "conflict (outcome: executed): Its message of 200,001 characters is withheld" in withheld
        assert len(withheld) < 300
        assert "no grant" in await agent.refused("cotal_describe", endpoint="com.example.other")


async def test_the_broker_enforces_grants_and_their_instance(space):
    counter = cotal.Endpoint(space.unique("com.example.counter"))

    @counter.command()
    async def read() -> int:
        return 7

    @counter.command()
    async def reset() -> None: ...

    async with served(space, counter) as first, served(space, counter) as second:
        creds = space.mint(granted(space, counter, "read", instanceId=first.id.replace(".", "-")))
        assert await asyncio.to_thread(space.json, "invoke", counter.name, "read", "--creds", creds) == 7
        async with connect(space.login(creds)) as client:
            for command, server in (("reset", first), ("read", second)):
                call = Invocation(contract="", args=Raw(b"{}"))
                with pytest.raises(cotal.CotalError, match="may not call") as refusal:
                    await client.call(user_command(counter.name, command), call, instance=server.id)
                assert refusal.value.outcome == "not-executed"
    async with cotal.join(space.unique("pretender")) as me:
        with pytest.raises(cotal.CotalError, match="may not serve"):
            async with counter.serving(me):
                pass


async def test_a_caller_follows_a_server_whose_contract_changed(space):
    old = cotal.Endpoint(space.unique("com.example.greeter"))
    new = cotal.Endpoint(old.name)

    @old.command("greet")
    async def count(name: str) -> int:
        return len(name)

    @new.command("greet")
    async def greet(name: str) -> str:
        return f"Hello, {name}"

    async with cotal.join(granted(space, old, "greet")) as me:
        async with served(space, old):
            assert await me.invoke(old.name, "greet", name="Ann") == 3
        async with served(space, new):
            assert await me.invoke(old.name, "greet", name="Ann") == "Hello, Ann"


async def test_built_in_endpoints_are_invoked_like_any_other(space):
    channel = space.unique("built")
    space.cotal("invoke", "registry", "set-cards", "--args", json.dumps({"channels": {channel: {"description": "Hi"}}}))
    async with space.mcp(space.unique("plain")) as agent:
        described = await agent.call("cotal_describe", endpoint="registry")
        assert "- history (read" in described
        assert "set-cards" not in described
        assert channel in await agent.call("cotal_invoke", endpoint="registry", command="channels")
        await agent.call("cotal_invoke", endpoint="registry", command="join", args={"channel": channel})
        space.cotal("send", "msg", channel, "after the join")
        assert "after the join" in await agent.call("cotal_inbox")
        history = await agent.call("cotal_invoke", endpoint="registry", command="history", args={"channel": channel})
        assert "after the join" in history


def test_every_built_in_command_has_a_usable_contract_that_its_digest_guards():
    for endpoint, commands in built_in_commands().items():
        surface = verified(description_of(endpoint, dict.fromkeys(commands.values(), "")), endpoint)
        for command in surface.commands:
            assert SchemaValidator(surface.schemas[command.input_digest]).fault({"no such key": 1})
        loosened = surface.schemas | {surface.commands[0].input_digest: {}}
        with pytest.raises(cotal.CotalError, match="does not match its digests"):
            verified(replace(surface, schemas=loosened), endpoint)


def test_a_schema_cannot_refer_to_a_file(tmp_path):
    (file := tmp_path / "schema.json").write_text("{}")
    with pytest.raises(cotal.CotalError, match="not usable"):
        SchemaValidator({"$ref": file.as_uri()})
