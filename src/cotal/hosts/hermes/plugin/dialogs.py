"""Follows the dialogs of Hermes's terminal UI, and answers them as its keys do. It has no hook that could."""

import itertools
from typing import Any

from .link import ConnectorLink

# The UI keeps an open dialog in one of these attributes, with the queue that its answer goes into.
_DIALOGS = ("_approval_state", "_clarify_state")


class TerminalDialogs:
    def __init__(self, cli: Any, link: ConnectorLink) -> None:
        self._cli = cli
        self._link = link
        self._keys = itertools.count()
        self._open: dict[str, tuple[int, dict[str, Any]]] = {}  # by attribute

        def set_attribute(ui: object, name: str, value: Any) -> None:
            object.__setattr__(ui, name, value)
            if name in _DIALOGS:
                self._changed(name, value)

        cli.__class__ = type(type(cli).__name__, (type(cli),), {"__setattr__": set_attribute})

    def _changed(self, name: str, state: dict[str, Any] | None) -> None:
        if before := self._open.pop(name, None):
            self._link.notify("dialog/closed", key=before[0])
        if state:
            self._open[name] = (key := next(self._keys), state)
            shown = {field: state.get(field) for field in ("command", "description", "question", "choices")}
            self._link.notify("dialog/opened", key=key, **shown)

    def answer(self, key: int, text: str) -> bool:
        """Answers a dialog, and returns whether it was still open."""
        for name, (open_key, state) in self._open.copy().items():
            if open_key == key and state["response_queue"].empty():
                setattr(self._cli, name, None)
                self._cli._clarify_freetext &= name != "_clarify_state"
                state["response_queue"].put(text)
                self._cli._invalidate()
                return True
        return False
