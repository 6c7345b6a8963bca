"""Every system keeps these promises, so they also run under Wine."""

import os
import subprocess
import sys
import threading

import pytest

from cotal.system import processes
from cotal.system.files import is_private, open_descriptor
from cotal.system.locks import is_locked, locked, running_pid
from cotal.wire.errors import CotalError
from cotal.workspace.files import make_private_folder, write_text
from tests.rig.space import eventually

HOLD = """
import pathlib, sys
from cotal.system.locks import pid_file
with pid_file(pathlib.Path(sys.argv[1])):
    print(flush=True)
    input()
"""


async def test_a_pid_file_names_its_process_until_that_is_killed(tmp_path):
    file = tmp_path / "it.pid"
    assert running_pid(file) is None
    with subprocess.Popen([sys.executable, "-c", HOLD, file], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        processes.kill(running_pid(file))
        assert holder.wait() != 0
    await eventually(lambda: not is_locked(file))
    assert file.read_text().isdigit() and running_pid(file) is None


async def test_a_child_keeps_the_lock_that_it_was_started_with(tmp_path):
    with locked(tmp_path / "lock") as lock:
        options = processes.start_options(detached=True, lock=lock)
        child = subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE, **options)
    assert is_locked(tmp_path / "lock")
    child.communicate(b"\n")
    await eventually(lambda: not is_locked(tmp_path / "lock"))


def test_a_lock_has_one_holder_at_a_time(tmp_path):
    count = tmp_path / "count"
    count.write_text("0")

    def add():
        for _ in range(20):
            with locked(tmp_path / "lock"):
                count.write_text(str(int(count.read_text()) + 1))

    threads = [threading.Thread(target=add) for _ in range(4)]
    for step in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            step(thread)
    assert count.read_text() == "80"


def test_private_files_and_folders_are_private_in_a_folder_that_is_not(tmp_path):
    (shared := tmp_path / "shared").mkdir()
    shared.chmod(0o777)
    make_private_folder(shared / "a" / "b")
    write_text(shared / "key", "secret", private=True)
    assert not is_private(shared)
    assert all(is_private(shared / name) for name in ("a", "a/b", "key"))


def test_text_is_written_as_it_is_and_replaces_nothing_unasked(tmp_path):
    write_text(file := tmp_path / "naïve.md", "é\n\x1a\r\n", replace=False)
    with pytest.raises(CotalError, match="already exists"):
        write_text(file, "other", replace=False)
    assert file.read_bytes() == "é\n\x1a\r\n".encode()
    assert list(tmp_path.iterdir()) == [file]


def test_a_file_is_replaced_while_somebody_reads_it(tmp_path):
    write_text(file := tmp_path / "record", "old")
    with file.open() as reader:
        (writing := threading.Thread(target=write_text, args=(file, "new"))).start()
        writing.join(0.2)
        assert reader.read() == "old"
    writing.join()
    assert file.read_text() == "new"


def test_a_log_that_is_open_can_be_added_to_and_rotated(tmp_path):
    log = tmp_path / "log"
    with os.fdopen(open_descriptor(log, os.O_WRONLY | os.O_APPEND, private=True), "wb", buffering=0) as held:
        with log.open("ab") as other:
            other.write(b"first ")
        held.write(b"second")
        log.rename(tmp_path / "log.1")
    assert (tmp_path / "log.1").read_bytes() == b"first second"
