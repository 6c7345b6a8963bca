"""One connection to the broker that heals itself, and the request patterns built on it."""

import asyncio
import collections
import contextlib
import itertools
import os
import ssl
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import Any, Self

import nats.errors
from nats.aio.msg import Msg
from nats.aio.subscription import Subscription

from cotal.mesh.connection import NatsConnection
from cotal.mesh.nursery import Nursery, log, wait_for
from cotal.mesh.tls import client_context
from cotal.wire.errors import CotalError
from cotal.wire.login import OPEN_USER, Login
from cotal.wire.subjects import Subjects

Handler = Callable[[Msg], Awaitable[None]]
Headers = dict[str, str]

OUTAGE_SECONDS = 15  # outlasts a broker restart or a change of cluster leader


class NoResponders(CotalError):
    """Nothing listens on the subject, or this account does not import it. The broker does not say which."""

    def __init__(self, login: Login) -> None:
        other = ", or this node is cut off from the rest of the cluster" if len(login.servers) > 1 else ""
        super().__init__(f"The broker refused the request: this credential may not make it{other}.", "unavailable")


class Unanswered(CotalError):
    def __init__(self) -> None:
        super().__init__("The broker did not answer: check `cotal status`.", "deadline-exceeded", "unknown")


def status_of(reply: Msg) -> str | None:
    """Returns the broker's status code, if this is a status line and not a message."""
    headers = reply.headers or {}
    stored = reply.data or reply.reply or "Nats-Sequence" in headers  # a writer can set a Status header of its own
    return None if stored else headers.get("Status")


