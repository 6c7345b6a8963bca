"""Damaged state files: what can be derived is made again, and the rest is refused by name with nothing changed."""

import pytest

from tests.rig.home import Home
from tests.rig.space import Space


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
