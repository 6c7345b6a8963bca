"""The console's main screen: who needs you, and under it one tab of the mesh."""

from collections.abc import Awaitable, Sequence
from functools import partial
from typing import Any, ClassVar, TypeVar

from rich.text import Text
from textual import work
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical, VerticalScroll
from textual.screen import Screen
from textual.widgets import ContentSwitcher, Input, Static
from textual.worker import Worker

from cotal.features.search.contract import SYNTAX
from cotal.features.usage.contract import Grouping
from cotal.views.console import styled
from cotal.views.console.widgets import KeyHints, Posts, Rows
from cotal.views.controller import Controller
from cotal.views.lookups import Result
from cotal.views.rows import Place, Post, RunView, TaskView
from cotal.wire import limits
from cotal.wire.durations import now_ms
from cotal.wire.errors import CotalError
from cotal.wire.run_text import status_text
from cotal.wire.runs import RunStatus
from cotal.wire.text import for_terminal

T = TypeVar("T")

_TABS = {"team": "Team", "channels": "Channels", "threads": "DMs", "runs": "Runs", "search": "Search"}
_TABS |= {"tasks": "Tasks", "changes": "Changes", "usage": "Usage"}
_PUBLIC = ("team", "channels", "search")
_GROUPINGS: tuple[Grouping, ...] = ("agent", "task", "day")


