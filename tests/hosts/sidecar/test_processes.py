import asyncio
import signal
import sys

import psutil
import pytest

from cotal.hosts.sidecar.processes import Processes
from cotal.system.process_tree import running
from cotal.system.wrappers import guard_command
from cotal.wire import limits
from cotal.wire.errors import CotalError
from tests.rig.space import eventually

# A host that starts a tool in a session of its own, and a server with a child that has lost its parent.
HOST = """
import os, subprocess, time
tool = subprocess.Popen(["sleep", "300"], start_new_session=True)
print(os.getpid(), tool.pid, flush=True)
time.sleep(300)
"""
SIDECAR = f"""
import asyncio, pathlib, sys
from cotal.hosts.sidecar.processes import Processes

async def main():
    async with Processes(pathlib.Path(sys.argv[1])) as processes:
        server = await processes.piped(["sh", "-c", "(sleep 300 >/dev/null & echo $!); exec sleep 300"])
        print((await server.stdout.readline()).decode(), end="", flush=True)
        await processes.terminal([sys.executable, "-c", {HOST!r}])
        print("started", flush=True)
        await asyncio.to_thread(sys.stdin.read)

asyncio.run(main())
"""


@pytest.mark.parametrize("killed", [False, True], ids=["stopped", "killed"])
async def test_no_process_outlives_the_sidecar(tmp_path, killed):
    pipes = {"stdin": asyncio.subprocess.PIPE, "stdout": asyncio.subprocess.PIPE}
    sidecar = await asyncio.create_subprocess_exec(sys.executable, "-c", SIDECAR, tmp_path / "log", **pipes)
    words = b"".join([await sidecar.stdout.readline() for _ in range(3)]).replace(b"started", b" ").split()
    started = [psutil.Process(int(word)) for word in words]
    assert len(started) == 3 and all(map(running, started))

    if killed:
        sidecar.send_signal(signal.SIGKILL)
    sidecar.stdin.close()
    await sidecar.communicate()
    async with asyncio.timeout(60):
        while any(map(running, started)):
            await asyncio.sleep(0.05)


async def test_an_exited_childs_leftovers_are_ended_and_the_next_owner_of_its_pid_is_spared(tmp_path, monkeypatch):
    # No test can have a pid handed out again, so this swaps it for the stranger's on its way to the reaper.
    swap = ("sh", "-c", 'exec $(echo "$@" | sed -f "$0")', str(reuse := tmp_path / "reuse.sed"))
    monkeypatch.setattr("cotal.hosts.sidecar.processes.guard_command", lambda reaper: guard_command(swap + reaper))
    stranger = await asyncio.create_subprocess_exec("cat", stdin=asyncio.subprocess.PIPE)
    try:
        async with Processes(tmp_path / "log") as processes:
            child = await processes.piped(["sh", "-c", "sleep 300 >/dev/null & echo $!; read _"])
            reuse.write_text(rf"s/\b{child.pid}\b/{stranger.pid}/g")
            leftover = psutil.Process(int(await child.stdout.readline()))
            await child.communicate(b"\n")
            await eventually(lambda: not processes._children)
            assert not running(leftover)
    finally:
        stranger.stdin.close()
        await stranger.wait()
    assert (stranger.returncode, processes.log.read_text()) == (0, "")


async def test_a_host_is_asked_to_exit_before_it_is_killed(tmp_path):
    async with Processes(tmp_path / "log") as processes:
        host = await processes.piped(["sh", "-c", "trap 'exit 7' TERM; echo up; sleep 300 >/dev/null & wait"])
        await host.stdout.readline()
    assert host.returncode == 7


async def test_a_servers_log_rotates_while_it_writes(tmp_path, monkeypatch):
    monkeypatch.setattr("cotal.hosts.sidecar.processes._LOG_CHECK_SECONDS", 0.05)
    log, old = tmp_path / "log", tmp_path / "log.1"
    async with Processes(log) as processes:
        script = f"head -c {limits.LOG_BYTES + 1} /dev/zero >&2; read line; echo later >&2"
        server = await processes.piped(["sh", "-c", script])
        await eventually(lambda: old.exists() and not log.stat().st_size)
        await server.communicate(b"\n")
    assert (log.read_text(), old.stat().st_size) == ("later\n", limits.LOG_BYTES)


async def test_a_program_that_cannot_run_is_named(tmp_path):
    async with Processes(tmp_path / "log") as processes:
        with pytest.raises(CotalError, match=r"Cannot run .*absent"):
            await processes.server([str(tmp_path / "absent")])
