"""The console's main screen: who needs you, and under it one tab of the mesh."""

from collections.abc import Awaitable, Sequence
from typing import Any, ClassVar, TypeVar

from rich.text import Text
from textual import work
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical, VerticalScroll
from textual.screen import Screen
from textual.widgets import ContentSwitcher, Input, Static

from cotal.features.search.contract import SYNTAX
from cotal.views.console import styled
from cotal.views.console.widgets import KeyHints, Posts, Rows
from cotal.views.controller import Controller
from cotal.views.rows import Place, Post, RunView
from cotal.wire.durations import now_ms
from cotal.wire.errors import CotalError
from cotal.wire.run_text import status_text
from cotal.wire.text import for_terminal

T = TypeVar("T")

_TABS = {"team": "Team", "channels": "Channels", "threads": "DMs", "runs": "Runs", "search": "Search"}
_PRIVATE = ("threads", "runs")


class MainScreen(Screen[None]):
    AUTO_FOCUS = "#team-rows"
    BINDINGS: ClassVar[list[BindingType]] = [
        *(Binding(str(number), f"tab('{tab}')", show=False) for number, tab in enumerate(_TABS, 1)),
        Binding("d", "tab('threads')", show=False),
        Binding("slash", "tab('search')", show=False),
        Binding("n", "needs", show=False),
        Binding("escape", "tab('team')", show=False),
    ]

    def __init__(self, controller: Controller) -> None:
        super().__init__()
        self._controller = controller
        self._model = model = controller.model
        self._tabs = {tab: name for tab, name in _TABS.items() if model.connection.acts or tab not in _PRIVATE}
        self._summary, self._stale, self._strip = Static(id="summary"), Static(id="stale"), Static(id="tabs")
        self._switcher = ContentSwitcher(initial="team")
        self._needs = Rows("Needs you [dim](n)[/]", styled.need, "Nobody needs you.", id="needs")
        self._lists: dict[str, Rows[Any]] = {
            "team": Rows("Agents", styled.teammate, "Nobody has joined yet: try `cotal spawn`.", id="team-rows"),
            "channels": Rows("Channels", styled.channel, "No channel has a post yet.", id="channel-rows"),
            "threads": Rows("Threads", styled.thread, "No DMs yet.", id="thread-rows"),
            "runs": Rows("Runs", styled.run, "No runs yet: try `cotal run start FILE`.", id="run-rows"),
            "search": Rows("Results", styled.hit, SYNTAX, id="hits"),
        }
        self._logs = {
            "team": Posts(model, "Nothing has been said yet.", id="feed", mixed=True),
            "channels": Posts(model, "No posts.", id="channel"),
            "threads": Posts(model, "No messages.", id="thread"),
        }
        self._steps = Static()
        self._run_shown: RunView | None = None
        self._drawn: dict[Static, Text] = {}

    @property
    def tab(self) -> str:
        return self._switcher.current or "team"

    @property
    def selected(self) -> object:
        """The row that a key acts on."""
        return (self._needs if self._needs.has_focus else self._lists[self.tab]).current

    def compose(self) -> ComposeResult:
        yield from (self._summary, self._stale, self._needs, self._strip)
        with self._switcher:
            for tab, log in self._logs.items():
                yield Vertical(self._lists[tab], log, id=tab)
            with Vertical(self._lists["runs"], id="runs"), VerticalScroll(self._steps, id="steps") as steps:
                steps.border_title = "Steps"
            yield Vertical(Input(placeholder="Search every message"), self._lists["search"], id="search")
        yield KeyHints()

    def on_mount(self) -> None:
        self._logs["team"].open(None, "Feed")
        self.redraw({table.name for table in self._model.tables}, list(self._model.posts))
        if self._model.needs:
            self._needs.focus()

    def redraw(self, tables: set[str], posts: Sequence[Post] = ()) -> None:
        """Draws what has changed in these tables, as far as it is in sight."""
        model = self._model
        if tables & {"team", "connection", "tabs"}:
            self._draw_top()
        if "needs" in tables:
            self._needs.show(model.urgent_first())
            self._needs.set_class(bool(model.needs), "urgent")
        if self.tab in tables and self.tab != "search":
            self._lists[self.tab].show(self._rows(afresh="tabs" in tables))
            self.on_rows_moved()
        for tab, log in self._logs.items():
            if new := [post for post in posts if tab == "team" or post.place == log.place]:
                log.add(new)
            elif "deliveries" in tables:
                log.redraw()

    def _rows(self, *, afresh: bool) -> Sequence[object]:
        match self.tab:
            case "channels":
                return sorted(self._model.channels, key=lambda place: place.key)
            case "threads":  # newest first as the tab opens, and then still, so that one can be picked
                shown = {} if afresh else {place.key: at for at, place in enumerate(self._lists["threads"].rows)}
                return sorted(self._model.threads, key=lambda place: (shown.get(place.key, len(shown)), -place.ts))
            case "runs":
                return sorted(self._model.runs, key=lambda row: (row.run.state != "running", -row.run.started_at))
        return self._model.roster()

    def _draw_top(self) -> None:
        stale = self._model.connection.stale
        self._stale.display = bool(stale)
        tabs = Text()
        for number, (tab, name) in enumerate(_TABS.items(), 1):
            if tab in self._tabs:
                label = Text(f" {number} {name} ", "bold reverse" if tab == self.tab else "")
                tabs.append(label.on(click=f"screen.tab('{tab}')")).append(" ")
        texts = {self._summary: styled.summary(self._model), self._stale: Text(f"Stale. {stale}"), self._strip: tabs}
        for widget, text in texts.items():
            if text != self._drawn.get(widget):
                widget.update(text, layout=False)
        self._drawn = texts

    def action_needs(self) -> None:
        self.set_focus(self._needs)

    def action_tab(self, tab: str) -> None:
        if tab in self._tabs:
            self._switcher.current = tab
            self.redraw({"tabs", tab})
            self.set_focus(self.query_one(Input) if tab == "search" else self._lists[tab])

    def go_to(self, key: str) -> None:
        """Shows a channel or a thread."""
        self.action_tab(tab := "channels" if key.startswith("#") else "threads")
        self._lists[tab].select(key)

    def on_rows_moved(self) -> None:
        match row := self._lists[self.tab].current:
            case Place() if row.key != self._logs[self.tab].place:
                self._logs[self.tab].open(row.key, row.title)
                self._read_conversation(self._logs[self.tab], row.key)
            case RunView() if row != self._run_shown:
                self._run_shown = row
                self._read_run(row.key)

    def reread(self) -> None:
        """After an outage, which may have hidden posts."""
        for log in self._logs.values():
            log.place = None
        self._run_shown = None
        self.on_rows_moved()

    async def _ask(self, reading: Awaitable[T]) -> T | None:
        try:
            return await reading
        except CotalError as error:
            self.notify(for_terminal(str(error)), severity="error", markup=False)
            return None

    @work(exclusive=True, group="conversation")
    async def _read_conversation(self, log: Posts, place: str) -> None:
        posts = await self._ask(self._controller.conversation(place))
        if log.place == place:
            log.add(posts or [post for post in self._model.posts if post.place == place], earlier=True)

    @work(exclusive=True, group="run")
    async def _read_run(self, run: str) -> None:
        if status := await self._ask(self._controller.run(run)):
            text = Text(status_text(status, now_ms()))
            for pattern, style in (("✓", "green"), ("✗", "red"), ("…", "yellow"), ("Open:", "bold magenta")):
                text.highlight_regex(rf"(?m)^ *{pattern}", style)
            self._steps.update(text)

    @work(exclusive=True, group="search")
    async def on_input_submitted(self, event: Input.Submitted) -> None:
        if found := await self._ask(self._controller.search(event.value)):
            hits = self._lists["search"]
            hits.empty = "Nothing matches."
            hits.show(found.hits)
            hits.focus()
