import asyncio
import json
import signal

from tests.rig.puppet import puppet
from tests.rig.space import eventually
from tests.rig.standin import standin_space


def troubles(space, *arguments, **env):
    done = space.run("doctor", *arguments, "--json", **env)
    found = json.loads(done.stdout)
    assert done.returncode == any(row["status"] == "fail" for row in found), done.stderr
    return {row["check"]: row["text"] for row in found if row["status"] == "fail"}


def test_doctor_proves_a_round_trip_and_names_the_fix_for_each_failure():
    with standin_space() as space:
        assert "add --yes" in space.refused("doctor", "--live")
        assert space.json("ps") == []
        found = {row["check"]: row["status"] for row in space.json("doctor", "--live", "--yes", "--agent", "standin")}
        assert {"broker", "keys", "daemon", "personas", "standin", "round trip", "standin live"} <= set(found)
        assert set(found.values()) == {"ok"}
        assert space.json("ps") == space.json("roster", "--all") == space.json("inbox") == []

        space.home.write(".cotal/agents/broken.md", "---\nname: [\n---\n")
        space.home.write(".cotal/config.json", '{"mail": {"stuckAfter": "soon"}}')
        next(space.state.glob("*store/secret")).chmod(0o644)
        space.kill("daemon")
        failed = troubles(space, COTAL_CLAUDE_BIN="/no/such/claude")
        assert "broken.md" in failed["personas"] and "not a duration" in failed["config"]
        assert "chmod go=" in failed["keys"] and "cotal up" in failed["daemon"]
        assert "correct or unset it" in failed["claude"]
        space.kill("broker")
        assert "cotal up" in troubles(space)["broker"]


async def test_doctor_says_why_an_agent_is_not_answering(impatient):
    async def why(name):
        return await asyncio.to_thread(troubles, impatient, name)

    async with puppet(impatient, "ann") as ann, impatient.mcp(impatient.unique("bob")) as bob:
        assert await why(ann.name) == {}
        ann.session.blocked("Bash: git push")
        assert "git push. To fix it, answer it in its terminal" in (await why(ann.name))["host"]

        await ann.call("cotal_dm", to=bob.name, text="Hello")
        assert "call cotal_inbox" in (await eventually(lambda: why(bob.name)))["host"]
        bob.signal(signal.SIGSTOP)
        assert "does not respond" in (await why(bob.name))["connector"]
    assert f"cotal start {ann.name}" in (await why(ann.name))["process"]
    assert f"Did you mean {ann.name}" in impatient.refused("doctor", ann.name + "x")
