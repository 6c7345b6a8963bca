import pytest

from cotal.doctor import machine
from cotal.doctor.mesh import check_mesh
from cotal.workspace.files import write_text
from cotal.workspace.meshes import Mesh
from tests.rig.home import Home


@pytest.mark.parametrize("state", ["damaged", "missing"])
async def test_an_invited_machine_hears_once_that_it_needs_a_new_credential(monkeypatch, state):
    with Home() as home:
        home.enter(monkeypatch)
        (mesh := Mesh(space="far", root=str(home.project), invitation="local.invitation1")).save()
        if state == "damaged":
            write_text(mesh.creds("operator"), "garbage", private=True)
        found = [*machine.keys(mesh), *[finding async for finding in check_mesh(mesh)]]
        (text,) = [finding.text for finding in found if finding.status == "fail"]
        assert f"machine.creds is {state}" in text and "ask for a new invitation" in text
