"""The connector for any MCP host, which `cotal mcp` runs. It knows nothing of the host's turns."""

from typing import TYPE_CHECKING

from cotal.agent.identity import Identity
from cotal.tools import protocol
from cotal.tools.catalog import tools_for

if TYPE_CHECKING:
    from cotal.inbox.state import Wake


def run(identity: Identity, *, channel: bool) -> None:
    """Serves MCP on stdio. With `channel`, it wakes the host by Claude Code's channel notification."""
    listing = protocol.ToolListing(tools_for(identity.expected_rights()), channel=channel)
    unread = protocol.answer_handshake(listing)

    import asyncio
    import logging

    logging.basicConfig(level=logging.INFO, format="cotal: %(message)s")
    asyncio.run(_serve(identity, listing, unread, channel=channel))


async def notify_channel(wake: "Wake") -> None:
    params = {"content": f"{wake.text}. Call cotal_inbox to read it.", "meta": wake.mail.attributes}
    protocol.write_stdout(protocol.notification("notifications/claude/channel", params))


async def _serve(identity: Identity, listing: protocol.ToolListing, unread: bytes, *, channel: bool) -> None:
    from cotal.agent.session import Session
    from cotal.tools.server import Server, serve_stdio

    async with Session(identity, "steered" if channel else "polling") as session:
        if channel:
            session.wake_with(notify_channel)
        session.ready()
        await serve_stdio(Server(session, listing, protocol.write_stdout), unread)
