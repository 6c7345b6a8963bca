"""Who the agent is, who else is there, and what it shows of itself."""

from typing import TYPE_CHECKING, Annotated, Literal

from cotal.tools.definition import Arguments, Call, tool
from cotal.wire.durations import now_ms
from cotal.wire.errors import CotalError
from cotal.wire.presence import Attention
from cotal.wire.text import attribute, one_line, plural

if TYPE_CHECKING:
    from cotal.agent.peer import Peer

_DESCRIBED_PEERS = 20
_ROSTER_PEERS = 200
_ROSTER_ABSENT = 20
_ORIENTATION_ROOM = 3_000  # of a result, for what is said beside the card


def _listed(items: "list[str] | tuple[str, ...]", most: int = 40) -> str:
    return (", ".join(items[:most]) or "none") + (f" and {len(items) - most:,} more" if len(items) > most else "")


def _own_status(peer: "Peer") -> str:
    presence = peer.state.presence()
    activity = f" ({presence.activity})" if presence.activity else ""
    return f"Status: {presence.status}{activity}. Attention: {peer.inbox.attention}."


@tool("Your identity, channels, rights, tools, peers and unread count.", read_only=True)
async def orientation(call: Call, args: Arguments) -> str:
    from cotal.agent.card import card_lines

    peer = call.peer
    _, outbox, mailbox = await peer.ready()
    me, model = outbox.me, peer.identity.persona.model
    who, *company = await card_lines(peer, max(peer.state.result_bytes - _ORIENTATION_ROOM, _ORIENTATION_ROOM))
    await mailbox.catch_up()
    queued = f", and {plural(mailbox.role_backlog, 'request')} for your role" if mailbox.role_backlog else ""
    rights = me.rights
    read, post = ("any channel" if ">" in allowed else _listed(allowed) for allowed in (rights.read, rights.post))
    return "\n".join(
        [
            f"{who} Id: {me.id}.{f' Model: {model}.' if model else ''}",
            f"Reading: {_listed(me.channels)}. May read: {read}. May post: {post}.",
            f"Capabilities: {_listed(rights.capabilities)}.",
            f"Core tools: {_listed([tool.name for tool in call.tools if tool.core])}.",
            f"Other tools: {_listed([tool.name for tool in call.tools if not tool.core])}.",
            *company,
            _own_status(peer),
            f"Unread: {peer.unread:,}{queued}.",
        ]
    )


@tool("List peers with role, status and activity.", core=True, read_only=True)
async def roster(call: Call, args: Arguments) -> str:
    from cotal.wire.health import roster_line

    client = await call.client()
    rows, now = await client.directory.roster(), now_ms()
    present = [row for row in rows if row.status != "offline"]
    absent = [one_line(row.entry.name) for row in rows if row.status == "offline"]
    lines = []
    for row in present[:_ROSTER_PEERS]:
        purpose = row.entry.description if len(present) <= _DESCRIBED_PEERS else None
        line = roster_line(row, now, you=row.entry.id == client.link.id)
        lines.append(f'- {line}; described as "{attribute(purpose, 120)}"' if purpose else f"- {line}")
    if rest := present[_ROSTER_PEERS:]:
        lines.append(f"Also present: {_listed([one_line(row.entry.name) for row in rest], 1000)}.")
    if absent:
        lines.append(f"Offline, mail waits for them: {_listed(absent, _ROSTER_ABSENT)}.")
    return "\n".join([f"{len(present)} present in {client.link.login.space}:", *lines])


class StatusArguments(Arguments, frozen=True):
    status: Literal["idle", "working", "waiting"] | None = None
    attention: Annotated[Attention | None, "Posts wake you, wait for your next turn, or for cotal_inbox"] = None
    activity: str | None = None


@tool("Set or report your status, activity or attention. DMs always wake you.", core=True)
async def status(call: Call, args: StatusArguments) -> str:
    peer = call.peer
    mailbox = (await peer.ready()).mailbox
    if args.attention:
        await mailbox.catch_up()  # what was sent before the change is treated by the old rules
        peer.state.set_attention(args.attention)
    peer.state.declare(args.status, args.activity)
    if args != StatusArguments():
        await peer.publish_presence()
    return _own_status(peer)


def _timestamp(ms: int | None) -> str | None:
    from datetime import UTC, datetime

    return None if ms is None else datetime.fromtimestamp(ms / 1000, UTC).isoformat(timespec="seconds")


@tool(
    "Your link to the mesh, read locally: ready, stalled (mail is not being consumed), degraded (transport down), "
    "connecting, disconnected or stopped.",
    read_only=True,
)
async def connection_status(call: Call, args: Arguments) -> str:
    import msgspec

    peer = call.peer
    automatic, stuck, issue = peer.inbox.automatic(), peer.state.stuck_seconds(), peer.current_issue
    facts = {
        "state": peer.connection_state,
        "bound": peer.joined is not None,
        "transportConnected": peer.connection_state in ("ready", "stalled", "connecting"),
        "bufferedCount": len(peer.inbox.unread),
        "lastDrainedAt": _timestamp(peer.state.drained_at),
        "automaticCount": len(automatic),
        "oldestAutomaticAt": _timestamp(min((mail.received for mail in automatic), default=None)),
        "secondsWithoutProgress": None if stuck is None else round(stuck),
        "rejectedMessages": peer.joined.mailbox.rejected if peer.joined else None,
        "lastConnectionIssue" if peer.connection_state == "stopped" else "connectionIssue": issue and str(issue),
    }
    return msgspec.json.encode({name: fact for name, fact in facts.items() if fact is not None}).decode()


@tool("Rebuild your link to the mesh if it seems stuck. It also heals by itself.")
async def reconnect(call: Call, args: Arguments) -> str:
    peer = call.peer
    if peer.connection_state == "stopped":
        return "This session is shutting down, so it was not reconnected."
    if peer.joined and not await peer.joined.client.link.reconnect():
        raise CotalError(f"Reconnect failed, still retrying automatically. {peer.current_issue}", "unavailable")
    try:
        await peer.ready()
    except CotalError as error:
        raise CotalError(f"Reconnect failed, still retrying automatically. {error}", "unavailable") from None
    return "Reconnected ✓"
