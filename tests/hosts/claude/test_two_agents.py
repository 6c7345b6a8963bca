import pytest

from tests.rig import claude
from tests.rig.home import Home
from tests.rig.model import Model
from tests.rig.script import call, say
from tests.rig.space import Space

pytestmark = pytest.mark.hosts


async def test_from_nothing_two_agents_exchange_a_dm_with_no_key_pressed():
    with Model() as model, Home("claude") as home:
        claude.configure(home, model)
        # Too long for a socket's address, and with spaces.
        home.env["COTAL_HOME"] = str(home.path / ("a long name " * 10).strip())
        for name in ("alice", "bob"):
            home.write(f".cotal/agents/{name}.md", f"---\nname: {name}\n---\nYour persona is {name}.")
        alice, bob = model.script("Your persona is alice."), model.script("Your persona is bob.")
        alice.on("ask bob", call("cotal_dm", to="bob", text="What is 6 times 7?"))
        bob.on("What is 6 times 7?", call("cotal_dm", to="alice", text="It is 42."))
        alice.on("It is 42.", say("Bob says forty-two."))
        try:
            first = home.terminal("cotal", "go", "bob")
            await first.shows("for shortcuts")
            second = home.terminal("cotal", "spawn", "alice", "--prompt", "ask bob")
            await second.shows("Bob says forty-two.")
            asked = await bob.saw("What is 6 times 7?")
            assert asked is bob.requests[0]
            assert 'from="alice"' in asked.new
            for first_request in (asked, alice.requests[0]):
                assert "mcp__cotal__cotal_dm" in first_request.tools
                assert "mcp__cotal__hook" not in first_request.text
                assert first_request.text.count("You are a peer in Cotal") == 1
        finally:
            home.close_terminals()
            Space(home).run("down")
