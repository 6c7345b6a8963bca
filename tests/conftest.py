import pytest
from hypothesis import settings

from cotal import startup
from tests import on_windows
from tests.rig.home import Home
from tests.rig.install import LONG_ONLY, WINDOWS
from tests.rig.puppet import impatient_space
from tests.rig.space import Space

settings.register_profile("cotal", derandomize=True, deadline=None, database=None)
settings.load_profile("cotal")


def pytest_configure(config):
    if WINDOWS and config.args_source is config.ArgsSource.TESTPATHS:
        config.args = [f"tests/{name}" for name in on_windows.FILES]


# The fixtures that start a mesh for a single test, or install a release.
SLOW_FIXTURES = {"own_space", "own_team", "own_project", "trapped", "confined", "newcomer", "release"}


def pytest_itemcollected(item):
    """Marks as long each case of a host that the default run does not install, and skips what Windows lacks.

    It also marks as slow each test that uses a slow fixture.
    """
    if SLOW_FIXTURES.intersection(getattr(item, "fixturenames", ())):
        item.add_marker(pytest.mark.slow)
    if WINDOWS and (needed := on_windows.NEEDS_POSIX.get(item.originalname)):
        item.add_marker(pytest.mark.skip(f"It needs {needed}."))
    cases = item.callspec.params.values() if hasattr(item, "callspec") else ()
    if any(getattr(case, "pin", None) in LONG_ONLY for case in cases):
        item.add_marker(pytest.mark.long)


def pytest_collection_modifyitems(items):
    """Puts the files with slow tests first, so that no worker is left alone with one of them at the end."""
    slow = {item.path for item in items if item.get_closest_marker("slow") or item.get_closest_marker("hosts")}
    items.sort(key=lambda item: item.path not in slow)


def pytest_collection_finish():
    startup.finish()


@pytest.fixture(scope="session")
def shared_space():
    with Home() as home, Space(home) as space:
        yield space


@pytest.fixture
def space(shared_space, monkeypatch):
    """A real mesh that other tests use too: take names from `space.unique` or `space.persona`, and break nothing."""
    shared_space.home.enter(monkeypatch)
    return shared_space


@pytest.fixture
def own_space(monkeypatch):
    """A real mesh for this test alone, to stop, kill or fill."""
    with Home() as home, Space(home) as space:
        home.enter(monkeypatch)
        yield space


@pytest.fixture(scope="session")
def shared_impatient_space():
    with impatient_space() as space:
        yield space


@pytest.fixture
def impatient(shared_impatient_space, monkeypatch):
    """Like `space`, but mail is stuck and a turn is stalled after a second, and loops are held early."""
    shared_impatient_space.home.enter(monkeypatch)
    return shared_impatient_space
