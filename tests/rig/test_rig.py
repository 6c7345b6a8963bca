import sys

import pytest

from tests.rig import claude
from tests.rig.home import Home
from tests.rig.model import Model
from tests.rig.script import Hold, call, say

pytestmark = pytest.mark.slow


@pytest.mark.hosts
async def test_a_real_host_follows_its_script():
    with Model() as model, Home("claude") as home:
        claude.configure(home, model)
        script, hold = model.script("You are Alice."), Hold(say("all read"))
        script.on("read it", call("Read", file_path=str(home.write("note.txt", "from the file"))), hold)
        terminal = home.terminal("claude", "--append-system-prompt", "You are Alice.", "read it")
        await hold.reached()
        assert "from the file" in script.requests[-1].new
        hold.release()
        await terminal.shows("all read")
        await terminal.submit("and again")
        assert "from the file" not in (await script.saw("and again")).new


async def test_a_home_has_nothing_of_the_real_environment(monkeypatch):
    monkeypatch.setenv("REAL_SECRET", "x")
    with Home() as home:
        terminal = home.terminal(sys.executable, "-c", "import os; print(sorted(os.environ), os.tcgetpgrp(0) > 0)")
        assert "REAL_SECRET" not in await terminal.shows("True")
