"""Damaged state files: what can be derived is made again, and the rest is refused by name with nothing changed."""

import contextlib
import shutil
import sqlite3

import pytest

from tests.rig.home import Home
from tests.rig.space import Space, eventually

pytestmark = pytest.mark.slow


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def flip_a_digit(data):
    middle = len(data) // 2
    return data[:middle] + (b"1" if data[middle : middle + 1] == b"0" else b"0") + data[middle + 1 :]


def assert_refused(space, file):
    """Spoils the file in several ways, and then puts it back."""
    whole = file.read_bytes()
    for damaged in (b"", bytes(len(whole)), b"\xff" * 9, whole[: len(whole) // 2], flip_a_digit(whole), None):
        file.unlink() if damaged is None else file.write_bytes(damaged)
        before = contents(space.state)
        assert str(file) in space.refused("up")
        assert contents(space.state) == before
    file.write_bytes(whole)


@pytest.fixture
def used(own_space):
    """A mesh with a post in its history, and a DM that bob has not read."""
    own_space.bob = own_space.mint("bob")
    own_space.cotal("send", "dm", "bob", "unread")
    own_space.cotal("send", "msg", "general", "posted")
    own_space.cotal("search", "posted")  # so that the index holds both
    return own_space


def assert_whole(space):
    assert "unread" in space.cotal("inbox", "--peek", "--creds", space.bob)
    assert "posted" in space.cotal("history")
    assert "posted" in space.cotal("search", "posted")
    assert "stored" in space.cotal("receipts")
    space.cotal("inbox")


def test_the_secret_and_stored_messages_are_refused_by_name(used):
    used.cotal("down")
    assert_refused(used, used.state / "store/secret")
    assert_refused(used, next(used.state.glob("store/jetstream/*/streams/INST/msgs/*.blk")))
    used.up()
    assert_whole(used)


def test_a_mesh_starts_without_lost_history_once_the_operator_accepts_that(used):
    used.cotal("down")
    next(used.state.glob("store/jetstream/*/streams/CHAT/msgs/*.blk")).write_bytes(b"")
    used.cotal("down")  # a second one must not bless the damage
    assert f"delete {used.state}/store/checksums.json" in used.refused("up")
    (used.state / "store/checksums.json").unlink()
    used.up()
    used.cotal("send", "msg", "general", "afterwards")
    assert "afterwards" in used.cotal("history")


def test_a_damaged_certificate_is_refused_by_name():
    with Home() as home, Space(home, "--host", "0.0.0.0") as space:
        space.cotal("down")
        whole = (file := space.state / "store/tls.pem").read_bytes()
        for damaged in (b"", b"\xff" * 9, whole[:-80]):
            file.write_bytes(damaged)
            assert str(file) in space.refused("up", "--host", "0.0.0.0")


def test_credentials_are_written_again_while_the_mesh_runs(used):
    for name in ("store/operator.creds", "store/enroller.creds", "daemon.version"):
        (used.state / name).write_bytes(b"\xff")
    used.up()
    assert_whole(used)


@pytest.mark.parametrize("damage", [pytest.param(b"", marks=pytest.mark.long), b"\xff" * 9], ids=["emptied", "garbled"])
def test_all_that_can_be_derived_is_made_again(used, damage):
    used.cotal("down")
    derived = ("*.jwt", "meta.inf", "meta.sum", "o.dat", "index.db", "index.sqlite", "broker.conf", "checksums.json")
    for pattern in (*derived, "store/*.creds", "*.pid", "*.log", "*.version"):
        files = list(used.state.rglob(pattern))
        assert files, pattern
        for file in files:
            file.write_bytes(damage)
    for _ in range(2):
        used.up()
        assert_whole(used)
        used.cotal("down")


async def test_accounts_and_queues_come_back_after_a_crash_and_a_revoked_credential_does_not(used):
    eve = used.mint("eve")
    used.cotal("revoke", "eve")
    used.kill("broker")
    for file in used.state.rglob("*.jwt"):
        file.write_bytes(b"")
    used.up()
    assert_whole(used)
    assert "refused this credential" in used.refused("inbox", "--creds", eve)

    daemon = used.pids["daemon"]
    used.kill("broker")
    for file in used.state.rglob("meta.sum"):
        file.write_bytes(b"")
    used.up()
    await eventually(lambda: "unread" in used.run("inbox", "--peek", "--creds", used.bob).stdout)
    assert used.pids["daemon"] == daemon


@pytest.mark.long
def test_a_zeroed_page_of_the_index_is_rebuilt_when_a_query_meets_it(used):
    used.cotal("down")
    whole = (file := used.state / "store/index.sqlite").read_bytes()
    for table in ("messages", "mail", "words_CHAT_data"):
        file.write_bytes(whole)
        with contextlib.closing(sqlite3.connect(file)) as db:
            (page,) = db.execute("SELECT rootpage FROM sqlite_master WHERE name = ?", (table,)).fetchone()
        file.write_bytes(whole[: (page - 1) * 4096] + bytes(4096) + whole[page * 4096 :])
        used.up()
        assert_whole(used)
        assert used.json("status")["pids"] == used.pids
        used.cotal("down")
        with contextlib.closing(sqlite3.connect(file)) as db:
            assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def test_an_index_that_is_ahead_of_its_stream_hides_no_new_post(used):
    used.cotal("history")
    used.cotal("down")
    shutil.rmtree(next(used.state.glob("store/jetstream/*/streams/CHAT")))
    (used.state / "store/checksums.json").unlink()
    used.up()
    used.cotal("send", "msg", "general", "afterwards")
    assert "afterwards" in (history := used.cotal("history"))
    assert "posted" not in history


def test_a_damaged_record_stops_only_its_own_mesh_and_can_be_made_again(used):
    home, record = used.home, used.state / "mesh.json"
    other, custom = (
        home.write(home.root / name / ".cotal/config.json", "{}").parents[1] for name in ("other", "custom")
    )
    used.cotal("up", "--space", "renamed", cwd=custom)
    used.cotal("down", cwd=custom)
    (used.state.parent / "renamed/mesh.json").write_bytes(b"")
    (home.path / ".cotal/current-mesh").write_bytes(b"\xff")
    whole = record.read_bytes()
    try:
        for damaged in (b"", b"\xff", whole.replace(b'"space":"project"', b'"space":"qroject"')):
            record.write_bytes(damaged)
            for command in ("up", "status", "down"):
                assert f"{record} is damaged" in used.refused(command)
            assert record.read_bytes() == damaged
        assert "renamed/mesh.json is damaged" in used.refused("up", cwd=custom)
        used.cotal("up", cwd=other)
        used.cotal("send", "msg", "general", "unharmed", cwd=other)
        listing = used.run("meshes")
        assert "other" in listing.stdout and str(record) in listing.stderr
        assert str(record) in used.refused("send", "msg", "general", "to which?", cwd=home.path)
    finally:
        used.run("down", "--space", "other")
        record.unlink()
        used.cotal("up", "--space", "project")
    assert_whole(used)


def test_a_damaged_pid_file_is_refused_by_name(own_space):
    whole = (file := own_space.state / "daemon.pid").read_bytes()
    for damaged in (b"", b"\xff"):
        file.write_bytes(damaged)
        for command in ("up", "down"):
            assert f"{file} is damaged" in own_space.refused(command)
    file.write_bytes(whole)


def test_doctor_names_a_secret_that_was_damaged_while_the_mesh_runs(own_space):
    whole = (file := own_space.state / "store/secret").read_bytes()
    file.write_bytes(flip_a_digit(whole))
    assert f"{file} is damaged" in own_space.run("doctor").stdout
    assert f"{file} is damaged" in own_space.refused("backup", "backup.zip")
