"""Who the agent is, who else is there, and what it shows of itself."""

from typing import TYPE_CHECKING, Annotated, Literal

import msgspec

from cotal.tools.definition import Arguments, Call, tool
from cotal.wire.durations import now_ms
from cotal.wire.errors import CotalError
from cotal.wire.presence import Attention
from cotal.wire.text import attribute, one_line, plural, some

if TYPE_CHECKING:
    from cotal.agent.peer import Peer

_DESCRIBED_PEERS = 20
_ROSTER_PEERS = 200
_ROSTER_ABSENT = 20
_ORIENTATION_ROOM = 3_000  # of a result, for what is said beside the card


def _listed(items: "list[str] | tuple[str, ...]", most: int = 40) -> str:
    return some(items, most) or "none"


def _own_status(peer: "Peer") -> str:
    presence = peer.presence()
    activity = f" ({presence.activity})" if presence.activity else ""
    return f"Status: {presence.status}{activity}. Attention: {presence.attention}."


@tool("Your identity, channels, rights, tools, peers and unread count.", read_only=True)
async def orientation(call: Call, args: Arguments) -> str:
    from cotal.agent.card import card_lines

    peer = call.peer
    _, outbox, mailbox = await peer.ready()
    me, model = outbox.me, peer.identity.persona.model
    who, *company = await card_lines(peer, max(call.session.result_bytes - _ORIENTATION_ROOM, _ORIENTATION_ROOM))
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

    client = await call.peer.client()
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
    await call.peer.ready()
    if args != StatusArguments():
        await call.peer.declare(args.status, args.activity, args.attention)
    return _own_status(call.peer)


@tool(
    "Your link to the mesh, read locally: ready, stalled (mail is not being consumed), degraded (transport down), "
    "connecting, disconnected or stopped.",
    read_only=True,
)
async def connection_status(call: Call, args: Arguments) -> str:
    from cotal.agent.diagnostics import connection_facts

    return msgspec.json.encode(connection_facts(call.peer)).decode()


@tool("Rebuild your link to the mesh if it seems stuck. It also heals by itself.")
async def reconnect(call: Call, args: Arguments) -> str:
    if call.peer.stopped.is_set():
        return "This session is shutting down, so it was not reconnected."
    try:
        await call.peer.reconnect()
    except CotalError as error:
        raise CotalError(f"Reconnect failed, still retrying automatically. {error}", "unavailable") from None
    return "Reconnected ✓"
