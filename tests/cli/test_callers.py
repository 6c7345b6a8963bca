"""What a command takes from its caller: bytes that are not UTF-8, a folder, variables, descriptors and signals."""

import os
import shlex
import subprocess
from pathlib import Path

import psutil
import pytest

from cotal.broker.binary import find_broker
from tests.rig import standin
from tests.rig.home import Home
from tests.rig.space import COTAL, TIMEOUT, Space

LATIN = os.fsdecode(b"caf\xe9")


@pytest.mark.parametrize(
    "arguments",
    [
        ("send", "msg", "general", f"a {LATIN}"),
        ("ask", "bob", LATIN),
        ("search", LATIN),
        ("start", "default", f"--prompt={LATIN}"),
        ("personas", "new", "bob", "--prompt", LATIN),
        ("receipts", LATIN),
        ("invoke", "registry", "history", f'{{"channel": "{LATIN}"}}'),
        ("feedback", LATIN),
    ],
    ids=lambda arguments: arguments[0],
)
def test_text_that_is_not_utf8_is_refused(space, arguments):
    refusal = space.refused(*arguments)
    assert "caf\ufffd" in refusal
    assert "is not UTF-8 text" in refusal


def test_a_folder_whose_name_is_not_utf8_can_hold_files_but_no_mesh(space):
    (folder := space.home.root / space.unique(LATIN)).mkdir()
    (folder / "log.cotal.js").write_text("log(1)\n")
    space.cotal("run", "start", folder / "log.cotal.js")
    space.cotal("backup", folder / "backup.zip")
    assert (folder / "backup.zip").exists()
    meshes = space.json("meshes", "--all")
    assert "not UTF-8 text: rename that folder" in space.refused("up", cwd=folder)
    assert "not UTF-8 text: set COTAL_HOME" in space.refused("up", COTAL_HOME=str(folder / "state"))
    assert space.json("meshes", "--all") == meshes
    assert sorted(file.name for file in folder.iterdir()) == ["backup.zip", "log.cotal.js"]


def test_an_agent_starts_from_a_shell_with_variables_that_are_not_utf8():
    with Home() as home:
        standin.configure(home)
        home.env |= {"OLDPWD": f"/{LATIN}", "GREETING": LATIN, "PATH": f"{home.env['PATH']}:/{LATIN}"}
        with Space(home) as space:
            space.cotal("start", "default", "--name", "ann")
            (agent,) = space.json("ps")
            assert psutil.Process(agent["pid"]).environ()["PATH"].endswith(f":/{LATIN}")
            (folder := home.project / LATIN).mkdir()
            assert "is not UTF-8 text" in space.refused("start", "default", "--cwd", folder)


def test_a_mesh_keeps_nothing_of_the_shell_that_started_it():
    with Home() as home:
        (folder := home.project / "build").mkdir()
        (home.project / ".cotal").mkdir()
        (home.project / "broker").symlink_to(find_broker())
        variables = "COTAL_HOME=../../state COTAL_NATS_SERVER=../broker COTAL_NAME=ann"
        script = f"trap '' HUP QUIT TERM; {variables} {shlex.quote(COTAL)} up 7>&1 <&- >&- 2>&-"
        space = Space(home)
        home.env["COTAL_HOME"] = str(home.root / "state")
        try:
            # It returns only once nothing holds descriptor 7.
            subprocess.run(script, shell=True, cwd=folder, env=home.env, check=True, stdout=-1, timeout=TIMEOUT)
            folder.rmdir()
            space.cotal("mint", "bob")
            pids = space.json("status")["pids"]
            for process in map(psutil.Process, (pids["broker"], pids["daemon"])):
                assert Path(process.cwd()).is_relative_to(home.root / "state")
                assert "COTAL_NAME" not in process.environ()
                ignored = Path(f"/proc/{process.pid}/status").read_text().partition("SigIgn:")[2].split()[0]
                assert int(ignored, 16) & 0b101 == 0  # SIGHUP and SIGQUIT
        finally:
            space.run("down")
