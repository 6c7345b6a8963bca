"""The read model as a stream of events: all of it once, and then its changes in batches."""

import asyncio
from collections.abc import AsyncGenerator

import msgspec

from cotal.mesh.nursery import wait_for
from cotal.views.model import ReadModel
from cotal.views.rows import Row
from cotal.wire import limits

_FRAME_SECONDS = 0.04  # changes that come faster than this travel together
_PULSE_SECONDS = 2  # an empty event tells the page that this process has not hung
_BACKLOG = 10 * limits.VIEW_POSTS  # changes kept for a browser that is not reading; past it, it starts afresh


def _event(name: str, changes: list[tuple[str, str, Row | None]]) -> str:
    return msgspec.json.encode({"event": name, "changes": changes}).decode()


async def events(model: ReadModel) -> AsyncGenerator[str, None]:
    """Yields events that each list [table, key, row], where a null row is one that has gone."""
    pending: dict[tuple[str, str], Row | None] = {}
    changed, afresh = asyncio.Event(), True

    def on_change(table: str, before: Row | None, after: Row | None) -> None:
        nonlocal afresh
        if row := after or before:
            pending[table, row.key] = after
        if len(pending) > _BACKLOG:
            pending.clear()
            afresh = True
        changed.set()

    with model.listening(on_change):
        while True:
            if afresh:
                event = _event("everything", [(table.name, row.key, row) for table in model.tables for row in table])
            else:
                event = _event("changes", [(table, key, row) for (table, key), row in pending.items()])
            afresh = False
            pending.clear()
            changed.clear()
            yield event
            await asyncio.sleep(_FRAME_SECONDS)
            await wait_for(changed, _PULSE_SECONDS)
