"""The screens for one agent, with its terminal and transcript, and for one worktree's diff."""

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
from cotal.views.console.widgets import KeyHints, Posts, Rows
from cotal.views.controller import Controller
from cotal.views.diffs import DiffLine
from cotal.views.rows import Teammate, line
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
        self._deletions = controller.model.connection.deletions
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
        model = self._controller.model
        facts = list(styled.facts(now, model.usage.get(now.name))) if now else [Text("It has left the mesh.", "dim")]
        stale = [Text(f"Stale. {model.connection.stale}", "bold reverse yellow")] if model.connection.stale else []
        self._facts.update(Text("\n").join(stale + facts))
        if model.connection.deletions != self._deletions:
            self._deletions = model.connection.deletions
            self._transcript.open(self.who.transcript, "Transcript")
            self._grown.set()
        if self.who.transcript in grown:
            self._grown.set()

    @work
    async def _follow_screen(self) -> None:
        offset = None
        try:
            while (output := await self._controller.output(self.who.key, offset)).exit is None:
                if output.offset != offset:
                    self._terminal.update(Text((await self._controller.screen(self.who.key)).text))
                offset = output.offset
                await asyncio.sleep(_PAUSE_SECONDS)
        except CotalError as error:
            self._terminal.update(Text(str(error), "dim"))

    @work(exclusive=True, group="page")
    async def on_posts_wanted(self, wanted: Posts.Wanted) -> None:
        try:
            page = await self._controller.conversation(self.who.transcript or "", wanted.before)
            self._transcript.show_page(page, wanted.before)
        except CotalError as error:
            self.notify(str(error), severity="error", markup=False)

    @work
    async def _follow_transcript(self, place: str) -> None:
        while True:
            try:
                self._transcript.show_page(await self._controller.conversation(place))
            except CotalError as error:
                self.notify(str(error), severity="error", markup=False)
            await asyncio.sleep(_PAUSE_SECONDS)
            await self._grown.wait()
            self._grown.clear()


class DiffScreen(Screen[None]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "dismiss", "Back")]

    def __init__(self, controller: Controller, tree: str) -> None:
        super().__init__()
        self.agent: str | None = None  # who gets comments
        self.head: str | None = None  # the commit to land, if there are changes
        self.key = tree
        self._controller = controller
        self._lines = Rows("Diff", styled.diff_line, "Reading…", id="diff")

    def compose(self) -> ComposeResult:
        yield from (self._lines, KeyHints())

    def on_mount(self) -> None:
        self.read()

    @work(exclusive=True)
    async def read(self) -> None:
        try:
            diff = await self._controller.diff(self.key)
        except CotalError as error:
            self._lines.empty = line(str(error))
            return self._lines.show([])
        how = f": Enter on a line sends {diff.agent} a comment, as a task" if diff.agent else ""
        self.agent, self._lines.empty = diff.agent, "No changes yet."
        self._lines.border_title = Text(self.key.partition(" ")[2] + how)
        self.head = diff.head if diff.lines else None
        self.refresh_bindings()
        rest = [] if diff.whole else [DiffLine("note", "The diff goes on: `cotal diff` has all of it.", "")]
        return self._lines.show(diff.lines + rest)
