"""The process that Claude Code starts as its MCP server: connector.py SERVER_NAME MEETING_FOLDER"""

import contextlib
import os
import sys
from pathlib import Path

import cotal.startup  # noqa: F401
from cotal.agent.identity import resolve
from cotal.hosts.claude import start_hook
from cotal.hosts.claude.routes import LAUNCHED, PLUGIN
from cotal.tools import protocol
from cotal.tools.catalog import tools_for
from cotal.wire.errors import CotalError
from cotal.workspace.files import write_text
from cotal.workspace.variables import flag


def main(server: str, meeting: str) -> None:
    if not start_hook.joins(server):
        return _stay_inert()
    folder = Path(meeting, str(os.getppid()))
    try:
        identity = resolve(os.environ)
        channel, mirrors = flag(os.environ, "COTAL_CHANNEL"), flag(os.environ, "COTAL_TRANSCRIPT")
    except CotalError as error:
        return _refuse(folder, error)
    listing = protocol.ToolListing(tools_for(identity.expected_rights()), instructions=False, channel=channel)
    unread = protocol.greet(listing)

    import asyncio
    import logging

    from cotal.hosts.claude.serving import serve

    logging.basicConfig(level=logging.INFO, format="cotal: %(message)s")
    route = LAUNCHED if server == LAUNCHED.server else PLUGIN
    return asyncio.run(serve(identity, listing, unread, route, folder, channel=channel, mirrors=mirrors))


def _refuse(folder: Path, error: CotalError) -> None:
    """Stays off the mesh, and has the start hook show why. A server that simply failed would say nothing."""
    reason = folder / start_hook.REFUSAL
    write_text(reason, f"Cotal did not join: {error}", private=True)
    try:
        _stay_inert()
    finally:
        reason.unlink()
        folder.rmdir()


def _stay_inert() -> None:
    """Offers no tool, and gives each hook an empty answer, since an unanswered one shows as an error."""
    listing = protocol.ToolListing([], instructions=False)
    for line in sys.stdin.buffer:
        try:
            frame = protocol.parse(line)
            if frame.method == "tools/call":
                protocol.write_stdout(protocol.result(frame, {"content": [{"type": "text", "text": ""}]}))
            elif frame.method and frame.id is not None:
                protocol.write_stdout(listing.answer(frame))
        except protocol.ProtocolError as error:
            protocol.write_stdout(error.line)


if __name__ == "__main__":
    with contextlib.suppress(KeyboardInterrupt):  # how Claude Code ends its servers
        main(*sys.argv[1:])
