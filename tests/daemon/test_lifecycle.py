from msgspec.structs import replace

from cotal.daemon import lifecycle, moves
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
