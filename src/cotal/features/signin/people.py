"""The grants, and the machines that are signed in under them. Each machine is kept to what both now allow."""

import asyncio
import contextlib
import itertools
import os
import re
from collections.abc import Awaitable, Callable

from msgspec import Struct
from msgspec.structs import replace

from cotal.features.signin.client import OidcClient
from cotal.features.signin.contract import (
    CutOff,
    Grant,
    GrantList,
    GrantName,
    GrantRow,
    Person,
    SignInRequest,
    granted_rights,
    within,
)
from cotal.mesh.nursery import Nursery, log
from cotal.mesh.tables import Table
from cotal.registry.enrolment import check_applicant
from cotal.registry.service import Registry
from cotal.wire.authority import belongs_to_guest
from cotal.wire.commands import Nothing
from cotal.wire.directory import Principal
from cotal.wire.durations import now_ms
from cotal.wire.errors import CotalError
from cotal.wire.names import OPERATOR_ID, REGISTRY_ID, did_you_mean, digest, name_key, owner_of, quote
from cotal.wire.registry import Applicant
from cotal.wire.rights import Rights

_LONGEST_PAUSE_SECONDS = 600  # between two checks with the provider


class _StoredGrants(Struct, frozen=True):
    """All of one issuer's grants. They are one record, since the broker can bring back a deleted one after a crash."""

    grants: tuple[Grant, ...]
    given_by: dict[str, str] = {}
    version: int = 1


class _SignIn(Struct, frozen=True):
    """What is stored about a signed-in machine. Only the registry can read it."""

    person: Person
    refresh_token: str | None
    confirmed_at: int  # when the provider last vouched for the person
    version: int = 1


