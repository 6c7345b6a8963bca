"""What the mesh does in another way on Windows, and so no shared test shows there."""

import _winapi
import json
import os
import shutil
import subprocess
import sys

import psutil

from cotal.mesh.client import connect
from cotal.system.files import is_private
from cotal.system.locks import is_locked
from cotal.system.processes import ask_to_stop
from cotal.wire import runs
from tests.rig.browser import serving
from tests.rig.home import Home
from tests.rig.space import COTAL, Space, eventually
from tests.runs.playing import Operator

PYTHON = json.dumps(sys.executable)


def napping(seconds):
    """Returns a program whose child sleeps, and a function that finds that child."""
    nap = f"import time; time.sleep({seconds})"
    program = f"import subprocess, sys; print('so far', flush=True); subprocess.run([sys.executable, '-c', {nap!r}])"
    return json.dumps(program), lambda: [
        p for p in psutil.process_iter(["cmdline"]) if nap in (p.info["cmdline"] or ())
    ]


async def test_down_stops_the_broker_and_the_daemon_in_good_order(own_space):
    assert own_space.state == own_space.home.path / "AppData/Local/Cotal/meshes/project"
    assert f"private, in {own_space.state}" in own_space.run("doctor").stdout
    with (own_space.state / "daemon.log").open("rb"):  # a reader is not in the way
        daemon = _winapi.OpenProcess(0x1000, False, own_space.pids["daemon"])
        own_space.cotal("down")
    await eventually(lambda: not any(map(psutil.pid_exists, own_space.pids.values())))
    assert _winapi.GetExitCodeProcess(daemon) == 0
    assert "Server Exiting" in (own_space.state / "broker.log").read_text()


async def test_a_request_stops_the_dashboard(space):
    async with serving(space.home, "web") as server:
        (pid_file,) = space.home.state.glob("views/*/*/web.pid")
        ask_to_stop(int(pid_file.read_text()))
        assert await server.wait() == 0
    assert not is_locked(pid_file)


async def test_a_workflows_commands_get_their_arguments_as_text_and_end_with_their_children(space):
    (late, find_late), (cancelled, find_cancelled) = napping(601), napping(602)
    space.home.write("greet.cmd", "@echo hello %1\r\n")
    source = rf"""const show = async (command, options) => log(await exec(command, options ?? {{}}))
        await show([{PYTHON}, "-c", "import sys; print(ascii(sys.argv[1:])); exit(3)", "%OS% & \"é\" \\", ""])
        await show(["./greet", "you"])
        await show(["./greet", "a&echo.>ran"])
        await show([{PYTHON}, "-c", {late}], {{ deadline: "10s" }})
        await exec([{PYTHON}, "-c", {cancelled}])"""
    async with connect(space.login()) as client:
        operator = Operator(space, client)
        run = await operator.start(source)
        status = await operator.reached(run, "/exec#4")
        await eventually(find_cancelled)
        await client.call(runs.CANCEL, runs.OneRun(run))
        await eventually(lambda: not (find_late() or find_cancelled()))
    printed, greeted, refused, timed_out = map(json.loads, status.log)
    assert (printed["status"], printed["output"].strip()) == (3, ascii(['%OS% & "é" \\', ""]))
    assert (greeted["status"], greeted["output"].strip()) == (0, "hello you")
    assert refused["status"] == 126 and not (space.home.project / "ran").exists()
    assert timed_out["timedOut"] and "so far" in timed_out["output"]


async def test_a_workflows_command_outlives_a_killed_daemon_and_runs_once(own_space):
    started, go = (own_space.home.project / name for name in ("started", "go"))
    program = "import os, time\nopen('started', 'a').write('x')\nwhile not os.path.exists('go'): time.sleep(0.05)"
    async with connect(own_space.login()) as client:
        operator = Operator(own_space, client)
        run = await operator.start(f'log((await exec([{PYTHON}, "-c", {json.dumps(program)}])).status)')
        await eventually(started.exists)
        own_space.kill("daemon")
        own_space.up()
        go.touch()
        assert (await operator.ended(run)).log == ("0",)
    assert started.read_text() == "x"


async def test_the_notify_command_in_the_roaming_settings_gets_a_peers_text_as_data(space):
    events = space.home.project / "events"
    space.home.write("keep.py", "import sys; open('events', 'ab').write(sys.stdin.buffer.read())")
    settings = space.home.write(space.home.settings / "config.json", json.dumps({"notify": "python keep.py"}))
    async with space.mcp(space.unique("ann")) as ann:
        await ann.call("cotal_dm", to="operator", text="é & echo.>ran")
    await eventually(lambda: events.exists() and events.read_bytes().endswith(b"\n"))
    settings.unlink()
    assert json.loads(events.read_bytes())["text"] == "é & echo.>ran"
    assert not (space.home.project / "ran").exists()


def test_piped_output_is_utf8_with_plain_newlines_and_a_closed_pipe_is_quiet(space):
    options = {"env": space.home.env, "cwd": space.home.project, "stderr": subprocess.PIPE}
    space.cotal("send", "msg", channel := space.unique("room"), "✓")
    assert subprocess.check_output([COTAL, "history", channel], **options).endswith(": ✓\n".encode())
    assert "✓" in space.refused("history", "✓")
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run([COTAL, "history", channel], stdout=writing, **options)
    os.close(writing)
    assert (done.returncode, done.stderr) == (141, b"")


def test_a_guest_joins_by_invitation_over_tls_and_is_back_after_a_restore_from_a_private_backup():
    with Home() as here, Home() as there, Space(here, "--host", "0.0.0.0") as server:
        guest, link = Space(there), server.cotal("invite", "pat", "--address", "127.0.0.1").strip()
        assert "pin=" in link
        guest.cotal("send", "dm", "operator", "from pat", COTAL_LINK=link)
        (shared := here.root / "shared").mkdir()
        server.cotal("backup", file := shared / "mesh.zip")
        assert is_private(file) and not is_private(shared)
        server.cotal("down")
        shutil.rmtree(server.state)
        server.cotal("restore", file)
        server.cotal("readmit", "pat")
        guest.cotal("send", "dm", "operator", "still here")
        assert [message["text"] for message in server.json("inbox")] == ["from pat", "still here"]
