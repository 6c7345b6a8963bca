"""Hostile text on its way to a real Node, through the batch file that npm wrote for it."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from cotal.broker.binary import find_broker
from cotal.system.programs import direct_command
from cotal.workspace.shell import run_shell

ENVIRON = os.environ | {"PATH": r"Z:\npm"}
TEXT = st.text(st.sampled_from('&|<>^%!()"\\ \r\n\tañ😀=;,'), max_size=12)


def test_run_by_windows_the_batch_file_obeys_its_arguments(tmp_path):
    subprocess.run([r"Z:\npm\print-arguments.cmd", "a&echo>made"], cwd=tmp_path, capture_output=True)
    assert (tmp_path / "made").exists()


@settings(max_examples=10)
@given(st.lists(TEXT, max_size=20))
@example(["a&echo>made", '"&echo>made&"', "%PATH%", "!PATH!", "a\necho>made", "", "\\", '\\"'])
def test_run_by_us_it_gets_them_as_they_are(words):
    printed = subprocess.check_output(direct_command(["print-arguments", *words], ENVIRON), stdin=subprocess.DEVNULL)
    assert json.loads(printed) == words


def test_a_batch_file_of_the_users_own_gets_only_plain_arguments(tmp_path):
    (own := tmp_path / "own.cmd").write_text("@Z:\\npm\\print-arguments.cmd %*\n")
    words = ["--model=a/b", r"C:\My files\x"]
    assert json.loads(subprocess.check_output(direct_command([str(own), *words], ENVIRON))) == words
    with pytest.raises(OSError, match="batch file"):
        direct_command([str(own), "a&echo>made"], ENVIRON)


def test_a_projects_file_is_not_taken_for_the_broker(tmp_path, monkeypatch):
    (tmp_path / "nats-server.bat").write_text("@echo v9.0.0\n")
    monkeypatch.chdir(tmp_path)
    assert Path(find_broker()).name == "nats-server.exe"


async def test_a_configured_command_is_told_not_to_look_for_programs_in_its_folder(tmp_path):
    """Wine's cmd.exe looks there regardless, so this asks what the real one asks."""
    asking = "import ctypes; exit(ctypes.windll.kernel32.NeedCurrentDirectoryForExePathW('curl'))"
    assert subprocess.call(["python", "-c", asking]) == 1
    assert await run_shell(f'python -c "{asking}"', tmp_path, 60) is None


async def test_a_configured_command_gets_a_peers_text_only_as_input(tmp_path):
    command = 'python -c "import sys; sys.stdout.buffer.write(sys.stdin.buffer.read())" >got'
    assert await run_shell(command, tmp_path, 60, stdin=b'"&echo>made\n') is None
    assert {file.name: file.read_bytes() for file in Path(tmp_path).iterdir()} == {"got": b'"&echo>made\n'}
