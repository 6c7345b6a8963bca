"""Finds the manager that has a worktree, and follows landings to their end."""

from collections.abc import AsyncIterator, Sequence

from msgspec.structs import replace

from cotal.features.landing.contract import DIFF, QUEUE, Diff, DiffRequest, Landing, QueueRequest
from cotal.mesh.managers import Managers
from cotal.wire.errors import CotalError


async def manager_of(managers: Managers, name: str) -> str | None:
    """Returns the manager that holds an agent. None means that the name may be a tree's, on the caller's machine."""
    try:
        return (await managers.locate(name))[1]
    except CotalError as error:
        if error.code != "not-found":
            raise
        return None


async def diff_pages(managers: Managers, request: DiffRequest, instance: str) -> AsyncIterator[Diff]:
    while True:
        yield (page := await managers.call(DIFF, request, instance))
        if page.next_page is None:
            return
        request = replace(request, page=page.next_page)


async def follow(managers: Managers, landings: Sequence[Landing], instance: str) -> AsyncIterator[Landing]:
    """Yields each landing whenever its state changes, until all have ended."""
    last, seen = {landing.id: landing for landing in landings}, None
    for landing in landings:
        yield landing
    while any(landing.is_open for landing in last.values()):
        queue = await managers.call(QUEUE, QueueRequest(seen), instance)
        now, seen = {landing.id: landing for landing in queue.landings}, queue.version
        for id in [id for id, landing in last.items() if landing.is_open]:
            if id not in now:
                raise CotalError(f"The queue has lost the landing of {last[id].name}: try again.", "not-found")
            if now[id] != last[id]:
                last[id] = now[id]
                yield now[id]
