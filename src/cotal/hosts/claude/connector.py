"""The process that Claude Code starts as its MCP server: connector.py SERVER_NAME MEETING_FOLDER"""

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cotal import startup
from cotal.agent.identity import resolve
from cotal.hosts.claude import hooks, start_hook
from cotal.hosts.claude.routes import LAUNCHED, PLUGIN, MeetingPlace
from cotal.system.parents import starter_pid
from cotal.system.sockets import connect, listen
from cotal.tools import protocol
from cotal.tools.catalog import tools_for
from cotal.wire import limits
from cotal.wire.errors import CotalError
from cotal.workspace.files import make_private_folder, write_text
from cotal.workspace.variables import flag

_LOST = "Cotal's connector has ended. If it is not back after this turn, type /mcp reconnect {server} in Claude Code."


class ClaudeListing(protocol.ToolListing):
    def entries(self) -> list[dict[str, Any]]:
        """Lists the tools with their own result limit, since a low MAX_MCP_OUTPUT_TOKENS would cut mail unnoticed."""
        whole = {"anthropic/maxResultSizeChars": 2 * limits.INBOX_BYTES}
        return [entry | {"_meta": entry.get("_meta", {}) | whole} for entry in super().entries()]


def _host_pid() -> int:
    """Finds Claude Code, which is our parent unless CLAUDE_CODE_SHELL_PREFIX has put a wrapper in between."""
    if not os.environ.get("CLAUDE_CODE_SHELL_PREFIX"):
        return starter_pid()
    from cotal.system.process_facts import ancestor_without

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
    # After a connector has died, the next hook starts a copy that Claude Code never lists, and never calls again.
    # It must take neither the identity nor the sockets from the one that a reconnect starts.
    if not (asked := _answer_until_listing(listing, _LOST.format(server=server))):
        return None
    with _meeting_place(folder) as place:  # open before the tools are listed, which is the relay's cue to call
        protocol.write_stdout(listing.answer(asked))

        import asyncio
        import logging

        from cotal.hosts.claude.serving import serve

        startup.finish()
        logging.basicConfig(level=logging.INFO, format="cotal: %(message)s")
        route = LAUNCHED if server == LAUNCHED.server else PLUGIN
        if route is PLUGIN:  # no launcher deletes these
            _sweep(folder.parent)
        return asyncio.run(serve(identity, listing, route, place, channel=channel, mirrors=mirrors))


@contextlib.contextmanager
def _meeting_place(folder: Path) -> Iterator[MeetingPlace]:
    """Opens the sockets, in place of any earlier ones. The folder is left behind, as a successor may be using it."""
    inherited = (folder / start_hook.SOCKET).exists()
    make_private_folder(folder)
    with listen(folder / start_hook.SOCKET) as start_hooks, listen(folder / start_hook.RELAY_SOCKET) as relay:
        yield MeetingPlace(folder, start_hooks, relay, inherited)


def _sweep(meeting: Path) -> None:
    """Deletes the meeting places of sessions that have ended."""
    import shutil

    from cotal.system.process_facts import exists

    for folder in meeting.iterdir():
        if folder.name.isdigit() and not exists(int(folder.name)):
            try:
                connect(folder / start_hook.RELAY_SOCKET).close()  # a container's processes are not seen from here
            except OSError:
                shutil.rmtree(folder, ignore_errors=True)


def _refuse(folder: Path, error: CotalError) -> None:
    """Stays off the mesh, and has the start hook show why. A server that simply failed would say nothing."""
    reason = folder / start_hook.REFUSAL
    write_text(reason, f"Cotal did not join: {error}", private=True)
    try:
        _stay_inert()
    finally:
        reason.unlink(missing_ok=True)


def _stay_inert() -> None:
    """Offers no tool, and gives each hook an empty answer, since an unanswered one shows as an error."""
    listing = protocol.ToolListing([], instructions=False)
    while asked := _answer_until_listing(listing, ""):
        protocol.write_stdout(listing.answer(asked))


def _answer_until_listing(listing: protocol.ToolListing, notice: str) -> protocol.Frame | None:
    """Answers requests until one asks for the tools, and returns that one. Each call gets `notice` for an answer."""
    with open(sys.stdin.fileno(), "rb", buffering=0, closefd=False) as lines:  # the server reads what follows
        for line in lines:
            try:
                frame = protocol.parse(line)
                if frame.method == "tools/list":
                    return frame
                if frame.method == "tools/call":
                    protocol.write_stdout(protocol.result(frame, _notify(frame, notice)))
                elif frame.method and frame.id is not None:
                    protocol.write_stdout(listing.answer(frame))
            except protocol.ProtocolError as error:
                protocol.write_stdout(error.line)
    return None


def _notify(call: protocol.Frame, notice: str) -> dict[str, Any]:
    """Makes the result that shows a notice: to the person for a hook, and as an error for a model's call."""
    is_hook = call.params is not None and call.params.name == hooks.TOOL
    text = hooks.notice(notice) if is_hook and notice else notice
    return {"content": [{"type": "text", "text": text}], "isError": not is_hook}


if __name__ == "__main__":
    with contextlib.suppress(KeyboardInterrupt):  # how Claude Code ends its servers
        main(*sys.argv[1:])
