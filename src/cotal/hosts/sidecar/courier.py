"""Carries mail to a host that can be handed text at any time, and follows each page until the model has it.

A page is sent, then enters the conversation, then is answered by the model. Only the last clears its mail: a host
drops queued text on an interrupt without a word, and text in the conversation may be in a request that fails.
"""

import asyncio
from collections.abc import Awaitable, Callable

from cotal.agent.session import Session, Wake
from cotal.hosts.sidecar.tools import ToolServer
from cotal.inbox.paging import Page
from cotal.mesh.tasks import log
from cotal.tools.server import Call
from cotal.wire import limits
from cotal.wire.errors import CotalError
from cotal.wire.messages import new_id

LOST_SECONDS = 20  # an idle host that has not taken a page in by then never will

Send = Callable[[str, str], Awaitable[object]]


class Courier:
    """Report the host's turns here, and it tells the session.

    `send(key, text)` starts a turn or joins the running one, and raises CotalError if the host refuses.
    """

    def __init__(self, session: Session, send: Send) -> None:
        self._session = session
        self._send = send
        self._sent: tuple[str, Page] | None = None  # one at a time, as a host may take in only one for each request
        self._refused = False
        self._in_results: list[Page] = []
        self._entered: list[Page] = []
        self._timer: asyncio.TimerHandle | None = None

    async def wake(self, _: Wake) -> None:
        """For `Sidecar.ready`."""
        await self._dispatch(mid_turn=self._session.busy)

    async def _dispatch(self, *, mid_turn: bool) -> None:
        session = self._session
        if self._sent or session.holds or not (page := session.offer(limits.INBOX_BYTES, mid_turn=mid_turn)):
            return
        sent = self._sent = (new_id(), page)
        self._give_up_later()
        try:
            await self._send(sent[0], page.text)
        except (CotalError, OSError) as error:
            log.info("The host did not take a page of mail: %s", error)
            if self._sent is sent:
                self._refused = True
                if not session.busy:  # else the page waits for the turn's end: released, it would be sent again at once
                    self._give_up()

    def _give_up_later(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(LOST_SECONDS, self._overdue)

    def _overdue(self) -> None:
        if not self._session.busy:
            self._give_up()

    def _give_up(self) -> None:
        sent, self._sent, self._refused = self._sent, None, False
        if sent:
            self._session.release(sent[1])

    # Proof

    def entered(self, key: str | None) -> None:
        """The host has put the text with this key in the conversation, so its next request holds it."""
        if self._sent and self._sent[0] == key:
            self._entered.append(self._sent[1])
            self._sent = None

    def returned(self, page: Page) -> None:
        """A tool's result carries this page."""
        self._in_results.append(page)

    def results_entered(self) -> None:
        """The tools of one model response have all finished, so the next request holds their results."""
        self._entered += self._in_results
        self._in_results = []

    def answered(self) -> None:
        """The model has begun to answer the latest request."""
        if self._entered:
            while self._entered:
                self._session.confirm(self._entered.pop(0))
            self._session.tasks.start(self._dispatch(mid_turn=True))

    # Turns

    def turn_started(self) -> None:
        """A turn that the person began also gets the mail that was too quiet to wake for."""
        self._session.turn_started()
        if not self._entered:
            self._session.tasks.start(self._dispatch(mid_turn=False))

    def turn_ended(self, closing_words: str = "") -> None:
        # A page that was sent as the turn was ending is about to start the next one.
        self._withdraw(keep_sent=not self._refused)
        self._give_up_later()
        self._session.turn_ended(closing_words)

    def turn_failed(self, reason: str) -> None:
        self._withdraw()
        self._session.turn_failed(reason)

    def interrupted(self) -> None:
        self._withdraw()
        self._session.interrupted()

    def started(self, *, model: str | None = None, conversation: str | None = None) -> None:
        """Another conversation has taken the place of the last."""
        self._withdraw()
        self._session.started(model=model, conversation=conversation)

    def _withdraw(self, *, keep_sent: bool = False) -> None:
        for pages in (self._entered, self._in_results):
            while pages:
                self._session.release(pages.pop())
        if not keep_sent:
            self._give_up()

    def tool_server(self) -> type[ToolServer]:
        """For `Sidecar.mcp` or `Sidecar.relay`, where the adapter calls `results_entered`."""
        courier = self

        class Followed(ToolServer):
            def delivered(self, call: Call, page: Page) -> None:
                courier.returned(page)

        return Followed
