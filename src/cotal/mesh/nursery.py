"""An owner for background tasks that live as long as an `async with` block."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from typing import Any, Self, TypeVar

A = TypeVar("A")
T = TypeVar("T")

log = logging.getLogger("cotal")

_BATCH = 32


class Nursery:
    """Runs background tasks for the length of an `async with` block.

    A task that fails ends the block, which then raises that task's error. So a task must handle whatever its owner
    should survive. Unlike a TaskGroup, it cancels its tasks when the block ends, and wraps no error in a group.
    """

    def __init__(self) -> None:
        self._running: set[asyncio.Task[Any]] = set()
        self._owner: asyncio.Task[Any] | None = None  # the task that is inside the block
        self._interrupted: asyncio.Task[Any] | None = None  # the owner, once a failure has cancelled it
        self._failure: BaseException | None = None

    def start(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        task = asyncio.create_task(work)
        self._running.add(task)
        task.add_done_callback(self._finished)
        return task

    def _finished(self, task: asyncio.Task[Any]) -> None:
        self._running.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log.error("A background task failed", exc_info=error)
            self._failure = self._failure or error
            if self._owner and not self._interrupted:
                self._interrupted = self._owner
                self._owner.cancel()

    async def finish(self, task: asyncio.Task[Any], seconds: float) -> None:
        """Gives one task time to end by itself. Call it when the block is ending: no failure interrupts it any more."""
        self._owner = None
        await asyncio.wait([task], timeout=seconds)

    async def cancel(self) -> None:
        while self._running:
            for task in self._running:
                task.cancel()
            # Asked again after a while, because some library calls swallow a cancellation.
            await asyncio.wait(self._running, timeout=0.1)

    async def __aenter__(self) -> Self:
        self._owner = asyncio.current_task()
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._owner = None
        if self._interrupted and self._interrupted.uncancel() == 0 and isinstance(error, asyncio.CancelledError):
            error = None  # nobody else has asked for this cancellation
        await self.cancel()
        if self._failure and error is None:
            raise self._failure


async def wait_for(event: asyncio.Event, seconds: float | None) -> bool:
    """Waits for the event, and says whether it was set in time."""
    try:
        async with asyncio.timeout(seconds):
            return await event.wait()
    except TimeoutError:
        return False


class Changes:
    """Wakes all who wait for a change. To miss none, await nothing between a look at the state and `wait`."""

    def __init__(self) -> None:
        self._event = asyncio.Event()

    def notify(self) -> None:
        self._event.set()  # this wakes all who wait now, although it is cleared again
        self._event.clear()

    async def wait(self, seconds: float | None = None) -> bool:
        """Waits for the next change, and says whether it came in time."""
        return await (self._event.wait() if seconds is None else wait_for(self._event, seconds))


async def first_of(*works: Awaitable[T]) -> T:
    """Returns or raises as whichever ends first does, and cancels the others. A tie goes to the first named."""
    tasks = [asyncio.ensure_future(work) for work in works]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return next(task for task in tasks if task.done()).result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def all_of(*works: Awaitable[T]) -> list[T]:
    """Lets every one end, and then raises the first error. `asyncio.gather` would leave the others running."""
    tasks = [asyncio.ensure_future(work) for work in works]
    await asyncio.gather(*tasks, return_exceptions=True)
    return [task.result() for task in tasks]


async def in_batches(work: Callable[[A], Awaitable[T]], items: Sequence[A]) -> list[T]:
    """Makes many small requests, which would be slow one by one and would flood their server all at once."""
    results: list[T] = []
    for start in range(0, len(items), _BATCH):
        results += await all_of(*map(work, items[start : start + _BATCH]))
    return results
