"""The connector for any MCP host, which `cotal mcp` runs. It knows nothing of the host's turns."""

from typing import TYPE_CHECKING

from cotal.agent.identity import Identity
from cotal.tools import protocol
from cotal.tools.catalog import tools_for

if TYPE_CHECKING:
    from cotal.agent.session import Wake


def run(identity: Identity, *, channel: bool) -> None:
    """Serves MCP on stdio. With `channel`, it wakes the host by Claude Code's channel notification."""
    listing = protocol.ToolListing(tools_for(identity.expected_rights()), channel=channel)
    unread = protocol.greet(listing)

    import asyncio
    import logging

    logging.basicConfig(level=logging.INFO, format="cotal: %(message)s")
    asyncio.run(_serve(identity, listing, unread, channel=channel))


async def notify_channel(wake: "Wake") -> None:
    params = {"content": f"{wake.text}. Call cotal_inbox to read it.", "meta": wake.mail.attributes}
    protocol.write_stdout(protocol.notification("notifications/claude/channel", params))


async def _serve(identity: Identity, listing: protocol.ToolListing, unread: bytes, *, channel: bool) -> None:
    from cotal.agent.peer import Peer
    from cotal.agent.session import Session
    from cotal.inbox.paging import Page
    from cotal.tools.server import Call, Server, serve_stdio

    class Turnless(Server):
        def delivered(self, call: Call, page: Page) -> None:
            """Counts each read as a new turn for loop control, or its count could only ever rise."""
            call.peer.loops.chain.turn_ended()
            super().delivered(call, page)

    async with Peer(identity) as peer, Session(peer, notify_channel if channel else None, steers=True) as session:
        await serve_stdio(Turnless(session, listing, protocol.write_stdout), unread)
