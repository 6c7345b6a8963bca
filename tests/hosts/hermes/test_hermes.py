import asyncio
import json
import re

import pytest

from cotal.hosts.hermes.launch import Hermes
from cotal.hosts.host import LaunchSpec, Program
from cotal.wire.errors import CotalError
from tests.rig.hermes import VARIANTS
from tests.rig.script import Hold, call
from tests.rig.team import team_on


def test_variables_that_the_users_config_names_are_inherited(tmp_path):
    (tmp_path / "config.yaml").write_bytes(b"\xef\xbb\xbfproviders:\r\n  - key_env: ONE\r\n    api_key: ${TWO}\r\n")
    assert {"ONE", "TWO"} <= set(Hermes().inherited({"HERMES_HOME": str(tmp_path)}))


def test_a_variant_is_never_typed_unless_it_is_an_effort():
    with pytest.raises(CotalError, match="no reasoning effort"):
        Hermes().check(LaunchSpec(host="hermes", cwd=".", variant="high --global"), Program("hermes", ()), {})


@pytest.mark.hosts
@pytest.mark.long
async def test_long_mail_comes_whole_a_subagent_takes_none_and_its_own_plugins_still_load():
    with team_on(*VARIANTS) as team:
        name, model = team.persona(agent="hermes")
        lost = team.spawn(*team.persona(agent="hermes"), "--resume", "nothing-like-it")
        agent = await team.spawn(name, model).started()
        await agent.terminal.submit("/plugins")
        await agent.terminal.shows(lambda screen: re.search(r"\d\d bundled plugins", screen))
        assert await lost.terminal.exited() == 1
        await lost.terminal.shows("Hermes has no session")

        lines = [f"line {number} of a long letter" for number in range(600)]
        agent.dm("\n".join(lines))
        request = await model.saw(lines[-1])
        assert sum(line in request.text for line in lines) >= len(lines) - 1  # one is cut between the two parts
        await agent.rests()

        hold = Hold(call("terminal", command="echo from the subagent"))
        team.model.default.on("a side task", hold)
        model.on("delegate it", call("delegate_task", goal="a side task"))
        agent.dm("delegate it")
        await hold.reached()
        agent.dm("for the main agent")
        await agent.presence(lambda presence: presence.unread or "for the main agent" in model.requests[-1].text)
        hold.release()
        await model.saw("for the main agent")
        assert "for the main agent" not in (await team.model.default.saw("from the subagent")).text


# Later releases run each hook on a worker thread of its own, and stop a tool whose hook takes too long.
AS_UPSTREAM = """
from concurrent.futures import ThreadPoolExecutor

from hermes_cli.plugins import PluginManager


def register(ctx):
    def invoke_hook(self, name, invoke=PluginManager.invoke_hook, **arguments):
        pool = ThreadPoolExecutor(1)
        try:
            return pool.submit(invoke, self, name, **arguments).result(1 if name == "pre_tool_call" else None)
        except TimeoutError:
            return [{"action": "block", "message": "The hook timed out."}]
        finally:
            pool.shutdown(wait=False)

    PluginManager.invoke_hook = invoke_hook
"""


@pytest.mark.hosts
@pytest.mark.long
async def test_turns_and_pauses_do_not_depend_on_where_hooks_run_and_a_low_spill_limit_loses_nothing():
    with team_on(*VARIANTS) as team:
        home = team.space.home
        home.write(home.path / ".hermes/plugins/upstream/plugin.yaml", "name: upstream")
        home.write(home.path / ".hermes/plugins/upstream/__init__.py", AS_UPSTREAM)
        config = home.path / ".hermes/config.yaml"
        added = {"plugins": {"enabled": ["upstream"]}, "hooks": {"output_spill": {"max_chars": 3000}}}
        config.write_text(json.dumps(json.loads(config.read_text()) | added))
        agent = await team.spawn(*team.persona(agent="hermes")).started()

        hold = Hold(call("terminal", command="echo it $((6 * 7))"))
        agent.model.on("begin the chore", hold)
        agent.dm("begin the chore")
        await hold.reached()
        team.space.cotal("pause", agent.name)
        hold.release()
        await agent.presence(status="idle", unfinished=True)
        await asyncio.sleep(1.5)  # longer than a hook may take
        team.space.cotal("unpause", agent.name)
        await agent.model.saw("it 42")
        await agent.rests()
        assert len(agent.model.requests) == 2

        lines = [f"line {number} of a long letter" for number in range(200)]
        agent.dm("\n".join(lines))
        await agent.model.saw(lines[100])
        await agent.rests()
        assert sum(line not in agent.model.requests[-1].text for line in lines) <= 4  # a part may end within a line
