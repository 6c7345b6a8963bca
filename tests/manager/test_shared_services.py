"""An agent's end spares the services that it happened to be the first to start."""

import asyncio
import contextlib
import json
import os
import signal
import socket
import subprocess

import pytest

from tests.manager.screens import is_live, shows, until
from tests.rig import standin
from tests.rig.space import COTAL

pytestmark = pytest.mark.slow

# A server that leaves its parent and its session, as a build daemon does, and prints its pid and address.
DAEMON = """
import os, socket, time
if os.fork() == 0:
    os.setsid()
    if os.fork(): os._exit(0)
    server = socket.socket(socket.{family})
    server.bind({address!r}), server.listen()
    print(f"<{{os.getpid()}} {{server.getsockname()[1]}}>", flush=True)
    client = server.accept()
    print("serving", flush=True)
    time.sleep(600)
input()
"""


@pytest.mark.parametrize("graceful", [True, False])
async def test_a_tmux_server_and_what_the_person_runs_there_outlive_the_agent(run, tmux, tmp_path, graceful):
    start = f"TMUX_TMPDIR={tmux.env['TMUX_TMPDIR']} tmux new-session -d cat"
    agent = await run(f'{start}; (setsid sleep 600 & echo "<$!>"); read line')
    own = int((await shows(agent, r"<(\d+)>"))[1])
    note = tmp_path / "job"
    shell = tmux("new-session", "-d", "-P", "-F", "#{pane_pid}", f"(setsid sleep 600 & echo $! >{note}); cat")
    job = int(await until(lambda: note.exists() and note.read_text()))
    try:
        await agent.stop(graceful)
        await agent.wait()
        assert (is_live(own), is_live(int(shell)), is_live(job)) == (False, True, True)
    finally:
        os.kill(job, signal.SIGKILL)


@pytest.mark.parametrize("kind", ["named socket", "port in use", "idle port"])
async def test_a_daemon_is_spared_if_others_can_find_it_or_are_using_it(run, kind):
    family, address = ("AF_UNIX", "daemon.sock") if kind == "named socket" else ("AF_INET", ("127.0.0.1", 0))
    agent = await run(DAEMON.format(family=family, address=address), python=True)
    pid, port = (await shows(agent, r"<(\d+) (\w+)>")).groups()
    with contextlib.ExitStack() as stack:
        if kind == "port in use":
            stack.enter_context(socket.create_connection(("127.0.0.1", int(port))))
            await shows(agent, "serving")
        await agent.stop(graceful=True)
        await agent.wait()
    if spared := is_live(int(pid)):
        os.kill(int(pid), signal.SIGKILL)
    assert spared == (kind != "idle port")


@pytest.mark.parametrize("foreground", [False, True])
async def test_new_panes_of_a_spared_tmux_server_are_the_persons_own(team, tmux, foreground):
    name = team.persona("worker")
    terminal = team.home.terminal("cotal", "spawn", name) if foreground else team.cotal("start", name)
    if foreground:
        await terminal.shows("has joined")
    agents = json.loads(await standin.ask(name, "launch"))["env"] | {"CLAUDECODE": "1", "COTAL_DEBUG": ""}
    agents["TMUX_TMPDIR"] = tmux.env["TMUX_TMPDIR"]
    subprocess.run(["tmux", "new-session", "-d", "cat"], env=agents, cwd=team.home.project, check=True)
    await asyncio.to_thread(terminal.close) if foreground else team.cotal("stop", name)

    said = team.home.root / f"{name}.out"
    tmux("new-session", "-d", "-c", team.home.project, f"{COTAL} tasks add Mine >{said} 2>&1; cat")
    task = await until(lambda: said.exists() and said.read_text().strip())
    assert team.json("tasks", "show", task)["requester"] == "operator"
    assert "COTAL_DEBUG=" in tmux("show-environment", "-g")
    assert f"{name}, whose launch has ended" in team.refused("ps", **agents)
