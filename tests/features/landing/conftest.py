import pytest

from tests.features.landing.project import Project
from tests.rig.standin import standin_space


@pytest.fixture(scope="package")
def shared_project():
    with standin_space() as space:
        yield Project(space)


@pytest.fixture
def project(shared_project, monkeypatch):
    """A mesh on a repository that other tests use too. Each finds `main` checked out and clean, and no tree."""
    shared_project.space.home.enter(monkeypatch)
    yield shared_project
    shared_project.reset()


@pytest.fixture
def own_project(monkeypatch):
    with standin_space() as space:
        space.home.enter(monkeypatch)
        yield Project(space)
