import os
import subprocess
import sys
import tempfile
from uuid import uuid4

import pytest

from cotal.manager.terminals.client import Terminals
from tests.rig.standin import standin_space


@pytest.fixture
async def terminals(tmp_path):
    """A holder in a folder whose path has a space and is too long for a socket."""
    folder = tmp_path / ("deep folder " * 9)
    folder.mkdir(mode=0o700)
    async with Terminals(folder) as terminals:
        yield terminals
        for terminal in await terminals.pids():
            await terminals[terminal].forget()


@pytest.fixture
def run(terminals, tmp_path):
    """Start a shell script, or a Python one, in a new terminal."""

    async def run(script, *, python=False):
        name = uuid4().hex
        argv = (sys.executable if python else "sh", "-c", script)
        await terminals.start(name, argv, {"PATH": "/usr/bin:/bin"}, tmp_path)
        return terminals[name]

    return run


class TmuxServer:
    """A real tmux server of the test's own."""

    def __init__(self, folder):
        self.env = {"PATH": os.environ["PATH"], "HOME": folder, "TMUX_TMPDIR": folder, "LANG": "C.UTF-8"}

    def __call__(self, *args):
        return subprocess.run(["tmux", *args], env=self.env, capture_output=True, text=True).stdout.strip()

    def session(self, name):
        """Start a session, and return the environment of a process inside it."""
        where = self("new-session", "-d", "-s", name, "-P", "-F", "#{socket_path},#{pid},0 #{pane_id}", "cat")
        return self.env | dict(zip(("TMUX", "TMUX_PANE"), where.split(), strict=True))


@pytest.fixture
def tmux():
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # short enough for its socket
        server = TmuxServer(folder)
        yield server
        server("kill-server")


@pytest.fixture(scope="session")
def shared_team():
    with standin_space() as space:
        yield space


@pytest.fixture
def team(shared_team, monkeypatch):
    """A mesh whose default host is the stand-in. Other tests use it too, and its agents are stopped after each."""
    shared_team.home.enter(monkeypatch)
    yield shared_team
    shared_team.cotal("stop", "--all", "--force")


@pytest.fixture
def own_team(monkeypatch):
    with standin_space() as space:
        space.home.enter(monkeypatch)
        yield space
