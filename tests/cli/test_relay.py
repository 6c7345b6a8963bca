"""Short commands run in the command server, and behave as they do in a process of their own."""

import contextlib
import json
import os
import re
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.rig.home import Home
from tests.rig.space import COTAL, TIMEOUT, Space, eventually

OWN_PROCESS = {"PYTHONWARNINGS": "ignore::BytesWarning"}  # the server's Python has other options, so it is not used
TRACED = {"PYTHONPROFILEIMPORTTIME": "1"}


def was_relayed(done):
    return "cotal.cli.dispatch" not in done.stderr


def warm_server(space):
    """Returns the command server, once it has run a command."""
    deadline = time.monotonic() + TIMEOUT
    while not was_relayed(space.run("roster", **TRACED)):
        assert time.monotonic() < deadline
    children = psutil.Process(space.pids["daemon"]).children()
    (server,) = [child for child in children if "cotal.cli.server" in child.cmdline()]
    return server


def outcome(done):
    errors = [line for line in done.stderr.splitlines() if not line.startswith("import time:")]
    return done.returncode, re.sub(r"move for \d+s", "move for a while", done.stdout), errors


def relayed(space, *arguments, **options):
    """Runs a command that changes nothing until the server takes it, which on a busy machine it may not at once."""
    for _ in range(20):
        if was_relayed(done := space.run(*arguments, **options, **TRACED)):
            return done
    pytest.fail(f"{arguments} was never relayed")


@contextlib.contextmanager
def frozen(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGCONT)


@contextlib.asynccontextmanager
async def stuck_command(space, *arguments):
    """Yields a command that the server is running and that waits for a frozen broker, and that server."""
    server = warm_server(space)
    with frozen(space.pids["broker"]):
        while True:
            with subprocess.Popen(
                [COTAL, *arguments], env=space.home.env, cwd=space.home.project, stderr=subprocess.PIPE, text=True
            ) as command:
                try:
                    await eventually(lambda: server.net_connections() or psutil.Process(command.pid).net_connections())
                    if server.net_connections():
                        yield command, server
                        return
                finally:
                    command.kill()


def test_one_server_gives_each_caller_what_its_own_process_would(own_space):
    space = own_space
    creds, persona = str(space.mint("ann")), space.persona("local")
    other = space.home.write(space.home.root / "other" / "package.json", "{}").parent
    space.cotal("tasks", "add", "Café ☕")
    server = warm_server(space)
    for arguments, options in [
        (["tasks"], {}),
        (["tasks", "--json"], {"COTAL_CREDS": creds}),
        (["inbox"], {"COTAL_CREDS": creds}),
        (["inbox"], {"CLAUDECODE": "1"}),
        (["inbox", "--json"], {}),
        (["roster", "--creds", os.path.relpath(creds, other)], {"cwd": other}),
        (["ps"], {"cwd": other}),
        (["ps"], {"COTAL_SPACE": "absent"}),
        (["send", "dm", "ann", "hello"], {"cwd": other}),
        (["send", "dm", "nobody", "hello"], {}),
        (["send", "dm", "ann", "caf\udce9"], {}),
        (["send", "--help"], {}),
        (["ps", "--wrong"], {}),
        (["approve"], {}),
        (["approve", "ann"], {"CLAUDECODE": "1"}),
        (["approve", "ann"], {"COTAL_CREDS": creds}),
        (["usage", "--json"], {}),
        (["worktrees"], {}),
        (["search", "hello"], {"COTAL_CREDS": creds}),
        (["receipts"], {}),
        (["__complete", f"--current={persona}", "--", "spawn"], {}),
    ]:
        own = space.run(*arguments, **options, **OWN_PROCESS, **TRACED)
        assert not was_relayed(own)
        assert outcome(relayed(space, *arguments, **options)) == outcome(own)
    assert warm_server(space) == server

    space.cotal("send", "dm", "operator", "hello", COTAL_CREDS=creds)
    east, west = (relayed(space, "inbox", "--peek", TZ=zone).stdout for zone in ("EAST-5", "WEST+5"))
    assert east != west
    assert east == space.cotal("inbox", TZ="EAST-5", **OWN_PROCESS)
    assert "ann: hello" in east

    space.cotal("down")
    assert not server.is_running()
    assert "not running" in space.refused("ps")


def test_commands_at_the_same_time_each_run_once(space):
    warm_server(space)
    texts = [space.unique("job") for _ in range(12)]
    with ThreadPoolExecutor(6) as pool:
        added = list(pool.map(lambda text: json.loads(space.cotal("tasks", "add", text, "--json")), texts))
    assert [task["title"] for task in added] == texts
    assert sorted(task["title"] for task in space.json("tasks") if task["title"] in texts) == sorted(texts)
    for task in added:
        space.cotal("tasks", "cancel", task["id"])


async def test_a_closed_pipe_and_a_terminal(space):
    warm_server(space)
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run([COTAL, "ps", "--json"], env=space.home.env, stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (done.returncode, done.stderr) == (141, b"")
    warm_server(space)
    terminal = space.home.terminal(COTAL, "send", "dm", "nobody", "hello")
    await terminal.shows("nobody")
    assert await terminal.exited() == 1


async def test_signals_and_deaths(own_space):
    space = own_space
    async with stuck_command(space, "ps") as (command, server):
        command.send_signal(signal.SIGINT)
        assert (command.wait(TIMEOUT), command.stderr.read()) == (130, "")
    await eventually(lambda: not server.is_running())

    async with stuck_command(space, "tasks", "add", "never") as (command, server):
        assert "usage" in space.cotal("ps", "--help")  # others do not wait for it
        command.kill()
        await eventually(lambda: not server.is_running())

    async with stuck_command(space, "tasks", "add", "never") as (command, server):
        server.kill()
        assert command.wait(TIMEOUT) == 1
        assert "check whether it took effect" in command.stderr.read()

    with frozen((server := warm_server(space)).pid):
        space.cotal("tasks", "add", "once")
    assert [task["title"] for task in json.loads(relayed(space, "tasks", "--json").stdout)] == ["once"]

    space.kill("daemon")
    await eventually(lambda: not server.is_running() or server.status() == psutil.STATUS_ZOMBIE)
    space.cotal("roster")


def test_a_server_is_replaced_when_a_package_is_installed(tmp_path):
    with Home() as home:
        home.env["PYTHONPATH"] = str(tmp_path)
        with Space(home) as space:
            first = warm_server(space)
            (tmp_path / "installed.py").touch()
            assert not was_relayed(space.run("ps", **TRACED))
            assert warm_server(space) != first
