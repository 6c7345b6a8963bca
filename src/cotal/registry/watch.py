"""Knows who is connected right now, and corrects the presence of a connector that died without a word."""

import contextlib

import msgspec

from cotal.mesh import streams
from cotal.mesh.client import Client
from cotal.mesh.directory import presence_of
from cotal.registry.principals import Principals
from cotal.wire import control
from cotal.wire.commands import Nothing
from cotal.wire.directory import Principal
from cotal.wire.durations import now_ms
from cotal.wire.errors import CotalError
from cotal.wire.subjects import Stream


class ConnectionWatch:
    def __init__(self, client: Client, principals: Principals) -> None:
        self._client = client
        self._principals = principals

    async def is_connected(self, entry: Principal) -> bool:
        """Tells whether a connector is on the broker, even if it is suspended and does not answer."""
        try:
            await self._client.call(control.PING, Nothing(), instance=entry.id)
        except CotalError as error:
            return error.outcome == "unknown"
        return True

    async def departed(self, principal: str) -> None:
        entry = self._principals.by_id.get(principal)
        if entry and entry.has_mailbox and entry.key:
            with contextlib.suppress(CotalError):  # its heartbeats have stopped too, so readers will find out
                await self.mark_offline(entry)

    async def mark_offline(self, entry: Principal) -> None:
        link = self._client.link
        subject = link.subjects.presence(entry.id)
        record = await streams.last(link, Stream.PRESENCE, subject)
        presence = record and presence_of(record)
        if not record or not presence or presence.status == "offline" or (entry.key and await self.is_connected(entry)):
            return
        offline = msgspec.structs.replace(presence, status="offline", status_since=now_ms(), activity=None)
        unless_it_spoke_since = {"Nats-Expected-Last-Subject-Sequence": str(record.seq)}
        await link.request(subject, msgspec.json.encode(offline), unless_it_spoke_since)
