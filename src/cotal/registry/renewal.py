"""Credentials expire, and those in use are renewed.

The expiry is on a principal's account and not in its file, so a renewal needs nothing of the holder: no new file
and no reconnect. The broker enforces it, by its own clock, whether or not the daemon runs.
"""

import asyncio

from msgspec.structs import replace

from cotal.broker.signing import SigningKeys
from cotal.mesh.accounts import Accounts
from cotal.mesh.nursery import log
from cotal.registry.enrolment import Enrolments
from cotal.registry.principals import Principals
from cotal.wire.authority import is_invitation
from cotal.wire.directory import Principal
from cotal.wire.durations import now_ms
from cotal.wire.errors import CotalError

_LONGEST_PAUSE_SECONDS = 600
_DUE = 0.9  # of a lifetime left


class Renewal:
    def __init__(self, principals: Principals, enrolments: Enrolments, accounts: Accounts, keys: SigningKeys):
        self._principals = principals
        self._enrolments = enrolments
        self._accounts = accounts
        self._keys = keys

    async def run(self) -> None:
        while (lifetime := self._principals.lifetime) is not None:
            try:
                await self._sweep()
            except CotalError as error:
                log.warning("Credentials were not renewed: %s", error)
            await asyncio.sleep(min(lifetime / 10, _LONGEST_PAUSE_SECONDS))

    async def _sweep(self) -> None:
        due = list(filter(self._is_due, self._principals.by_name.values()))
        connected = await self._accounts.connected() if due else set()
        for entry in due:
            # A run connects only when it acts, and may wait for longer than a credential lasts.
            if entry.kind == "run" or self._keys.account_of(entry) in connected:
                await self._renew(entry.id)
        await self._enrolments.end_expired()

    async def used(self, principal: str, account: str) -> None:
        """Renews the credential of a client that came and went between two sweeps."""
        entry = self._principals.by_id.get(principal)
        if entry and self._is_due(entry) and self._keys.account_of(entry) == account:
            try:
                await self._renew(principal)
            except CotalError as error:
                log.warning("%s was not renewed: %s", entry.name, error)

    def _is_due(self, entry: Principal) -> bool:
        lifetime = self._principals.lifetime
        if not (lifetime and entry.key and entry.expires_at) or is_invitation(entry):
            return False
        return not _DUE <= (entry.expires_at - now_ms()) / 1000 / lifetime <= 1

    async def _renew(self, principal: str) -> None:
        """Renews a credential if it is due, and that of the machine which it was enrolled through."""
        async with self._principals.lock(principal):
            entry = self._principals.by_id[principal]
            if not self._is_due(entry) or (entry.expires_at or 0) < now_ms():
                return
            renewed = replace(entry, expires_at=self._principals.new_expiry())
            await self._principals.push(renewed)
            await self._principals.record(renewed)
        if entry.machine:
            await self._renew(entry.machine)