class People:
    def __init__(self, registry: Registry, issuer: str, oidc: OidcClient) -> None:
        self._principals = registry.principals
        self._enrolments = registry.enrolments
        self._issuer = issuer
        self._oidc = oidc
        self._lifetime = registry.mesh.credential_seconds
        self._pause = min(self._lifetime / 10, _LONGEST_PAUSE_SECONDS)
        self._grant_table = Table(registry.client.link, registry.admin, "grants", _StoredGrants)
        self._sign_in_table = Table(registry.client.link, registry.admin, "signins", _SignIn)
        self._grants: dict[str, Grant] = {}
        self._given_by: dict[str, str] = {}
        self._granting = asyncio.Lock()
        self._sign_ins: dict[str, _SignIn] = {}  # by the machine's id

    async def load(self, *, restored: bool) -> None:
        stored = (await self._grant_table.load()).get(digest(self._issuer, 16), _StoredGrants(()))
        self._sign_ins = await self._sign_in_table.load()
        grants = {name_key(grant.name): grant for grant in stored.grants}
        await self._save_grants(grants, {} if restored else stored.given_by)

    async def grant(self, caller: str, grant: Grant) -> CutOff:
        check_applicant(Applicant(name=grant.name, rights=grant.rights))
        if not grant.value.strip():
            raise CotalError(f"--{grant.claim} is empty: say whom the grant is for.")
        async with self._granting:
            key = name_key(grant.name)
            return await self._save_grants(self._grants | {key: grant}, self._given_by | {key: caller})

    async def revoke(self, caller: str, request: GrantName) -> CutOff:
        async with self._granting:
            grants = dict(self._grants)
            if not grants.pop(name_key(request.name), None):
                hint = did_you_mean(request.name, [one.name for one in grants.values()]) or " See `cotal actor list`."
                raise CotalError(f"There is no grant {quote(request.name)}.{hint}", "not-found")
            return await self._save_grants(grants, self._given_by)

    async def _save_grants(self, grants: dict[str, Grant], given_by: dict[str, str]) -> CutOff:
        """Stores the grants, and then acts on them. A change that could not be stored can be asked for again."""
        await self._grant_table.put(digest(self._issuer, 16), _StoredGrants(tuple(grants.values()), given_by))
        self._grants, self._given_by = grants, given_by
        return CutOff(names=await self._enforce())

    def _giver(self, grant: Grant) -> str | None:
        """Returns the id that gave a grant. With none it is suspended: by a restore, or because that id is cut off."""
        giver = self._principals.by_id.get(self._given_by.get(name_key(grant.name), ""))
        return giver.id if giver and not (giver.retired or giver.suspended_key) else None

    async def list_grants(self, caller: str, _: Nothing) -> GrantList:
        people = {entry.name: self._sign_ins[entry.id].person for entry in self._machines() if entry.key}
        return GrantList(
            grants=tuple(
                GrantRow(
                    grant=grant,
                    machines=tuple(name for name, person in people.items() if grant.covers(person)),
                    suspended=self._giver(grant) is None,
                )
                for grant in self._grants.values()
            )
        )

    async def admit(self, person: Person, refresh_token: str | None, request: SignInRequest, key: str) -> Principal:
        """Enrols a machine of a person whom a grant covers. One that was signed in before gets its id and mail back."""
        owner = f"u{digest(repr((person.issuer, person.subject)), 20)}"
        async with self._enrolments.naming:
            if (rights := granted_rights(self._grants.values(), person)) is None:
                raise CotalError(
                    f"The provider knows you as {quote(person.subject, 255)}, and no grant covers you: "
                    "ask the operator for `cotal actor grant NAME --sub` with that.",
                    "permission-denied",
                )
            givers = {self._giver(grant): grant.name for grant in self._grants.values() if grant.covers(person)}
            if None in givers:
                raise CotalError(
                    f"The grant {givers[None]} is suspended: ask the operator to give it again.", "permission-denied"
                )
            before = self._principals.by_id.get(request.before or "")
            if not (before and before.machine == before.id and owner_of(before.id) == owner and not before.retired):
                before = None
            machine = before.id if before else f"{owner}.owner{os.urandom(4).hex()}"
            entry = Principal(
                id=machine,
                name=before.name if before else self._free_name(person, request.machine),
                kind="person",
                rights=rights,
                key=key,
                lasting=True,
                held_by=REGISTRY_ID,
                machine=machine,
                invited_by=next((giver for giver in givers if giver != OPERATOR_ID), OPERATOR_ID),
                enrolled_at=now_ms(),
                expires_at=self._principals.new_expiry(),
            )
            await self._save(machine, _SignIn(person, refresh_token, now_ms()))
            await self._principals.save(before, entry)
        await self._enforce()  # its agents may be running under a group that the person has left
        return entry

    def _free_name(self, person: Person, machine: str) -> str:
        """Names a machine after its person and its host name, as in ada-laptop."""
        own = (grant.name for grant in self._grants.values() if grant.claim != "group" and grant.covers(person))
        who = next(own, (person.email or person.subject).partition("@")[0])
        stem = re.sub(r"[^\w.-]+", "_", f"{who[:24]}-{machine.partition('.')[0][:24]}")
        names = itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(2)))
        return next(name for name in names if name_key(name) not in self._principals.by_name)

    async def log_out(self, caller: str, _: Nothing) -> None:
        if (sign_in := self._sign_ins.get(caller)) is None:
            raise CotalError("This credential is not from a sign-in: `cotal revoke` ends it.", "failed-precondition")
        await self._save(caller, replace(sign_in, refresh_token=None, confirmed_at=0))
        if sign_in.refresh_token:
            with contextlib.suppress(CotalError):  # it is forgotten here in any case
                await asyncio.to_thread(self._oidc.revoke, sign_in.refresh_token)
        await self._enforce()

    async def keep_checking(self) -> None:
        """Keeps asking the provider about each person, since only a refresh shows who has been disabled."""
        async with Nursery() as nursery:  # apart, so that a provider that hangs delays nobody's sign-out
            nursery.start(self._repeat(self._refresh_all))
            await asyncio.sleep(self._pause)
            await self._repeat(lambda: self._enforce(overdue=now_ms() - self._lifetime * 1000))

    async def _repeat(self, check: Callable[[], Awaitable[object]]) -> None:
        while True:
            try:
                await check()
            except CotalError as error:
                log.warning("Sign-ins were not checked: %s", error)
            await asyncio.sleep(self._pause)

    async def _refresh_all(self) -> None:
        await asyncio.to_thread(self._oidc.discover)  # an outage is then logged once, and not for each machine
        for machine in self._machines():
            try:
                await self._refresh(machine)
            except CotalError as error:
                log.warning("The sign-in of %s was not confirmed: %s", machine.name, error)
        await self._enforce()

    async def _refresh(self, machine: Principal) -> None:
        sign_in = self._sign_ins.get(machine.id)
        if not (sign_in and sign_in.refresh_token and machine.key):
            return None
        answer = await asyncio.to_thread(self._oidc.refresh, sign_in.refresh_token)
        if self._sign_ins.get(machine.id) is not sign_in:  # it has signed out, or in again, meanwhile
            return None
        if answer.error == "invalid_grant":
            return await self._save(machine.id, replace(sign_in, refresh_token=None, confirmed_at=0))
        if answer.error:
            raise CotalError(f"The identity provider answered {quote(answer.error)}.", "failed-precondition")
        # Before anything else can fail, because using the old token again would end the whole sign-in.
        sign_in = replace(sign_in, refresh_token=answer.refresh_token or sign_in.refresh_token)
        await self._save(machine.id, sign_in)
        person = await asyncio.to_thread(self._oidc.identify, answer, sign_in.person)
        if person.subject == sign_in.person.subject and self._sign_ins.get(machine.id) is sign_in:
            await self._save(machine.id, replace(sign_in, person=person, confirmed_at=now_ms()))
        return None

    async def _save(self, machine: str, sign_in: _SignIn) -> None:
        self._sign_ins[machine] = sign_in
        await self._sign_in_table.put(machine, sign_in)

    def _machines(self) -> list[Principal]:
        return [entry for entry in self._principals.by_name.values() if entry.id in self._sign_ins]

    async def _enforce(self, overdue: int = 0) -> tuple[str, ...]:
        """Fits every machine and its agents to the grants, and names those that it cut off.

        A machine whose person was last confirmed by the time `overdue` is signed out, and keeps its names and mail.
        """
        cut_off = []
        async with self._enrolments.naming:  # so that nothing is enrolled through a machine while it changes
            for machine in self._machines():
                sign_in = self._sign_ins[machine.id]
                ours = sign_in.person.issuer == self._issuer
                rights = granted_rights(self._grants.values(), sign_in.person) if ours else None
                enrolled = [entry for entry in self._principals.by_name.values() if entry.machine == machine.id]
                for entry in sorted(enrolled, key=lambda entry: entry is machine):  # last, so a crash repeats this
                    if rights is None or sign_in.confirmed_at <= overdue or entry.role not in (None, *rights.roles):
                        if entry.key or rights is None:
                            await self._enrolments.end(entry.id, retire=rights is None, hold=True)
                            cut_off.append(entry.name)
                    else:
                        await self._fit(entry.id, rights)
            for entry in list(self._principals.by_name.values()):
                if entry.key and belongs_to_guest(entry) and entry.machine not in self._sign_ins:
                    await self._enrolments.end(entry.id, retire=False, hold=True)  # invited before there was sign-in
            for gone in self._sign_ins.keys() - {machine.id for machine in self._machines()}:
                await self._sign_in_table.delete(gone)
                del self._sign_ins[gone]
        return tuple(cut_off)

    async def _fit(self, principal: str, bound: Rights) -> None:
        """Gives a machine its person's rights, or takes from an agent what goes beyond them."""
        async with self._principals.lock(principal):
            before = self._principals.by_id[principal]
            had = before.rights
            roles = tuple(role for role in had.roles if role in bound.roles)
            narrowed = replace(had, read=within(had.read, bound.read), post=within(had.post, bound.post), roles=roles)
            fitted = bound if before.machine == before.id else narrowed
            if fitted != had and not before.retired:
                await self._principals.set_rights(before, fitted)