class MainScreen(Screen[None]):
    AUTO_FOCUS = "#team-rows"
    BINDINGS: ClassVar[list[BindingType]] = [
        *(Binding(str(number), f"tab('{tab}')", show=False) for number, tab in enumerate(_TABS, 1)),
        Binding("d", "tab('threads')", show=False),
        Binding("slash", "tab('search')", show=False),
        Binding("g", "group", show=False),
        Binding("n", "needs", show=False),
        Binding("escape", "tab('team')", show=False),
    ]

    def __init__(self, controller: Controller) -> None:
        super().__init__()
        self._controller = controller
        self._model = model = controller.model
        self._tabs = {tab: name for tab, name in _TABS.items() if model.connection.acts or tab in _PUBLIC}
        self._summary, self._stale, self._strip = Static(id="summary"), Static(id="stale"), Static(id="tabs")
        self._switcher = ContentSwitcher(initial="team")
        self._needs = Rows("Needs you [dim](n)[/]", styled.need, "Nobody needs you.", id="needs")
        self._lists: dict[str, Rows[Any]] = {
            "team": Rows("Agents", styled.teammate, "Nobody has joined yet: s starts an agent.", id="team-rows"),
            "channels": Rows("Channels", styled.channel, "No channel has a post yet.", id="channel-rows"),
            "threads": Rows("Threads", styled.thread, "No DMs yet.", id="thread-rows"),
            "runs": Rows("Runs", styled.run, "No runs yet: try `cotal run start FILE`.", id="run-rows"),
            "search": Rows("Results", styled.result, SYNTAX, id="hits"),
            "tasks": Rows("Tasks", styled.task, "No tasks yet: t adds one.", id="task-rows"),
            "changes": Rows("Worktrees", styled.tree, "No worktrees yet.", id="tree-rows"),
            "usage": Rows("Usage", styled.usage, "Nothing has been reported yet.", id="usage-rows"),
        }
        self._logs = {
            "team": Posts(model, "Nothing has been said yet.", id="feed", mixed=True),
            "channels": Posts(model, "No posts.", id="channel"),
            "threads": Posts(model, "No messages.", id="thread"),
        }
        self._steps = Static()
        self._run_shown: RunView | None = None
        self._run_status: RunStatus | None = None
        self._budgets = Static(id="budgets")
        self._grouping = 0
        self._query = ""  # while it has more results
        self._drawn: dict[Static, Text] = {}

    @property
    def tab(self) -> str:
        return self._switcher.current or "team"

    @property
    def selected(self) -> object:
        """The row that a key acts on."""
        return (self._needs if self._needs.has_focus else self._lists[self.tab]).current

    @property
    def just_moved(self) -> bool:
        return (self._needs if self._needs.has_focus else self._lists[self.tab]).just_moved

    def compose(self) -> ComposeResult:
        yield from (self._summary, self._stale, self._needs, self._strip)
        with self._switcher:
            for tab, log in self._logs.items():
                yield Vertical(self._lists[tab], log, id=tab)
            with Vertical(self._lists["runs"], id="runs"), VerticalScroll(self._steps, id="steps") as steps:
                steps.border_title = "Steps"
            yield Vertical(Input(placeholder="Search every message"), self._lists["search"], id="search")
            yield from (Vertical(self._lists[tab], id=tab) for tab in ("tasks", "changes"))
            yield Vertical(self._lists["usage"], self._budgets, id="usage")
        yield KeyHints()

    def on_mount(self) -> None:
        self._logs["team"].open(None, "Feed")
        self.redraw({table.name for table in self._model.tables}, list(self._model.posts))
        self.set_interval(1, self._draw_run)  # its questions count down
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
        if self.tab in tables and self.tab in ("tasks", "changes", "usage"):
            self._read_list(self.tab)
        elif self.tab in tables and self.tab != "search":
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
                tabs.append(label.on(click=f"screen.tab('{tab}')"))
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

    def action_group(self) -> None:
        if self.tab == "usage":
            self._grouping = (self._grouping + 1) % len(_GROUPINGS)
            self._read_list("usage")

    def go_to(self, tab: str, key: str) -> None:
        self.action_tab(tab)
        self._lists[tab].select(key)

    def show_result(self, result: Result) -> None:
        """Opens a conversation at a message that a search has found."""
        self.go_to(tab := "channels" if result.place.startswith("#") else "threads", result.place)
        if isinstance(place := self._lists[tab].current, Place) and place.key == result.place:
            self._logs[tab].open(place.key, place.title)
            self.call_after_refresh(self._read_conversation, self._logs[tab], place.key, around=result.hit.seq)
            self.set_focus(self._logs[tab])

    def on_posts_wanted(self, wanted: Posts.Wanted) -> None:
        if place := wanted.log_widget.place:
            self._read_conversation(wanted.log_widget, place, wanted.before, wanted.after)

    def on_rows_moved(self) -> None:
        match row := self._lists[self.tab].current:
            case Place() if row.key != self._logs[self.tab].place:
                self._logs[self.tab].open(row.key, row.title)
                self._read_conversation(self._logs[self.tab], row.key)
            case RunView() if row != self._run_shown:
                self._run_shown = row
                self._read_run(row.key)
            case Result() if self._query and row is self._lists["search"].rows[-1]:
                self._search(self._query, self._lists["search"].rows)

    def reread(self) -> None:
        """Reads what is shown afresh, after an outage or when history has been deleted."""
        for tab, log in self._logs.items():
            log.open(None, "Feed" if tab == "team" else "")
        self._logs["team"].add(self._model.posts)
        self._lists["search"].show([])
        self._run_shown = None
        self.on_rows_moved()

    async def _ask(self, reading: Awaitable[T]) -> T | None:
        try:
            return await reading
        except CotalError as error:
            self.notify(for_terminal(str(error)), severity="error", markup=False)
            return None

    def _read_conversation(
        self, log: Posts, place: str, before: int | None = None, after: int | None = None, around: int | None = None
    ) -> None:
        """Begins to read a page, in place of the one that this log is waiting for. Other logs still get theirs."""
        reading = partial(self._read_page, log, place, before, after, around)
        _: Worker[None] = self.run_worker(reading, group=f"log {log.id}", exclusive=True)

    async def _read_page(
        self, log: Posts, place: str, before: int | None, after: int | None, around: int | None
    ) -> None:
        page = await self._ask(self._controller.conversation(place, before, after, around))
        if log.place == place and page:
            log.show_page(page, before, after)
        elif log.place == place:
            log.add(post for post in self._model.posts if post.place == place)

    @work(exclusive=True, group="run")
    async def _read_run(self, run: str) -> None:
        if detail := await self._ask(self._controller.run(run)):
            self._run_status = detail.status
            self._draw_run()

    def _draw_run(self) -> None:
        if self._run_status and self.tab == "runs":
            text = Text(status_text(self._run_status, now_ms()))
            for pattern, style in (("✓", "green"), ("✗", "red"), ("…", "yellow"), ("Open:", "bold magenta")):
                text.highlight_regex(rf"(?m)^ *{pattern}", style)
            self._steps.update(text)

    @work(exclusive=True, group="list")
    async def _read_list(self, tab: str) -> None:
        """Fills a tab whose rows are looked up, and not all in the model."""
        rows, controller = self._lists[tab], self._controller
        if tab == "tasks":
            unfinished = sorted(self._model.tasks, key=lambda row: (-row.task.priority, row.task.created))
            rows.show([*unfinished, *(row for row in rows.rows if not row.task.is_open)])
            closed = await self._ask(controller.closed_tasks(limits.VIEW_PLACES)) or []
            rows.show([*unfinished, *(TaskView(key=task.id, task=task) for task in closed)])
        elif tab == "changes":
            rows.show(await self._ask(controller.worktrees()) or [])
        elif table := await self._ask(controller.usage(by := _GROUPINGS[self._grouping])):
            rows.border_title = f"Usage by {by} [dim](g)[/]"
            rows.show(table.rows)
            self._budgets.update(Text("\n".join(table.budgets)))

    def on_input_submitted(self, event: Input.Submitted) -> None:
        self._search(event.value, [])

    @work(exclusive=True, group="search")
    async def _search(self, text: str, earlier: Sequence[Result]) -> None:
        self._query = ""
        if found := await self._ask(self._controller.search(text, len(earlier))):
            hits = self._lists["search"]
            hits.empty, self._query = "Nothing matches.", text if found.more else ""
            hits.show([*earlier, *found.results])
            hits.focus()
