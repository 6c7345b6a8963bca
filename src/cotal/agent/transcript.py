"""An agent's transcript: its words, and one short line for each tool call. It holds nothing that its mail carries."""

import asyncio
import re

import msgspec

from cotal.agent.peer import Peer
from cotal.mesh.nursery import log
from cotal.wire.errors import CotalError
from cotal.wire.text import one_line

_PIECE_CHARS = 100_000
_RESULT_CHARS = 400
_SALIENT = ("command", "file_path", "path", "pattern", "url", "query", "description")
# The arguments of our own tools that say whom or what a call is about. Any other may hold the words of a message.
_WHOM = ("to", "channel", "mentions", "role", "name", "names", "as", "endpoint")
_WHAT = ("verb", "mode", "status", "id", "runId", "after", "paths", "page")
# A shell command that begins by sending or asking, which loop control takes for talk and not for work.
_TALK = re.compile(
    r"""\s*(?:\S*sh\s+-l?c\s+['"])?"""  # as Codex wraps it
    r"(?:cd\s[^;&|]*&&\s*)?(?:(?:echo|printf)\s[^|]*\|\s*)?"
    r"(?:\S*/)?cotal\s+(?P<verb>send|ask)\b"
)
_MAIL = re.compile(r"\bcotal\s+(?:send|inbox|history|ask|search|receipts|join)\b")


def describe_call(tool: str, arguments: object) -> str:
    """Puts a tool call in one line, such as "Bash: git push"."""
    fields = arguments if isinstance(arguments, dict) else {}
    if talk := _TALK.match(str(fields.get("command"))):
        return f"{tool}: cotal {talk['verb']}"
    if "cotal_" in tool and fields:
        return f"{tool}: {one_line(' '.join(_own_argument(name, value) for name, value in fields.items()))}"
    if not arguments or _may_hold_mail(tool, arguments):
        return tool
    salient = next((fields[key] for key in _SALIENT if isinstance(fields.get(key), str)), None)
    return f"{tool}: {one_line(salient or msgspec.json.encode(arguments).decode())}"


def _own_argument(name: str, value: object) -> str:
    if name not in _WHOM + _WHAT and not isinstance(value, int | float):
        return f"{name}=…"
    return f"{name}={value if isinstance(value, str) else msgspec.json.encode(value).decode()}"


def _may_hold_mail(tool: str, arguments: object) -> bool:
    """Returns whether it is one of our tools, or our command line in a shell."""
    return "cotal_" in tool or (isinstance(arguments, dict) and bool(_MAIL.search(str(arguments.get("command")))))


class ToolLines:
    """Turns tool calls and their results into lines of a transcript. Without `payloads` it gives tools' names only."""

    def __init__(self, *, payloads: bool) -> None:
        self._payloads = payloads
        self._public: set[str] = set()

    def call(self, key: str, tool: str, arguments: object) -> str:
        if self._payloads and not _may_hold_mail(tool, arguments):
            self._public.add(key)
        return f"⚒ {describe_call(tool, arguments if self._payloads else None)}"

    def result(self, key: str, output: str, *, failed: bool) -> str:
        """Returns the line for a result, which is empty if the result is not for others to see."""
        if key not in self._public:
            return ""
        self._public.remove(key)
        if '<channel source="cotal"' in output:  # an adapter may not have known the call for one of ours
            return ""
        return f"{'✗' if failed else '→'} {one_line(output, _RESULT_CHARS)}"


class TranscriptWriter:
    """Posts entries in order. Those that come while a post is under way share the next."""

    def __init__(self, peer: Peer) -> None:
        self._peer = peer
        self._entries: list[str] = []
        self._sending = asyncio.Lock()

    def add(self, entry: str) -> None:
        if not self._entries:
            self._peer.nursery.start(self._send())
        self._entries.append(entry)

    async def _send(self) -> None:
        async with self._sending:
            text, self._entries = "\n".join(self._entries), []
            try:
                outbox = (await self._peer.ready()).outbox
                for start in range(0, len(text), _PIECE_CHARS):
                    if (piece := text[start : start + _PIECE_CHARS]).strip():
                        await outbox.mirror(piece)
            except CotalError as error:
                log.warning("Part of the transcript was not mirrored: %s", error)
