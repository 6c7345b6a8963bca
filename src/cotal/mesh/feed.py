"""The feed: the broker's copy of each message as a stream stores it. Admins, observers and managers may follow it."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable

from nats.aio.msg import Msg

from cotal.mesh.link import Link
from cotal.mesh.streams import Record, record_of
from cotal.wire.subjects import Stream

Take = Callable[[Record], Awaitable[None]]


def follow(link: Link, streams: Iterable[Stream], take: Take) -> contextlib.AbstractAsyncContextManager[None]:
    """Passes each new record to `take`. What is stored while the link is down is missed: see `Link.on_change`."""
    return follow_subjects(link, map(link.subjects.all, streams), take)


@contextlib.asynccontextmanager
async def follow_subjects(link: Link, subjects: Iterable[str], take: Take) -> AsyncIterator[None]:
    async def on_copy(copy: Msg) -> None:
        await take(record_of(copy))

    async with contextlib.AsyncExitStack() as stack:
        for subject in subjects:
            await stack.enter_async_context(link.listen(link.subjects.copies_of(subject), on_copy))
        yield


def watch_streams(link: Link, streams: Iterable[Stream]) -> contextlib.AbstractAsyncContextManager[asyncio.Event]:
    """Yields an event that is set whenever one of these streams may have been written to."""
    return watch_subjects(link, map(link.subjects.all, streams))


@contextlib.asynccontextmanager
async def watch_subjects(link: Link, subjects: Iterable[str]) -> AsyncIterator[asyncio.Event]:
    """Yields an event that is set whenever something may have been stored on one of these subjects."""
    changed = asyncio.Event()

    async def on_copy(_: Msg) -> None:
        changed.set()

    with link.watching_changes(changed.set):
        async with contextlib.AsyncExitStack() as stack:
            for subject in subjects:
                await stack.enter_async_context(link.listen(link.subjects.copies_of(subject), on_copy))
            yield changed
