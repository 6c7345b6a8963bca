import json
import os
import subprocess
import sys

import pytest

from cotal.manager.runtimes import find_runtime, surrounding_runtime
from cotal.manager.terminals.window import window_command
from cotal.wire.errors import CotalError
from tests.manager.screens import shows, until

# Not cmux: a fake that records its arguments and answers as cmux's CLI reference says.
FAKE_CMUX = f"""#!{sys.executable}
import json, os, sys
print(json.dumps(sys.argv[1:]), file=open(os.environ["CALLS"], "a"), flush=True)
print("OK workspace:4" if sys.argv[1] == "new-workspace" else "OK")
"""


async def test_tmux_shows_each_agent_in_a_window_that_closes_with_it(run, tmux, tmp_path):
    runtime = find_runtime("tmux")("demo", tmux.env)
    await runtime.check()
    first, second = await run("echo one; cat"), await run("echo two; cat")
    odd = "-x #(touch ran) #{pid};"
    await runtime.open("first", window_command(first))
    tmux("set-option", "-g", "remain-on-exit", "on")
    await runtime.open(odd, window_command(second))
    assert tmux("list-windows", "-t", "cotal-demo", "-F", "#W").splitlines() == ["first", odd]

    await until(lambda: "one" in tmux("capture-pane", "-p", "-t", "cotal-demo:first"))
    tmux("send-keys", "-t", "cotal-demo:first", "typed in tmux", "Enter")
    await shows(first, "typed in tmux")
    await second.stop(graceful=True)
    await until(lambda: tmux("list-windows", "-t", "cotal-demo", "-F", "#W") == "first")


async def test_inside_tmux_the_window_opens_in_that_session(run, tmux):
    inside = tmux.session("mine")
    tmux.session("newer")
    assert surrounding_runtime(inside) == "tmux"
    await find_runtime("tmux")("demo", inside).open("agent", window_command(await run("cat")))
    assert "mine:agent" in tmux("list-windows", "-a", "-F", "#S:#W").split()


async def test_a_fake_cmux_is_asked_for_a_tab_that_closes_itself(tmp_path):
    (tmp_path / "cmux").write_text(FAKE_CMUX)
    (tmp_path / "cmux").chmod(0o755)
    env = {"PATH": f"{tmp_path}:{os.defpath}", "CALLS": str(tmp_path / "calls"), "CMUX_WORKSPACE_ID": "the-tab"}
    runtime = find_runtime(surrounding_runtime(env))("demo", env)
    await runtime.check()
    await runtime.open("$(rev); x", ("touch", str(tmp_path / "it's run")))
    ping, new, rename = map(json.loads, (tmp_path / "calls").read_text().splitlines())
    assert (ping, new[:2]) == (["ping"], ["new-workspace", "--command"])
    assert rename == ["rename-workspace", "--workspace", "workspace:4", "--", "$(rev); x"]

    subprocess.run(["sh", "-c", new[2]], env=env, check=True)
    assert (tmp_path / "it's run").exists()
    assert json.loads((tmp_path / "calls").read_text().splitlines()[-1]) == [
        "close-workspace",
        "--workspace",
        "the-tab",
    ]


async def test_an_unknown_or_missing_runtime_is_refused(tmp_path):
    assert surrounding_runtime({}) == "pty"
    with pytest.raises(CotalError, match="Did you mean tmux"):
        find_runtime("tmuxx")
    with pytest.raises(CotalError, match="not on the manager's PATH"):
        await find_runtime("tmux")("demo", {"PATH": str(tmp_path)}).check()
