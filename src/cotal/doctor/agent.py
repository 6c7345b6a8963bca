"""Why one agent is not answering: follows a message's way to its model, and stops where it is cut."""

import contextlib
from collections.abc import AsyncIterator, Sequence

from cotal.doctor.findings import Finding, fail, ok, warn
from cotal.features.approvals.contract import LIST_APPROVALS
from cotal.features.receipts import contract as receipts
from cotal.mesh.client import Client
from cotal.mesh.managers import Managers
from cotal.system.quoting import shell_quote
from cotal.wire import control, manager
from cotal.wire.authority import is_operator
from cotal.wire.commands import Nothing
from cotal.wire.directory import Member, Principal
from cotal.wire.durations import now_ms, time_since
from cotal.wire.errors import CotalError
from cotal.wire.health import TURN_FAILED, health
from cotal.wire.names import did_you_mean, quote
from cotal.wire.presence import HOST_NOT_UNDERSTOOD, Presence
from cotal.wire.text import one_line, plural

_LISTED = 5


async def diagnose(client: Client, name: str) -> AsyncIterator[Finding]:
    directory = client.directory
    entry = await directory.by_name(name)
    if entry is None or not entry.has_mailbox:
        hint = did_you_mean(name, [other.name for other in await directory.entries() if other.has_mailbox])
        raise CotalError(f"No peer is named {quote(name)}.{hint or ' See `cotal roster --all`.'}", "not-found")
    row = await client.with_dialog(await directory.status(entry))
    if is_operator(entry):
        yield ok("process", f"{entry.name} is a person, who reads mail with `cotal inbox`")
    elif row.presence is None or row.status == "offline":
        yield await _absence(client, row)
    else:
        yield (connector := await _connector(client, entry, row.presence))
        if connector.status != "fail":
            yield _host(row, row.presence, await _can_approve(client, row))
        if muted := [f"#{channel}" for channel, mode in row.presence.channel_modes.items() if mode == "muted"]:
            yield warn("attention", f"It has muted {one_line(', '.join(muted))}, mentions included: send a DM.")
    for finding in await _mail(client, entry):
        yield finding


async def _absence(client: Client, row: Member) -> Finding:
    entry, name = row.entry, shell_quote(row.entry.name)
    agents: Sequence[manager.AgentRow] = ()
    if not entry.key:  # its manager has let go of a stopped one
        with contextlib.suppress(CotalError):
            agents = await Managers(client).agents()
    elif entry.held_by:
        try:
            agents = (await Managers(client).call(manager.PS, Nothing(), entry.held_by)).agents
        except CotalError as error:
            return fail("process", f"It is offline, and its manager does not answer. {error}")
        if any(agent.id == entry.id and agent.state in ("starting", "running") for agent in agents):
            stage = "has lost its connector" if row.presence else "has not joined, and may be asking something"
            return fail("process", f"Its host runs and {stage}: look with `cotal attach {name}`.")
    seen = f"has been offline for {time_since(row.presence.ts)}" if row.presence else "has never joined"
    if any(agent.id == entry.id and agent.state == "stopped" for agent in agents):
        return fail("process", f"It {seen}, and its mail is kept: bring it back with `cotal resume {name}`.")
    persona = shell_quote(entry.persona or entry.name)
    start = f"cotal start {persona}" + ("" if persona == name else f" --name {name}")
    return fail("process", f"It {seen}, and its mail is kept: start it with `{start}`, or as you did before.")


async def _connector(client: Client, entry: Principal, presence: Presence) -> Finding:
    seen = f"last heartbeat {time_since(presence.ts)} ago"
    if "control" not in (await client.directory.me()).rights.access:
        return ok("connector", seen)
    try:
        await client.call(control.PING, Nothing(), instance=entry.id, timeout=5)
    except CotalError as error:
        if error.outcome != "unknown":
            return fail("connector", f"It cannot be reached ({seen}): if `cotal doctor` passes, restart the agent.")
        return fail(
            "connector", f"It is connected and does not respond ({seen}): resume it if it was suspended, or restart it."
        )
    return ok("connector", f"responds ({seen})")


async def _can_approve(client: Client, row: Member) -> bool:
    """Tells whether the agent waits for something that the caller can answer with `cotal approve`."""
    with contextlib.suppress(CotalError):
        if row.status == "waiting":
            asked = (await client.call(LIST_APPROVALS, Nothing(), instance=row.entry.id)).approvals
            return any(not approval.terminal_only for approval in asked)
    return False


def _host(row: Member, presence: Presence, can_approve: bool) -> Finding:
    (state, since, cause), name = health(row), shell_quote(row.entry.name)
    lasted = time_since(since or now_ms())
    screen = f"`cotal attach {name}`" if row.entry.held_by else "its terminal"
    match state:
        case "blocked" if can_approve:
            fix = f"read it with `cotal approve {name} --show`, and answer with `cotal approve {name}` or in {screen}"
        case "blocked":
            fix = f"answer it in {screen}"
        case "stalled":
            fix = f"look in {screen}, and interrupt the turn if it hangs"
        case "paused":
            fix = f"run `cotal unpause {name}`"
        case "held":
            fix = f"release them with `cotal wake {name}`"
        case "failed" if (cause or "").startswith(TURN_FAILED):
            fix = f"fix that, such as a login or a rate limit, then run `cotal wake {name}`"
        case "failed" if (cause or "").startswith(HOST_NOT_UNDERSTOOD):
            fix = "update Cotal, or install the version of the host that `cotal docs hosts` names"
        case "failed":
            fix = f"the host ignores wakes, so look in {screen}, then try again with `cotal wake {name}`"
        case "progressing":
            return ok("host", f"in a turn, last progress {lasted} ago; mail is shown after its next tool call")
        case _ if presence.unread and not presence.wakeable:
            return fail(
                "host",
                f"It has {plural(presence.unread, 'unread message')}, and Cotal cannot wake it: "
                "tell it to call cotal_inbox, or start it with `cotal spawn`.",
            )
        case _:
            return ok("host", f"{row.status} for {lasted}, with {plural(presence.unread, 'unread message')}")
    return fail("host", f"For {lasted}: {cause}. To fix it, {fix}.")


async def _mail(client: Client, entry: Principal) -> list[Finding]:
    """Checks the mail to this peer. An agent that asks is told only of its own."""
    try:
        stuck = (await client.call(receipts.STUCK, receipts.StuckQuery(to=entry.id))).stuck
        latest = (await client.call(receipts.RECEIPTS, receipts.ReceiptQuery(to=entry.id))).receipts
    except CotalError as error:
        return [warn("mail", f"Its receipts could not be read. {error}")]
    found = [warn("mail", f"From {pile.sender}, {receipts.stuck_line(pile, now_ms())}.") for pile in stuck[:_LISTED]]
    found += [
        warn("mail", f"{row.id} from {row.sender}: {receipts.standing(row, now_ms())}. Ask again.")
        for row in latest[-_LISTED:]
        if row.state != "stored" and row.cause
    ]
    last = f"; the latest is {receipts.standing(latest[-1], now_ms())}" if latest else ""
    return found or [ok("mail", f"none is stuck{last}")]
