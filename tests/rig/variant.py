"""What the conformance suite must know of a host. Each host's rig file lists its own in `VARIANTS`."""

import importlib
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass

from tests import rig
from tests.rig.home import Home
from tests.rig.model import Model
from tests.rig.script import Reply, Request
from tests.rig.terminal import ESC

FRUIT_QUESTION = {
    "question": "Which fruit?",
    "header": "Fruit",
    "options": [{"label": "Plum", "description": "Purple"}, {"label": "Quince", "description": "Yellow"}],
}


@dataclass(frozen=True, kw_only=True)
class Variant:
    """Leave a field out only where the host lacks the feature, and say so in docs/hosts.md."""

    pin: str  # in install.PINS
    agent: str  # as in --agent
    configure: Callable[[Home, Model], None]
    settings: tuple[str, ...]  # the person's own files, under their home, which a launch must leave as they are
    flags: tuple[str, ...] = ()  # --model, --variant and --opt, as far as the host takes them
    obeyed: Callable[[Request], object] = lambda _: True  # whether a request shows all of those flags
    interrupt: tuple[tuple[str, str], ...] = (("", ESC),)  # the keys that stop a turn, each after its cue on screen
    risky: Reply | None = None  # a tool call that needs the person's approval
    approve: str = "\r"
    approval_shows: str = ""  # on screen once the host takes that key
    write: Callable[[str], Reply] | None = None  # a call that writes this path
    stops_writes: bool = True  # Cotal can stop that call first
    repeats_mail: bool = False  # Cotal cannot tell that it keeps a failed prompt, so its mail is shown once more
    retries_for_minutes: bool = False  # by itself, before a rate limit fails the turn
    undo: tuple[str, ...] = ()  # the keys that take the last prompt out of the conversation
    reopens: bool = True
    clear: str | None = None  # the command that begins a new conversation
    counts_tokens: bool = True
    no_compaction: str = ""  # why `cotal compact` is refused, if it is
    question: Reply | None = None  # a tool call that asks the person FRUIT_QUESTION

    @property
    def id(self) -> str:
        return "acp" if self.agent == "acp" else self.pin


def variants() -> list[Variant]:
    names = [module.name for module in pkgutil.iter_modules(rig.__path__) if not module.name.startswith("test_")]
    return [one for name in names for one in getattr(importlib.import_module(f"tests.rig.{name}"), "VARIANTS", ())]
