"""A principal's whole reach on the mesh, short of reading a mailbox."""

import contextlib
from collections.abc import AsyncIterator

import msgspec

from cotal.features.endpoints.contract import EndpointDescription
from cotal.mesh.clock import follow_clock, read_clock
from cotal.mesh.directory import Directory
from cotal.mesh.endpoints import Caller
from cotal.mesh.link import Link
from cotal.wire import registry
from cotal.wire.directory import Entry
from cotal.wire.keys import Credential, Key
from cotal.wire.login import Login
from cotal.wire.rights import Rights


class Client:
    def __init__(self, link: Link, call: Caller) -> None:
        self.link = link
        self.call = call
        self.directory = Directory(link)
        self.surfaces: dict[
            str, tuple[EndpointDescription, Rights]
        ] = {}  # the endpoints described so far, and under what rights

    async def enrol(self, applicant: registry.Applicant) -> tuple[Entry, Login]:
        """Makes a new principal. Its private key is made here and never travels."""
        key = Key("user")
        enrolled = await self.call(registry.ENROL, registry.Enrolment(applicant=applicant, public_key=key.public))
        return enrolled.entry, msgspec.structs.replace(self.link.login, credential=Credential(enrolled.jwt, key))

    async def release(self, login: Login) -> None:
        """Revokes a credential that `enrol` made. A lasting name keeps its mail."""
        await self.call(registry.RELEASE, registry.Release(id=login.id, key=login.credential.key.public))


@contextlib.asynccontextmanager
async def connect(login: Login) -> AsyncIterator[Client]:
    async with Link(login) as link, Caller(link) as call:
        if login.tls:  # without it, the broker is on this machine
            await read_clock(link)
            link.tasks.start(follow_clock(link))
        yield Client(link, call)
