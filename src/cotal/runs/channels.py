"""Putting a run's agents into channels, for a spawn's `join` and for a conclave, within the run's own rights."""

import asyncio
import contextlib
from collections.abc import Collection
from functools import partial

import msgspec

from cotal.lang import requests
from cotal.lang.errors import Fault
from cotal.lang.journal import JournalEntry, JournalStruct
from cotal.runs.run import ActiveRun
from cotal.wire import control, registry
from cotal.wire.channels import allows, check_channel, is_transcript
from cotal.wire.errors import CotalError


class ChannelLoan(JournalStruct, frozen=True):
    """What an agent lacks to be in a channel, and so what is taken back afterwards."""

    agent: str
    channel: str
    read: bool
    post: bool
    membership: bool


class ConclaveNotes(JournalStruct, frozen=True):
    loans: tuple[ChannelLoan, ...]


def _is_own(run: ActiveRun, channel: str) -> bool:
    """Tells whether one of the run's conclaves made the channel."""
    conclaves = run.steps(requests.ConclaveStep) if channel.startswith("conclave-") else []
    return any(not asked.channel and entry.conclave_channel(run.id) == channel for entry, asked in conclaves)


def check_may_use(run: ActiveRun, channel: str) -> None:
    if is_transcript(check_channel(channel)):
        raise Fault("L4000", f"#{channel} is a transcript, which a run cannot use.", "permission-denied")
    if not (run.head.rights.may_read(channel) or _is_own(run, channel)):
        cause = f"This run may not use #{channel}, because {run.head.starter.name}, who started it, may not read it"
        raise Fault("L4000", f"{cause}.", "permission-denied")


async def loan(run: ActiveRun, agent: str, channel: str) -> ChannelLoan:
    entry = await run.client.directory.by_id(agent)
    if entry is None or entry.key is None:
        raise Fault("L4002", f"{entry.name if entry else agent} is down, and cannot join #{channel}.", "agent-down")
    may_post = allows(run.head.rights.post, channel) or _is_own(run, channel)
    read, post = not entry.rights.may_read(channel), may_post and not allows(entry.rights.post, channel)
    return ChannelLoan(agent, channel, read, post, not entry.hears(channel))


async def lend(run: ActiveRun, loan: ChannelLoan) -> None:
    await _set_rights(run, loan, given=True)
    await _tell(run, loan, joined=True)


def conclaves_of(run: ActiveRun, handle: str) -> list[JournalEntry]:
    """Lists the conclaves that this agent is in now."""
    return [step for step, to in run.steps(requests.ConclaveStep) if step.status == "pending" and handle in to.members]


def _loans(run: ActiveRun, conclave: str) -> tuple[ChannelLoan, ...]:
    notes = run.execution.entries[conclave].external
    return msgspec.convert(notes, ConclaveNotes).loans if notes else ()


async def join_conclave(run: ActiveRun, conclave: JournalEntry, agents: Collection[str]) -> None:
    """Puts them in the conclave's channel. A loan is on disk before it is made, so a repeat is harmless."""
    key, channel = conclave.key, conclave.conclave_channel(run.id)
    wanted = [await loan(run, agent, channel) for agent in agents]
    noted = _loans(run, key)
    if fresh := [new for new in wanted if all(new.agent != old.agent for old in noted)]:
        await run.annotate(key, ConclaveNotes((*noted, *fresh)))
    for lent in _loans(run, key):
        if lent.agent in agents:
            await lend(run, lent)
    if run.execution.entries[key].status != "pending":  # it ended meanwhile
        await close_conclave(run, conclave)


async def close_conclave(run: ActiveRun, conclave: JournalEntry) -> None:
    await asyncio.gather(*(_revoke(run, lent) for lent in _loans(run, conclave.key)))


async def _revoke(run: ActiveRun, loan: ChannelLoan) -> None:
    with contextlib.suppress(CotalError):  # an agent that has ended has nothing to give back
        await run.context.outages.outlast(partial(_set_rights, run, loan, given=False))
        await run.context.outages.outlast(partial(_tell, run, loan, joined=not loan.membership))


async def _set_rights(run: ActiveRun, loan: ChannelLoan, *, given: bool) -> None:
    if loan.read or loan.post:
        read, post = (given if lent else None for lent in (loan.read, loan.post))
        rights = registry.ChannelRights(id=loan.agent, channel=loan.channel, read=read, post=post)
        await run.client.call(registry.SET_CHANNEL_RIGHTS, rights)


async def _tell(run: ActiveRun, loan: ChannelLoan, *, joined: bool) -> None:
    """Has the agent's connector join or leave. It learns its new rights from the registry's answer."""
    wanted = control.MembershipChange(channel=loan.channel, joined=joined)
    await run.client.call(control.SET_MEMBERSHIP, wanted, instance=loan.agent)
