"""What the daemon asks of the broker's system account: changes to accounts, who is connected, and its health."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable

import msgspec
from msgspec import Struct
from nats.aio.msg import Msg

from cotal.mesh.link import Link
from cotal.mesh.streams import ApiReply, retry
from cotal.wire.errors import CotalError


class _Client(Struct):
    name: str = ""
    acc: str = ""


class _AccountStats(Struct):
    account_statz: list[_Client] | None = None


class _UsageReport(Struct):
    data: _AccountStats


class _AccountList(Struct):
    data: list[str] | None = None


class _Disconnect(Struct):
    client: _Client


class Accounts:
    """Changes accounts, over a link in the system account. An open broker has none to change."""

    def __init__(self, link: Link, *, open_mesh: bool, nodes: int = 1) -> None:
        self._link = link
        self._nodes = nodes
        self._open = open_mesh

    async def _claims(self, verb: str, jwt: str) -> None:
        if not self._open:
            reply = await retry(lambda: self._link.request(f"$SYS.REQ.CLAIMS.{verb}", jwt.encode()))
            if error := msgspec.json.decode(reply.data, type=ApiReply).error:
                raise CotalError(f"The broker refused an account: {error.description}.", "internal", "unknown")

    async def push(self, jwt: str) -> None:
        await self._claims("UPDATE", jwt)

    async def delete(self, jwt: str) -> None:
        """Deletes an account, except in a cluster, where a node that was away would bring its older copy back."""
        if self._nodes == 1:
            await self._claims("DELETE", jwt)

    async def missing(self, accounts: set[str]) -> set[str]:
        """Returns those of these accounts that the broker does not have."""
        if self._open:
            return set()
        reply = await retry(lambda: self._link.request("$SYS.REQ.CLAIMS.LIST"))
        return accounts.difference(msgspec.json.decode(reply.data, type=_AccountList).data or ())

    async def connected(self) -> set[str]:
        """Returns the accounts that have a connection, on the nodes that answer."""
        accounts: set[str] = set()
        replies: asyncio.Queue[Msg | None] = asyncio.Queue()
        with self._link.replies(replies.put_nowait) as inbox, contextlib.suppress(TimeoutError):
            await self._link.publish("$SYS.REQ.ACCOUNT.PING.STATZ", b"", inbox)
            async with asyncio.timeout(2):
                for _ in range(self._nodes):
                    if (reply := await replies.get()) and reply.data:
                        usage = msgspec.json.decode(reply.data, type=_UsageReport).data
                        accounts.update(account.acc for account in usage.account_statz or ())
        return accounts

    @contextlib.asynccontextmanager
    async def disconnects(self, notify: Callable[[str, str], None]) -> AsyncIterator[None]:
        """Gives `notify` the id that each departing client went by, which is only a claim, and its account."""

        async def on_event(event: Msg) -> None:
            client = msgspec.json.decode(event.data, type=_Disconnect).client
            notify(client.name, client.acc)

        async with self._link.listen("$SYS.ACCOUNT.*.DISCONNECT", on_event):
            yield


class _Health(Struct):
    error: str = ""


class _HealthReport(Struct):
    data: _Health


async def broker_trouble(system: Link, name: str) -> str:
    """Returns the first thing that the broker of this name finds wrong with itself, if any."""
    reply = await system.request("$SYS.REQ.SERVER.PING.HEALTHZ", msgspec.json.encode({"server_name": name}))
    return msgspec.json.decode(reply.data, type=_HealthReport).data.error
