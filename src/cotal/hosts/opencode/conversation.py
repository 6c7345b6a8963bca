"""Follows the session that the person is in, and reports what happens there."""

from collections.abc import AsyncIterator

import msgspec

from cotal.hosts.opencode.api import Api, Info
from cotal.hosts.sidecar.run import Sidecar
from cotal.mesh.tasks import log
from cotal.wire.errors import CotalError


class Conversation:
    api: Api  # set by `open`

    def __init__(self, sidecar: Sidecar) -> None:
        self.id = ""
        self.calls: dict[str, str] = {}  # the tools that are running, by call
        self._sidecar = sidecar
        self._session = sidecar.session
        self._queued: str | None = None
        self._questions: dict[str, tuple[str, str]] = {}
        self._card_due = False
        self._session.send_with(self._send)

    async def open(self, api: Api) -> None:
        self.api = api
        self._enter(await api.open(self._sidecar.spec))

    def _enter(self, info: Info) -> None:
        self.id = info.id
        self._session.started(model=str(info.model) if info.model else None, conversation=info.id)

    async def read(self, events: AsyncIterator[bytes]) -> None:
        async for event in events:
            try:
                await self.api.report(event, self)
            except (msgspec.DecodeError, CotalError) as error:
                # OpenCode's next version may send what this one cannot read. That must not end the person's session.
                log.warning("Skipped an event from OpenCode: %s", error)

    async def _send(self, key: str, text: str) -> None:
        self._queued = key
        card, self._card_due = f"{await self._sidecar.card()}\n\n" if self._card_due else "", False
        await self.api.post(self.id, card + text, key)

    # What the API reports

    async def follows(self, session: str, *, starting: bool = False) -> bool:
        """Returns whether this is our session. No event says which the terminal shows, so a prompt moves us."""
        if starting and session != self.id and (info := await self.api.session(session)).parent_id is None:
            self._withdraw()
            self._enter(info)
        return session == self.id

    def busy(self) -> None:
        if not self._session.in_turn:
            self._session.turn_started()

    def entered(self, key: str) -> None:
        if key == self._queued:
            self._queued = None
        self._session.entered(key)

    def answering(self, model: str) -> None:
        self._session.describe(model=model)
        self._session.answered()

    def said(self, text: str) -> None:
        self._session.said(text)

    def tool_started(self, call: str, name: str, arguments: dict[str, object], *, own: bool) -> None:
        if call in self.calls:  # OpenCode 1 repeats it with each piece of output
            return
        self.calls[call] = name
        if own and not self._questions:
            self._session.tool_started(name, arguments, call)

    def tool_finished(self, call: str, result: str, *, failed: bool) -> None:
        self.calls.pop(call, None)
        self._session.tool_ended(call, result, failed=failed)

    def step_ended(self, tokens: int, *, own: bool) -> None:
        self._session.used(tokens)
        if own:
            self._session.results_entered()
            self._session.step_ended(self._interrupt)

    async def _interrupt(self) -> None:
        try:
            await self.api.interrupt(self.id)
        except CotalError as error:
            log.warning("The turn was not stopped: %s", error)

    def asked(self, question: str, what: str, details: str = "") -> None:
        self._questions[question] = (what, details)
        self._session.blocked(what, details)

    def replied(self, question: str) -> None:
        if self._questions.pop(question, None) is None:
            return
        if self._questions:
            self._session.blocked(*next(iter(self._questions.values())))
        else:
            self._session.unblocked()

    def compacted(self) -> None:
        self._card_due = True  # it goes with the next mail, since a prompt of its own would cost a turn

    def ended(self, *, error: str | None = None, interrupted: bool = False) -> None:
        if not self._session.in_turn and error is None:
            return None
        self._questions.clear()
        self.calls.clear()
        if error is None and not interrupted:
            return self._session.turn_ended()
        self._withdraw()
        return self._session.interrupted() if error is None else self._session.turn_failed(error)

    def _withdraw(self) -> None:
        async def withdraw(session: str, key: str) -> None:
            try:
                await self.api.withdraw(session, key)
            except CotalError as error:
                log.info("A page of mail may be shown twice: %s", error)

        key, self._queued = self._queued, None
        if key:
            self._sidecar.tasks.start(withdraw(self.id, key))
