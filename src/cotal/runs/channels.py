"""Putting a run's agents into channels, for a spawn's `join` and for a conclave, within the run's own rights."""

import contextlib

from cotal.lang import requests
from cotal.lang.errors import Fault
from cotal.lang.journal import Stored
from cotal.runs.run import Run
from cotal.wire import control, registry
from cotal.wire.channels import allows, check_channel, is_transcript
from cotal.wire.errors import CotalError


class Loan(Stored, frozen=True):
    """What an agent lacks to be in a channel, and so what is taken back afterwards."""

    agent: str
    channel: str
    read: bool
    post: bool
    membership: bool


class Loans(Stored, frozen=True):
    loans: tuple[Loan, ...]


def _is_own(run: Run, channel: str) -> bool:
    """Whether one of the run's conclaves made the channel."""
    conclaves = run.steps(requests.Conclave) if channel.startswith("conclave-") else []
    return any(not asked.channel and entry.conclave_channel(run.id) == channel for entry, asked in conclaves)


def check_may_use(run: Run, channel: str) -> None:
    if is_transcript(check_channel(channel)):
        raise Fault("L4000", f"#{channel} is a transcript, which a run cannot use.", "permission-denied")
    if not (run.head.rights.may_read(channel) or _is_own(run, channel)):
        cause = f"This run may not use #{channel}, because {run.head.starter.name}, who started it, may not read it"
        raise Fault("L4000", f"{cause}.", "permission-denied")


async def loan(run: Run, agent: str, channel: str) -> Loan:
    entry = await run.client.directory.by_id(agent)
    if entry is None or entry.key is None:
        raise Fault("L4002", f"{entry.name if entry else agent} is down, and cannot join #{channel}.", "agent-down")
    may_post = allows(run.head.rights.post, channel) or _is_own(run, channel)
    read, post = not entry.rights.may_read(channel), may_post and not allows(entry.rights.post, channel)
    return Loan(agent, channel, read, post, not entry.hears(channel))


async def lend(run: Run, loan: Loan) -> None:
    await _set_rights(run, loan, given=True)
    await _tell(run, loan, joined=True)


async def take_back(run: Run, loan: Loan) -> None:
    with contextlib.suppress(CotalError):  # an agent that has ended has nothing to give back
        await _set_rights(run, loan, given=False)
        await _tell(run, loan, joined=not loan.membership)


async def _set_rights(run: Run, loan: Loan, *, given: bool) -> None:
    if loan.read or loan.post:
        read, post = (given if lent else None for lent in (loan.read, loan.post))
        rights = registry.ChannelRights(id=loan.agent, channel=loan.channel, read=read, post=post)
        await run.client.call(registry.SET_CHANNEL_RIGHTS, rights)


async def _tell(run: Run, loan: Loan, *, joined: bool) -> None:
    """The connector joins or leaves by itself, and learns its new rights from the registry's answer."""
    wanted = control.Membership(channel=loan.channel, joined=joined)
    await run.client.call(control.SET_MEMBERSHIP, wanted, instance=loan.agent)
