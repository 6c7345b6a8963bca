"""One agent: how it is doing, its screen and its transcript."""

import asyncio
from typing import ClassVar

from rich.text import Text
from textual import work
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import VerticalScroll
from textual.screen import Screen
from textual.widgets import Static

from cotal.views.console import styled
from cotal.views.console.widgets import KeyHints, Posts
from cotal.views.controller import Controller
from cotal.views.rows import Teammate
from cotal.wire.errors import CotalError

_PAUSE_SECONDS = 0.3


class AgentDetail(Screen[None]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "dismiss", "Back")]
    AUTO_FOCUS = "#transcript"

    def __init__(self, controller: Controller, who: Teammate) -> None:
        super().__init__()
        self.who = who
        self._controller = controller
        self._grown = asyncio.Event()
        self._facts = Static(id="facts")
        self._terminal = Static()
        private = "This credential may not read its transcript."
        self._transcript = Posts(
            controller.model, "Nothing was mirrored yet." if who.transcript else private, id="transcript"
        )

    def compose(self) -> ComposeResult:
        self._facts.border_title = Text(self.who.name)
        yield self._facts
        if self.who.managed and self._controller.model.connection.acts:
            with VerticalScroll(self._terminal, id="terminal") as box:
                box.border_title = "Screen"
                box.anchor()
            self._follow_screen()
        self._transcript.open(self.who.transcript, "Transcript")
        yield self._transcript
        yield KeyHints()

    def on_mount(self) -> None:
        self.redraw(set())
        if self.who.transcript:
            self._follow_transcript(self.who.transcript)

    def redraw(self, grown: set[str]) -> None:
        now = self._controller.model.team.get(self.who.key)
        self.who = now or self.who
        self._facts.update(Text("\n").join(styled.facts(now)) if now else Text("It has left the mesh.", "dim"))
        if self.who.transcript in grown:
            self._grown.set()

    @work
    async def _follow_screen(self) -> None:
        offset = None
        try:
            while not (screen := await self._controller.screen(self.who.key, offset)).ended:
                self._terminal.update(Text(screen.text))
                offset = screen.offset
                await asyncio.sleep(_PAUSE_SECONDS)
        except CotalError as error:
            self._terminal.update(Text(str(error), "dim"))

    @work
    async def _follow_transcript(self, place: str) -> None:
        while True:
            try:
                self._transcript.add(await self._controller.conversation(place))
            except CotalError as error:
                self.notify(str(error), severity="error", markup=False)
            await asyncio.sleep(_PAUSE_SECONDS)
            await self._grown.wait()
            self._grown.clear()
