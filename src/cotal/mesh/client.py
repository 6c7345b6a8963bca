"""A principal's whole reach on the mesh, short of reading a mailbox."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator
from datetime import datetime

import msgspec
from msgspec import Struct

from cotal.mesh.directory import Directory
from cotal.mesh.endpoints import Caller
from cotal.mesh.link import Link
from cotal.wire import control, registry
from cotal.wire.authority import is_manager
from cotal.wire.channels import transcript_channel
from cotal.wire.commands import Nothing
from cotal.wire.directory import Member, Principal
from cotal.wire.durations import correct_clock
from cotal.wire.errors import CotalError
from cotal.wire.keys import Credential, NKey
from cotal.wire.login import Login
from cotal.wire.subjects import JS, Stream

_CLOCK_SECONDS = 30  # between readings, since this machine's clock may be put right meanwhile
_CLOCK_TOLERANCE_SECONDS = 3

_RETRY_SECONDS = 0.2


class Client:
    def __init__(self, link: Link, call: Caller) -> None:
        self.link = link
        self.call = call
        self.directory = Directory(link)

    async def roster(self) -> list[Member]:
        """Returns the directory's roster, with what blocked agents wait for as far as this principal may see it."""
        rows = await self.directory.roster()
        return await asyncio.gather(*map(self.with_dialog, rows)) if any(r.status == "waiting" for r in rows) else rows

    async def with_dialog(self, row: Member) -> Member:
        """Adds a permission prompt's arguments to a blocked agent's activity, if we may read its transcript."""
        if row.presence and row.status == "waiting" and (details := await self.dialog_details(row.entry)):
            return msgspec.structs.replace(row, presence=msgspec.structs.replace(row.presence, activity=details))
        return row

    async def dialog_details(self, agent: Principal) -> str:
        """Asks a blocked agent what it waits for. Returns "" if we may not know, or it does not answer."""
        with contextlib.suppress(CotalError):
            if (await self.directory.me()).rights.may_read(transcript_channel(agent.name)):
                return (await self.call(control.DIALOG, Nothing(), instance=agent.id)).details
        return ""

    async def enrol(self, applicant: registry.Applicant) -> tuple[Principal, Login]:
        """Makes a new principal. Its private key is made here and never travels."""
        key = NKey("user")
        enrolled = await self._enrol(registry.Enrolment(applicant=applicant, public_key=key.public))
        return enrolled.entry, msgspec.structs.replace(self.link.login, credential=Credential(enrolled.jwt, key))

    async def _enrol(self, enrolment: registry.Enrolment) -> registry.Enrolled:
        """Calls the registry. A manager whose answer was lost asks until it has it, or the name would stay taken."""
        in_doubt = False
        while True:
            try:
                return await self.call(registry.ENROL, enrolment)
            except CotalError as error:
                in_doubt = in_doubt or error.outcome == "unknown"
                if not (in_doubt and error.retryable and is_manager(self.link.login.credential.holder)):
                    raise
            await self.link.up.wait()
            await asyncio.sleep(_RETRY_SECONDS)

    async def release(self, login: Login) -> None:
        """Revokes a credential that `enrol` made. A lasting name keeps its mail."""
        await self.call(registry.RELEASE, registry.Release(id=login.id, key=login.credential.key.public))


@contextlib.asynccontextmanager
async def connect(login: Login) -> AsyncIterator[Client]:
    async with Link(login) as link, (call := Caller(link)).listening():
        if login.tls:  # without it, the broker is on this machine
            await _read_clock(link)
            link.nursery.start(_follow_clock(link))
        yield Client(link, call)


class _Stamped(Struct):
    ts: datetime | None = None


async def _read_clock(link: Link) -> None:
    """Adopts the broker's time. With a wrong clock we would take every peer for gone, and fresh mail for expired."""
    with contextlib.suppress(CotalError):  # the last reading stands
        before = time.time()
        reply = await link.request(f"{JS}.STREAM.INFO.{Stream.DIRECTORY}", timeout=1)
        theirs, ours = msgspec.json.decode(reply.data, type=_Stamped).ts, time.time()
        if theirs and abs(ours - before) < _CLOCK_TOLERANCE_SECONDS:  # or we slept in between
            ahead = theirs.timestamp() - ours
            correct_clock(int(ahead * 1000) if abs(ahead) > _CLOCK_TOLERANCE_SECONDS else 0)


async def _follow_clock(link: Link) -> None:
    while True:
        await asyncio.sleep(_CLOCK_SECONDS)
        await _read_clock(link)
