"""Follows each page of mail from the moment that a host is given it until its model is known to have it.

This is the delivery guarantee, for every host. Only the model's answer to a request that held a page clears its mail:
a host drops queued text on an interrupt without a word, a hook can time out, and a request can fail.
"""

import re
from collections.abc import Hashable
from typing import Literal

from cotal.inbox.paging import Page

# queued: sent to the host as input, which may start the next turn.   refused: the host did not take that input.
# returned: in the result of a tool or a hook.   entered: in the conversation, so the next request holds it.
Stage = Literal["queued", "refused", "returned", "entered"]
Outcome = Literal["read", "unread", "kept"]  # kept: unread, and still in the conversation
PageEvent = Literal["entered", "results_entered", "answered", "refused", "kept", "turn_ended", "lost"]

# An event that a row leaves out changes nothing.
TRANSITIONS: dict[Stage, dict[PageEvent, Stage | Outcome]] = {
    "queued": {"entered": "entered", "refused": "refused", "lost": "unread"},
    "refused": {"entered": "entered", "turn_ended": "unread", "lost": "unread"},
    "returned": {"entered": "entered", "results_entered": "entered", "turn_ended": "unread", "lost": "unread"},
    "entered": {"answered": "read", "kept": "kept", "turn_ended": "unread", "lost": "unread"},
}


_END_CHARS = 120
_CUT_NOTE = re.compile(r"truncated|saved to")


class PageTracker:
    def __init__(self) -> None:
        self._pages: dict[Hashable, tuple[Page, Stage]] = {}

    def add(self, key: Hashable, page: Page, stage: Stage) -> None:
        self._pages[key] = (page, stage)

    def at(self, *stages: Stage) -> list[Hashable]:
        """Returns the keys of the pages that are at one of these stages."""
        return [key for key, (_, stage) in self._pages.items() if stage in stages]

    def text(self, key: Hashable) -> str:
        return self._pages[key][0].text

    def cut_in(self, result: str) -> list[Hashable]:
        """Returns the keys of the returned pages of which a host has kept only one end, or only a note."""

        def is_cut(page: str) -> bool:
            has_an_end = page[:_END_CHARS] in result or page[-_END_CHARS:] in result
            return page not in result and (has_an_end or bool(_CUT_NOTE.search(result)))

        return [key for key in self.at("returned") if is_cut(self.text(key))]

    def advance(self, event: PageEvent, keys: list[Hashable] | None = None) -> list[tuple[Page, Outcome]]:
        """Applies an event to the pages with these keys, or to all. Returns those whose journey is over."""
        finished: list[tuple[Page, Outcome]] = []
        for key in [key for key in self._pages if keys is None or key in keys]:
            page, stage = self._pages[key]
            match TRANSITIONS[stage].get(event, stage):
                case "read" | "unread" | "kept" as outcome:
                    del self._pages[key]
                    finished.append((page, outcome))
                case following:
                    self._pages[key] = (page, following)
        return finished
