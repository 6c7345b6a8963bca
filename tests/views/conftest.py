import pytest

from cotal.views.controller import Controller
from cotal.views.watcher import watch
from tests.rig.home import Home
from tests.rig.space import Space
from tests.rig.standin import configure


@pytest.fixture(scope="session")
def shared_watched():
    with Home() as home:
        configure(home)
        home.write(".cotal/config.json", '{"mail": {"stuckAfter": "1s"}}')
        with Space(home) as space:
            yield space


@pytest.fixture
def mesh(shared_watched, monkeypatch):
    """A mesh that the views' tests share. Its host is the stand-in, and mail counts as stuck after a second."""
    shared_watched.home.enter(monkeypatch)
    return shared_watched


@pytest.fixture
async def controller(mesh):
    async with watch(mesh.login()) as watcher:
        yield Controller(watcher)
