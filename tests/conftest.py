import os

import pytest
from hypothesis import settings

from tests.rig.home import Home
from tests.rig.puppet import impatient_space
from tests.rig.space import Space

settings.register_profile("cotal", derandomize=True, deadline=None, database=None)
settings.load_profile("cotal")


def _enter(home, monkeypatch):
    """Puts this process in the home too, so that `cotal.join` finds its mesh and never the developer's."""
    for name in [name for name in os.environ if name.startswith(("COTAL_", "XDG_CONFIG"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(home.path))
    monkeypatch.chdir(home.project)


@pytest.fixture(scope="session")
def shared_space():
    with Home() as home, Space(home) as space:
        yield space


@pytest.fixture
def space(shared_space, monkeypatch):
    """A real mesh that other tests use too: take names from `space.unique` or `space.persona`, and break nothing."""
    _enter(shared_space.home, monkeypatch)
    return shared_space


@pytest.fixture
def own_space(monkeypatch):
    """A real mesh for this test alone, to stop, kill or fill."""
    with Home() as home, Space(home) as space:
        _enter(home, monkeypatch)
        yield space


@pytest.fixture(scope="session")
def shared_impatient_space():
    with impatient_space() as space:
        yield space


@pytest.fixture
def impatient(shared_impatient_space, monkeypatch):
    """Like `space`, but mail is stuck and a turn is stalled after a second, and loops are held early."""
    _enter(shared_impatient_space.home, monkeypatch)
    return shared_impatient_space
