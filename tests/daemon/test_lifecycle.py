import contextlib

import pytest
from msgspec.structs import replace

from cotal import __version__
from cotal.daemon import lifecycle, moves
from cotal.wire.errors import CotalError
from cotal.workspace.meshes import Mesh, named_mesh
from tests.rig.home import Home


def test_a_renewal_starts_from_the_stored_record_and_so_keeps_a_new_marker(monkeypatch):
    """`cotal up` marks a project of 0.1.0 just before it renews the daemon, and a broker's restart saves the mesh."""
    with Home() as home:
        home.enter(monkeypatch)
        (unmarked := Mesh(space="old", root=str(home.project))).save()
        moves.set_up_project("old")
        marker = named_mesh("old").marker
        monkeypatch.setattr(lifecycle, "daemon_version", lambda _: "0.1.0")
        monkeypatch.setattr(lifecycle, "_up", lambda mesh, *_: mesh.save())
        lifecycle.renew_daemon(unmarked, print)
        assert marker and named_mesh("old") == replace(unmarked, marker=marker)


@pytest.fixture
def old_mesh(monkeypatch):
    """The record of a mesh that seems to run an older version, and that no test may stop."""
    with Home() as home:
        home.enter(monkeypatch)
        (mesh := Mesh(space="old", root=str(home.project), url="nats://127.0.0.1:1")).save()
        monkeypatch.setattr(Mesh, "running", True)
        monkeypatch.setattr(lifecycle, "daemon_version", lambda _: "0.1.0")
        monkeypatch.setattr(lifecycle, "_has_credentials", lambda _: True)
        monkeypatch.setattr(lifecycle, "_stop", lambda _, name: pytest.fail(f"The {name} was stopped."))
        yield mesh


def test_nothing_is_stopped_for_a_broker_that_cannot_start(old_mesh, monkeypatch):
    monkeypatch.setattr(lifecycle, "_needs_new_broker", lambda _: True)
    monkeypatch.setenv("COTAL_NATS_SERVER", str(old_mesh.folder / "missing"))
    with pytest.raises(CotalError, match="COTAL_NATS_SERVER"):
        lifecycle.renew_daemon(old_mesh, print)
    with pytest.raises(CotalError, match="COTAL_NATS_SERVER"):
        lifecycle.up(old_mesh, None)
    with pytest.raises(CotalError, match="COTAL_NATS_SERVER"):
        lifecycle.restart_broker(old_mesh)


@pytest.mark.parametrize("meanwhile", [None, __version__])
def test_a_daemon_that_was_stopped_or_renewed_while_we_waited_for_the_lock_is_left(old_mesh, monkeypatch, meanwhile):
    @contextlib.contextmanager
    def locked(_):
        monkeypatch.setattr(lifecycle, "daemon_version", lambda _: meanwhile)
        yield

    monkeypatch.setattr(lifecycle, "locked", locked)
    lifecycle.renew_daemon(old_mesh, pytest.fail)
