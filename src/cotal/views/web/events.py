"""The read model as server-sent events: all of it once, and then its changes in batches."""

import asyncio
from collections.abc import AsyncIterator

import msgspec

from cotal.views.model import ReadModel
from cotal.views.rows import Row
from cotal.wire import limits

_FRAME_SECONDS = 0.04  # changes that come faster than this travel together
_BACKLOG = 10 * limits.VIEW_POSTS  # changes kept for a browser that is not reading; past it, it starts afresh


def _event(name: str, changes: list[tuple[str, str, Row | None]]) -> bytes:
    return b"retry: 1000\nevent: %b\ndata: %b\n\n" % (name.encode(), msgspec.json.encode(changes))


async def events(model: ReadModel, closing: asyncio.Event) -> AsyncIterator[bytes]:
    """Each event lists [table, key, row], where a null row is one that has gone."""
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

    async def close() -> None:
        await closing.wait()
        changed.set()

    closer = asyncio.create_task(close())
    try:
        with model.listening(on_change):
            while not closing.is_set():
                if afresh:
                    event = _event(
                        "everything", [(table.name, row.key, row) for table in model.tables for row in table]
                    )
                else:
                    event = _event("changes", [(table, key, row) for (table, key), row in pending.items()])
                afresh = False
                pending.clear()
                changed.clear()
                yield event
                await asyncio.sleep(_FRAME_SECONDS)
                await changed.wait()
    finally:
        closer.cancel()
