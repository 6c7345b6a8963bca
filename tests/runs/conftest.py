import pytest

from cotal.mesh.client import connect
from tests.rig.standin import standin_space
from tests.runs.playing import Operator


@pytest.fixture(scope="module")
def module_space():
    with standin_space() as space:
        yield space


@pytest.fixture
async def operator(module_space, monkeypatch):
    module_space.home.enter(monkeypatch)
    async with connect(module_space.login()) as client:
        yield Operator(module_space, client)
