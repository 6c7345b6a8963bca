"""Gets an identity onto the mesh, and keeps trying for as long as its `async with` block lasts."""

import asyncio
import contextlib
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable
from typing import NamedTuple, Self

from cotal.agent.identity import Identity
from cotal.agent.mailbox import Mailbox
from cotal.mesh.client import Client, connect
from cotal.mesh.link import Unanswered
from cotal.mesh.nursery import Changes, Nursery, log, wait_for
from cotal.mesh.outbox import Outbox
from cotal.wire.commands import A, Command, R
from cotal.wire.directory import Principal
from cotal.wire.errors import CotalError
from cotal.wire.login import Login

_RETRY_SECONDS = 2


class Joined(NamedTuple):
    client: Client
    outbox: Outbox
    mailbox: Mailbox


def _explain(error: Exception) -> CotalError:
    """Turns any failure into one that a tool or a program can be told of."""
    if isinstance(error, CotalError):
        return error
    if isinstance(error, OSError) and error.filename:
        return CotalError(f"Cannot use {error.filename}: {error.strerror}.", "failed-precondition")
    return CotalError(f"A fault in Cotal: {error!r}.", "internal")


class PeerConnection(ABC):
    def __init__(self, identity: Identity) -> None:
        self.identity = identity
        self.nursery = Nursery()
        self.on_change: list[Callable[[], None]] = []  # called at once when the peer has changed
        self.issue: CotalError | None = None
        self.stopped = asyncio.Event()
        self.joined: Joined | None = None
        self.linked = False  # connected, whether or not it has joined yet
        self._changes = Changes()
        self._attempt = asyncio.Event()  # set whenever an attempt to join has ended, either way
        self._retry = asyncio.Event()

    @abstractmethod
    def _serving(self, client: Client) -> contextlib.AbstractAsyncContextManager[None]:
        """Takes up the identity over a fresh connection, and sets `joined`."""

    async def __aenter__(self) -> Self:
        await self.nursery.__aenter__()
        self._joining = self.nursery.start(self._keep_joining())
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.stop()
        await self.nursery.finish(self._joining, 5)
        await self.nursery.__aexit__(kind, error, traceback)

    def stop(self, reason: CotalError | None = None) -> None:
        """Leaves the mesh for good."""
        if not self.stopped.is_set():
            self.issue = reason or self.current_issue
            self.stopped.set()
            self._retry.set()
            self.changed()

    async def _keep_joining(self) -> None:
        """Tries to join until it has. After that, a failure ends the block that owns this peer."""
        while not self.stopped.is_set():
            serving = False
            try:
                async with self._logged_in() as login, connect(login) as client:
                    self.linked = True
                    async with self._serving(client):
                        self.issue, serving = None, True
                        self._attempt.set()
                        self.changed()
                        await self.stopped.wait()
            except Exception as error:
                issue = _explain(error)
                if serving and not self.stopped.is_set():
                    reason = CotalError(f"{self.identity.persona.name} has left the mesh. {issue}", issue.code)
                    self.stop(reason)
                    raise reason from error
                if str(issue) != str(self.issue):
                    log.info("%s", issue, exc_info=issue.code == "internal")
                self.issue = issue
            finally:
                self.joined, self.linked = None, False
                if self.stopped.is_set() or not self._retry.is_set():  # else whoever asked meanwhile gets a fresh try
                    self._attempt.set()
            await wait_for(self._retry, _RETRY_SECONDS)
            self._retry.clear()

    @contextlib.asynccontextmanager
    async def _logged_in(self) -> AsyncIterator[Login]:
        if self.identity.login:
            yield self.identity.login
            return
        enroller = await self.identity.enroller()
        async with connect(enroller) as client:
            _, login = await client.enrol(self.identity.applicant)
        try:
            yield login
        finally:
            with contextlib.suppress(CotalError):  # the key dies with this process in any case
                async with connect(enroller) as client:
                    await client.release(login)

    def changed(self) -> None:
        for callback in self.on_change:
            callback()
        self._changes.notify()

    async def next_change(self, timeout: float | None = None) -> None:
        """Waits for the next change. So as to miss none, await nothing between looking at the state and this."""
        await self._changes.wait(timeout)

    @property
    def current_issue(self) -> CotalError | None:
        return self.issue or (self.joined.client.link.issue if self.joined else None)

    async def ready(self) -> Joined:
        """Returns the joined peer. If it has not joined, tries once more now and raises the cause."""
        if (self.joined is None or not self._attempt.is_set()) and not self.stopped.is_set():
            if self._attempt.is_set():
                self._attempt.clear()
                self._retry.set()
            await self._attempt.wait()
        if self.joined is None or self.stopped.is_set():
            raise self.issue or CotalError("This session has left the mesh.", "failed-precondition")
        return self.joined

    async def client(self) -> Client:
        return (await self.ready()).client

    @property
    def client_if_up(self) -> Client | None:
        """The connection, for work that must not wait for one."""
        return self.joined.client if self.joined and self.joined.client.link.up.is_set() else None

    async def call(self, command: Command[A, R], args: A) -> R:
        return await (await self.client()).call(command, args)

    async def reconnect(self) -> None:
        """Makes a new connection now. If that fails it raises the cause, and the peer keeps trying."""
        if self.joined and not await self.joined.client.link.reconnect():
            raise self.current_issue or Unanswered()
        await self.ready()

    async def me(self) -> Principal:
        return (await self.ready()).outbox.me