class Link:
    """A connection. `async with` connects or raises, and it then reconnects for as long as the block lasts."""

    def __init__(self, login: Login, **options: Any) -> None:
        self.login = login
        self.id = login.id
        self.subjects = Subjects(login.space)
        self.nursery = Nursery()
        self.up = asyncio.Event()
        self.issue: CotalError | None = None
        self.on_change: list[Callable[[], None]] = []  # called when the link goes up or down
        self._options = options
        self._servers = collections.deque(login.servers)
        self._client = NatsConnection()
        self._down_since = time.monotonic()
        self._inbox = f"_INBOX.{os.urandom(9).hex()}"
        self._serial = itertools.count()
        self._waiting: dict[str, Callable[[Msg | None], None]] = {}
        self._listeners: dict[tuple[str, str, Handler], Subscription | None] = {
            (f"{self._inbox}.*", "", self._on_reply): None
        }

    async def __aenter__(self) -> Self:
        await self._connect()
        await self.nursery.__aenter__()
        self.nursery.start(self._keep_connected())
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            await self.nursery.__aexit__(kind, error, traceback)
        finally:
            await self._hang_up()

    async def _hang_up(self) -> None:
        with contextlib.suppress(OSError, nats.errors.Error):
            await self._client.close()

    async def _connect(self) -> None:
        if self.login.locate and (moved := self.login.locate(self.login)) != self.login:
            self.login, self._servers = moved, collections.deque(moved.servers)
        issues = []
        for _ in self.login.servers:
            server = self._servers[0]
            self._servers.rotate(-1)  # after a break, the node that broke is the last to be tried
            try:
                await self._connect_to(server)
            except (OSError, nats.errors.Error) as error:
                issues.append(self._explain(server, error))
                self.issue = min(issues, key=lambda issue: issue.code == "unavailable")
                self._client.close_socket()
            else:
                self.issue = None
                self.up.set()
                return self._changed()
        raise self.issue or CotalError("No broker address is set: run `cotal up`.", "unavailable")

    async def _connect_to(self, server: str) -> None:
        client = self._client = NatsConnection()

        async def complain(error: Exception) -> None:
            if isinstance(error, OSError | nats.errors.Error):
                log.debug("NATS: %r", error)
            else:
                log.error("A message handler failed", exc_info=error)

        server = server.replace("nats://", "tls://") if self.login.tls or self.login.pin else server
        secure: dict[str, Any] = {"tls": client_context(self.login.pin)} if server.startswith("tls:") else {}
        shared: dict[str, Any] = {"user": OPEN_USER, "password": self.login.token} if self.login.token else {}
        await client.connect(
            server,
            name=self.id,
            allow_reconnect=False,  # we start afresh instead: nats-py gives up for good after some server errors
            max_reconnect_attempts=1,  # these two govern the first attempt too, which would last two minutes
            reconnect_time_wait=0,
            error_cb=complain,
            connect_timeout=5,
            ping_interval=2 if len(self._servers) > 1 else 5,  # worth it only with another node to go to
            max_outstanding_pings=2,
            user_jwt_cb=lambda: self.login.credential.jwt.encode(),
            signature_cb=lambda nonce: self.login.credential.key.sign(nonce.encode()),
            **secure,
            **shared | self._options,
        )
        client.shrink_reads()
        while absent := [key for key, subscription in self._listeners.items() if subscription is None]:
            self._listeners[absent[0]] = await client.subscribe(*absent[0])

    def _explain(self, server: str, error: Exception) -> CotalError:
        if "authentication timeout" in str(error).lower():
            return CotalError(f"The login at {server} did not finish in time: try again.", "unavailable")
        if "authoriz" in str(error).lower() or "authenticat" in str(error).lower():
            return CotalError(f"The broker at {server} refused {self._refused()}.", "unauthenticated")
        if isinstance(error, ssl.SSLCertVerificationError):
            return CotalError(
                f"The broker at {server} has the wrong certificate ({error.verify_message.rstrip('.')}), "
                "so it was sent nothing: check the address, or ask for a new link.",
                "unauthenticated",
            )
        if isinstance(error, nats.errors.SecureConnWantedError):
            return CotalError(f"The broker at {server} offers no TLS, and this login requires it.", "unavailable")
        fix = "check the network, and that the mesh is up" if self.login.tls else "start the mesh with `cotal up`"
        return CotalError(f"No broker answers at {server}: {fix}.", "unavailable")

    def _refused(self) -> str:
        """Says what was refused and what to do, as far as can be known here, since the broker gives no reason."""
        credential = self.login.credential
        if credential.expires is not None:
            state = "expired" if credential.expires <= time.time() else "been used or revoked"
            return f"this invitation, which has {state}: ask for a new one"
        if self.login.token or credential.jwt.endswith("."):
            return "this link: its token is wrong or missing, so ask for a link from `cotal invite`"
        return (
            "this credential: it was revoked or suspended, has expired or belongs to another mesh, "
            "so start the agent again, run `cotal login` if you signed in, or get a new credential or invitation"
        )

    async def _keep_connected(self) -> None:
        while True:
            await self._client.lost.wait()
            self.up.clear()
            self._down_since = time.monotonic()
            self.issue = CotalError("The link to the broker is down, and is being retried.", "unavailable")
            self._listeners = dict.fromkeys(self._listeners)
            for deliver in list(self._waiting.values()):
                deliver(None)
            self._changed()
            await self._hang_up()
            said = ""
            while not self.up.is_set():
                try:
                    await self._connect()
                except CotalError as error:
                    if said != (said := str(error)):
                        log.info("%s", error)
                    hopeful = error.code == "unavailable" and time.monotonic() - self._down_since < 60
                    await asyncio.sleep(0.2 if hopeful else 1)

    @contextlib.contextmanager
    def watching_changes(self, callback: Callable[[], None]) -> Iterator[None]:
        """Calls back whenever the link goes up or down, for the length of the block."""
        self.on_change.append(callback)
        try:
            yield
        finally:
            self.on_change.remove(callback)

    def _changed(self) -> None:
        for callback in list(self.on_change):
            callback()

    async def reconnect(self) -> bool:
        """Drops the connection and says whether a new one came up within a few seconds."""
        self.up.clear()
        self._client.lost.set()
        return await wait_for(self.up, 5)

    async def ready(self) -> None:
        """Waits out a short outage, and raises the cause of a long one at once."""
        if not self.up.is_set():
            left = self._down_since + OUTAGE_SECONDS - time.monotonic()
            if not await wait_for(self.up, max(left, 0)):
                raise self.issue or Unanswered()

    async def publish(self, subject: str, data: bytes = b"", reply: str = "", headers: Headers | None = None) -> None:
        """Publishes without waiting. What is published while the link is down is dropped."""
        if self._client.is_connected:
            await self._client.publish(subject, data, reply, headers)

    async def subscribe(self, subject: str, handler: Handler, group: str = "") -> None:
        """Subscribes for as long as the link lasts, across reconnects. The handler takes one message at a time."""
        key = (subject, group, handler)
        self._listeners[key] = None
        if self.up.is_set() and self._client.is_connected:
            self._listeners[key] = await self._client.subscribe(*key)

    @contextlib.asynccontextmanager
    async def listen(self, subject: str, handler: Handler, group: str = "") -> AsyncIterator[None]:
        """Subscribes for the length of the block."""
        try:
            await self.subscribe(subject, handler, group)
            yield
        finally:
            if subscription := self._listeners.pop((subject, group, handler)):
                with contextlib.suppress(nats.errors.Error):
                    await subscription.unsubscribe()

    async def flush(self) -> None:
        """Returns once the broker has seen all that was sent so far, subscriptions included."""
        with contextlib.suppress(NoResponders):
            await self.request(f"{self._inbox}.nobody.listens")

    def new_inbox(self) -> str:
        return f"{self._inbox}-{next(self._serial)}"

    async def _on_reply(self, reply: Msg) -> None:
        if deliver := self._waiting.get(reply.subject):
            deliver(reply)

    @contextlib.contextmanager
    def replies(self, deliver: Callable[[Msg | None], None]) -> Iterator[str]:
        """Yields a reply subject whose messages go to `deliver`, which gets None if the link drops."""
        inbox = f"{self._inbox}.{next(self._serial)}"
        self._waiting[inbox] = deliver
        try:
            yield inbox
        finally:
            del self._waiting[inbox]

    async def request(self, subject: str, data: bytes = b"", headers: Headers | None = None, timeout: float = 5) -> Msg:
        """Sends a request and returns its one reply. Raises NoResponders or Unanswered."""
        await self.ready()
        loop = asyncio.get_running_loop()
        answered: asyncio.Future[Msg | None] = loop.create_future()

        def deliver(reply: Msg | None) -> None:
            if not answered.done():
                answered.set_result(reply)

        timer = loop.call_later(timeout, deliver, None)
        try:
            with self.replies(deliver) as inbox:
                await self.publish(subject, data, inbox, headers)
                reply = await answered
        finally:
            timer.cancel()
        if reply is None:
            raise Unanswered
        if status_of(reply) == "503":
            raise NoResponders(self.login)
        return reply
