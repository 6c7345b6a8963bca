"""The connector's end of `relay.js`, a module that Claude Code runs under its plugin API.

The module posts each event to a socket, and keeps one more request open, whose answer is our next order. It does not
use the MCP connection, because a plugin's calls there run the user's PreToolUse hooks.
"""

import asyncio
import contextlib
import re
import time
from collections.abc import Callable
from datetime import datetime
from typing import Any, Literal

import msgspec
from msgspec import Struct

from cotal.hosts.claude.transcript import TokenCounts
from cotal.wire.errors import CotalError
from cotal.wire.text import one_line

_CONTENT_LENGTH = re.compile(rb"^content-length: *(\d+)", re.IGNORECASE | re.MULTILINE)
_RENEW_SECONDS = 540  # Claude Code lets a request wait for ten minutes at most
_HEALTHY_SECONDS = 60  # a connector that has run this long is not one that keeps dying


class RateLimit(Struct, frozen=True, rename="camel"):
    percent_used: float
    resets_at: datetime | None = None


class ContextUse(Struct, frozen=True):
    window: int
    tokens: int | None = None


class Cost(Struct, frozen=True):
    usd: float = 0


class Totals(Struct, frozen=True, rename="camel"):
    """The figures of Claude Code's status line."""

    started_at: float  # changes when the conversation is swapped for another
    context: ContextUse
    cost: Cost = Cost()
    rate_limits: tuple[RateLimit, ...] = ()

    @property
    def resets_at(self) -> int | None:
        """When the last of the used-up limits is lifted, in epoch milliseconds."""
        resets = [limit.resets_at for limit in self.rate_limits if limit.resets_at and limit.percent_used >= 100]
        return round(max(resets).timestamp() * 1000) if resets else None


class DialogCall(Struct, frozen=True):
    """The tool call that a dialog asks about."""

    tool: str
    tool_use_id: str
    input: Any


class RelayEvent(Struct, frozen=True, rename="camel"):
    """One of Claude Code's events, or the outcome of the order `submit` or `compact`."""

    event: Literal["listening", "state", "load", "step", "complete", "drawn", "answered", "submit", "compact"]
    totals: Totals
    status: Literal["busy", "waiting", "idle"] = "idle"
    waiting_for: str = "a dialog"
    agent_id: str = ""  # set for a subagent's turn
    usage: TokenCounts | None = None
    refusal: str = ""
    model: str | None = None
    dialog: DialogCall | None = None


class ClaudeRelay:
    def __init__(self, on_event: Callable[[RelayEvent], None], on_unreadable: Callable[[str], None]) -> None:
        self._on_event = on_event
        self._on_unreadable = on_unreadable
        self._listener: asyncio.StreamWriter | None = None
        self._compacted: asyncio.Future[str | None] | None = None  # it gets the refusal, or None if that is lost
        self._started = time.monotonic()

    async def accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Serves one HTTP request of the module's."""
        with contextlib.closing(writer), contextlib.suppress(OSError, asyncio.IncompleteReadError):
            length = _CONTENT_LENGTH.search(await reader.readuntil(b"\r\n\r\n"))
            try:
                event = msgspec.json.decode(await reader.readexactly(int(length[1]) if length else 0), type=RelayEvent)
            except msgspec.DecodeError as error:
                return self._on_unreadable(f"an event of its plugin API has changed ({error})")
            if event.event == "listening":
                self._listener = writer
            # The module listens again only after its report, which it does not repeat.
            if event.event in ("compact", "listening") and self._compacted and not self._compacted.done():
                self._compacted.set_result(event.refusal if event.event == "compact" else None)
            self._on_event(event)
            return await self._hold(reader, writer) if event.event == "listening" else self._respond(writer, {})

    async def _hold(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Keeps a request open until it has had its order, or either side gives up."""
        try:
            await asyncio.wait_for(reader.read(), _RENEW_SECONDS)
        except TimeoutError:
            self._respond(writer, {})
        finally:
            if self._listener is writer:
                self._listener = None

    def submit(self, text: str) -> bool:
        """Has a prompt submitted as the user's own words. Returns whether the module was there to take the order."""
        return self._order({"order": "submit", "text": text})

    async def compact(self) -> None:
        """Has the conversation compacted, and waits until that is done."""
        self._compacted = asyncio.get_running_loop().create_future()
        if not self._order({"order": "compact"}):
            raise CotalError("Claude Code's plugin API does not answer: type /compact in its terminal.", "unavailable")
        if (refusal := await self._compacted) is None:
            raise CotalError(
                "Claude Code did not say whether it compacted: see its terminal.", "unavailable", "unknown"
            )
        if refusal:
            raise CotalError(f"Claude Code did not compact: {one_line(refusal)}", "failed-precondition")

    def _order(self, order: dict[str, str]) -> bool:
        listener, self._listener = self._listener, None
        if listener:
            self._respond(listener, order)
        return listener is not None

    def _respond(self, writer: asyncio.StreamWriter, order: dict[str, str]) -> None:
        body = msgspec.json.encode({**order, "healthy": time.monotonic() - self._started > _HEALTHY_SECONDS})
        writer.write(b"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))
        writer.close()
