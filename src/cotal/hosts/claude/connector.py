"""The process that Claude Code starts as its MCP server: connector.py SERVER_NAME MEETING_FOLDER"""

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cotal.startup  # noqa: F401
from cotal.agent.identity import resolve
from cotal.hosts.claude import start_hook
from cotal.hosts.claude.routes import LAUNCHED, PLUGIN, MeetingPlace
from cotal.system.sockets import listen
from cotal.tools import protocol
from cotal.tools.catalog import tools_for
from cotal.wire import limits
from cotal.wire.errors import CotalError
from cotal.workspace.files import make_private_folder, write_text
from cotal.workspace.variables import flag


class ClaudeListing(protocol.ToolListing):
    def entries(self) -> list[dict[str, Any]]:
        """Lists the tools with their own result limit, since a low MAX_MCP_OUTPUT_TOKENS would cut mail unnoticed."""
        whole = {"anthropic/maxResultSizeChars": 2 * limits.INBOX_BYTES}
        return [entry | {"_meta": entry.get("_meta", {}) | whole} for entry in super().entries()]


def _host_pid() -> int:
    """Finds Claude Code, which is our parent unless CLAUDE_CODE_SHELL_PREFIX has put a wrapper in between."""
    if not os.environ.get("CLAUDE_CODE_SHELL_PREFIX"):
        return os.getppid()
    from cotal.system.process_tree import ancestor_without

    return ancestor_without("CLAUDE_CODE_SESSION_ID")


def main_as_command(meeting: str) -> None:
    """Runs the connector for `cotal mcp`. Every `claude` in the project runs that, also one that the agent starts."""
    with contextlib.suppress(KeyboardInterrupt):
        _stay_inert() if "CLAUDE_PID" in os.environ else main(LAUNCHED.server, meeting)


def main(server: str, meeting: str) -> None:
    if not start_hook.joins(server):
        return _stay_inert()
    folder = Path(meeting, str(_host_pid()))
    try:
        identity = resolve(os.environ)
        channel, mirrors = flag(os.environ, "COTAL_CHANNEL"), flag(os.environ, "COTAL_TRANSCRIPT")
    except CotalError as error:
        return _refuse(folder, error)
    listing = ClaudeListing(tools_for(identity.expected_rights()), instructions=False, channel=channel)
    with _meeting_place(folder) as place:  # open before the tools are listed, which is the relay's cue to call
        unread = protocol.greet(listing)

        import asyncio
        import logging

        from cotal.hosts.claude.serving import serve

        logging.basicConfig(level=logging.INFO, format="cotal: %(message)s")
        route = LAUNCHED if server == LAUNCHED.server else PLUGIN
        return asyncio.run(serve(identity, listing, unread, route, place, channel=channel, mirrors=mirrors))


@contextlib.contextmanager
def _meeting_place(folder: Path) -> Iterator[MeetingPlace]:
    make_private_folder(folder)
    try:
        with listen(folder / start_hook.SOCKET) as start_hooks, listen(folder / start_hook.RELAY_SOCKET) as relay:
            yield MeetingPlace(folder, start_hooks, relay)
    finally:
        for file in folder.glob("*"):
            file.unlink(missing_ok=True)
        with contextlib.suppress(FileNotFoundError):  # a launcher deletes the folder above it
            folder.rmdir()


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
