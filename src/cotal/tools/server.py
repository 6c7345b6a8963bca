"""Serves a session's tools over MCP: concurrent calls, cancellation, and acknowledging mail that a result carried."""

import asyncio
import contextlib
from collections.abc import Callable

from cotal.agent.session import PAUSED, Session
from cotal.inbox.paging import Page
from cotal.mesh.nursery import log
from cotal.system import console, signals
from cotal.tools import protocol
from cotal.tools.definition import Call, Tool
from cotal.tools.protocol import Frame, Params, ProtocolError, ToolListing
from cotal.wire import limits
from cotal.wire.errors import CotalError

_WARNINGS_ROOM = 3_000
_PROGRESS_SECONDS = 20


class Server:
    """One conversation with a host. An adapter subclasses it to change how calls run and what proves delivery."""

    def __init__(self, session: Session, listing: ToolListing, write: Callable[[bytes], object]) -> None:
        self.session = session
        self.listing = listing
        self.write = write
        self.listed = asyncio.Event()
        self._lines = protocol.LineSplitter()
        self._tools = list(listing.tools.values())
        self._running: dict[int | str | None, asyncio.Task[None]] = {}
        if listing.listed:
            self.listed.set()

    def feed(self, data: bytes) -> None:
        """Takes bytes from the host."""
        for line in self._lines.feed(data):
            with contextlib.suppress(BrokenPipeError):  # the host has gone
                try:
                    self.receive(protocol.parse(line))
                except ProtocolError as error:
                    self.write(error.line)

    def receive(self, frame: Frame) -> None:
        """Handles each frame, in the order that the host wrote them."""
        if frame.id is None or not frame.method:
            if frame.method == "notifications/cancelled" and frame.params:
                self.cancelled(frame.params.request_id)
        elif frame.method == "tools/call":
            self._running[frame.id] = self.session.nursery.start(self._call(frame))
        else:
            self.write(self.listing.answer(frame))
            if self.listing.listed:
                self.listed.set()

    def cancelled(self, request: int | str | None) -> None:
        """Cancels a call. Some hosts also cancel calls that were answered already."""
        if task := self._running.pop(request, None):
            task.cancel()

    def answer(self, request: Frame, text: str, *, failed: bool = False) -> None:
        self.write(protocol.result(request, {"content": [{"type": "text", "text": text}], "isError": failed}))

    def _fail(self, request: Frame, text: str) -> None:
        with contextlib.suppress(BrokenPipeError):  # the host has gone
            self.answer(request, text, failed=True)

    def by_subagent(self, call: Call) -> bool:
        """Tells whether a subagent made the call. It shares the tools, and must not drain the main agent's mail."""
        return False

    async def run(self, tool: Tool, call: Call) -> str:
        if tool.name == "cotal_inbox" and self.by_subagent(call):
            raise CotalError("This inbox belongs to the main agent, not to a subagent: go on without it.")
        return await tool.run(call, tool.parse(call.arguments))

    def delivered(self, call: Call, page: Page) -> None:
        """Clears a page once the result that holds it is written, for a host that gives no better proof."""
        self.session.confirm(page)

    async def _with_warnings(self, text: str) -> str:
        """Adds warnings about the agent's stuck mail to a result that is prose and has room."""
        if len(text) > limits.INBOX_BYTES - _WARNINGS_ROOM or text.startswith("{"):
            return text
        return "\n".join([text, *await self.session.peer.stuck_mail_warnings()])

    def _keep_alive(self, call: Call, waited: int = 0) -> None:
        """Reports progress, because hosts give up on a silent call and a question may wait for a day."""
        if (token := call.meta.get("progressToken")) is None:
            return
        if waited:
            with contextlib.suppress(BrokenPipeError):  # the host has gone
                self.write(
                    protocol.notification("notifications/progress", {"progressToken": token, "progress": waited})
                )
        pause = min(waited or 1, _PROGRESS_SECONDS)
        call.timer = asyncio.get_running_loop().call_later(pause, self._keep_alive, call, waited + pause)

    async def _call(self, request: Frame) -> None:
        params = request.params or Params()
        call = Call(self.session, self._tools, request.id, params.arguments or {}, params.meta)
        self._keep_alive(call)
        try:
            if (tool := self.listing.tools.get(params.name)) is None:
                unknown = f"This agent has no tool {params.name[:80]!r}: cotal_orientation lists those it has."
                self.write(ProtocolError(request.id, protocol.INVALID_PARAMS, unknown).line)
                return
            if self.session.halts():
                raise CotalError(PAUSED, "failed-precondition")
            self.answer(request, await self._with_warnings(await self.run(tool, call)))
            while call.pages:
                self.delivered(call, call.pages.pop())
        except CotalError as error:
            doubt = " It may have gone through, so check before you repeat it." if error.outcome == "unknown" else ""
            self._fail(request, f"{error}{doubt}")
        except BrokenPipeError:
            pass  # the host has gone, and its mail stays unread
        except Exception as error:
            log.exception("%s failed", params.name)
            self._fail(request, f"{params.name} failed on a fault in Cotal: {error!r}.")
        finally:
            self._running.pop(request.id, None)
            if call.timer:
                call.timer.cancel()
            for page in call.pages:
                self.session.release(page)

    async def finish(self, seconds: float) -> None:
        """Gives calls in progress some time to end."""
        if self._running:
            await asyncio.wait(self._running.values(), timeout=seconds)


async def serve_stdio(server: Server, unread: bytes = b"") -> None:
    """Serves until stdin closes or a signal asks us to end. `unread` is what `protocol.answer_handshake` left."""
    ended = asyncio.Event()
    signals.on_stop(lambda _: ended.set())
    server.feed(unread)
    with console.reading_stdin(lambda data: server.feed(data) if data else ended.set()):
        await ended.wait()
    await server.finish(2)
