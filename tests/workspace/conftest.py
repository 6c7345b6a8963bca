import pytest

from tests.rig.home import Home
from tests.rig.space import Space

SAVED_AS = {
    "plain": lambda text: text,
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "padded": lambda text: "\n\n" + text.replace("---\n", "--- \n", 2) + "\n\n",
    "unterminated": lambda text: text.rstrip("\n"),
}


@pytest.fixture(params=SAVED_AS)
def saved_as(request):
    """One of the ways in which editors save the same text."""
    return SAVED_AS[request.param]


@pytest.fixture
def home(monkeypatch):
    """A fresh home with no mesh, which this process is in too."""
    with Home() as home:
        home.enter(monkeypatch)
        (home.project / ".cotal").mkdir()
        yield home


@pytest.fixture
def shell(home):
    """Runs commands in that home."""
    return Space(home)
