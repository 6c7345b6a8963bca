"""The console as a whole: it redraws when the model changes, and turns keys into the controller's actions."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from rich.text import Text
from textual import work
from textual.app import App, SuspendNotSupported, SystemCommand
from textual.binding import Binding, BindingType
from textual.screen import Screen

from cotal.views.console import prompts, styled
from cotal.views.console.detail import AgentDetail, DiffScreen
from cotal.views.console.dialogs import Drafts, Form, Prompt
from cotal.views.console.main_screen import MainScreen
from cotal.views.console.widgets import Posts, Rows
from cotal.views.controller import Controller
from cotal.views.diffs import DiffLine
from cotal.views.lookups import Result, TreeView
from cotal.views.needs import Need
from cotal.views.rows import MeshStatus, Place, Post, Row, RunView, TaskView, Teammate, Transcript
from cotal.wire import limits
from cotal.wire.errors import CotalError
from cotal.wire.text import for_terminal

_FRAME_SECONDS = 0.05  # changes that come faster than this are drawn together
_ACTIONS = {
    "message": ("m", "Message", "Send a DM, a channel post or a role request"),
    "start": ("s", "Start", "Start an agent from a persona"),
    "attach": ("a", "Attach", "Take over the selected agent's terminal"),
    "pause": ("p", "Pause", "Hold the selected agent at its next tool call"),
    "unpause": ("p", "Unpause", "Let the selected agent go on"),
    "wake": ("w", "Wake", "Let the selected agent go on, if its wakes are held or failing"),
    "resume": ("r", "Resume", "Bring the selected agent back"),
    "retry": ("r", "Retry", "Have the selected run go on from the step that failed"),
    "diff": ("v", "Diff", "Show what the selected agent has changed"),
    "land": ("l", "Land", "Land the commits of this diff"),
    "add_task": ("t", "Task", "Add a task"),
    "dismiss_need": ("z", "Dismiss", "Take the selected row off the list of who needs you"),
    "stop": ("x", "Stop", "Stop the selected agent, or cancel the selected run"),
    "remove_tree": ("x", "Remove", "Remove the selected worktree"),
}


class Console(App[None]):
    CSS_PATH = "console.tcss"
    COMMAND_PALETTE_BINDING = "colon"
    BINDINGS: ClassVar[list[BindingType]] = [
        *(Binding(key, action, label) for action, (key, label, _) in _ACTIONS.items()),
        Binding("colon", "command_palette", "More"),
        Binding("q", "quit", "Quit"),
        Binding("ctrl+c", "quit", show=False),
    ]

    def __init__(
        self, controller: Controller, attach: Callable[[str], Awaitable[int]], drafts: Path | None = None
    ) -> None:
        """Makes the console. `attach` runs on the bare terminal, and gives its exit status."""
        super().__init__()
        self._controller = controller
        self._model = controller.model
        self._take_over = attach
        self._main = MainScreen(controller)
        self._drafts = Drafts(drafts)
        self._changed: set[str] = set()
        self._posts: list[Post] = []
        self._drawn_at = 0.0
        self._offered: list[str] = []
        self._mounted_for = contextlib.ExitStack()

    def get_default_screen(self) -> Screen[None]:
        return self._main

    def on_mount(self) -> None:
        self.title = f"cotal {self._model.connection.space}"
        self.ansi_theme_dark, self.ansi_theme_light = styled.DARK, styled.LIGHT
        self._mounted_for.enter_context(self._model.listening(self._on_change))
        self.set_interval(1, lambda: [rows.refresh() for rows in self.screen.query(Rows)])  # ages move on

    def on_unmount(self) -> None:
        self._mounted_for.close()

    def _on_change(self, table: str, before: Row | None, after: Row | None) -> None:
        if not self._changed:
            wait = self._drawn_at + _FRAME_SECONDS - time.monotonic()
            asyncio.get_running_loop().call_later(wait, self.call_later, self._redraw)
        self._changed.add(table)
        match before, after:
            case None, Post() as post:
                self._posts.append(post)
                del self._posts[: -limits.VIEW_POSTS]
            case _, Transcript(key=key):
                self._changed.add(key)
            case MeshStatus() as was, MeshStatus() as now if (
                was.stale and not now.stale
            ) or was.deletions != now.deletions:
                self.call_later(self._main.reread)

    def _redraw(self) -> None:
        changed, posts = self._changed, self._posts
        self._changed, self._posts, self._drawn_at = set(), [], time.monotonic()
        self._main.redraw(changed, posts)
        if isinstance(self.screen, AgentDetail):
            self.screen.redraw(changed)
        self.on_rows_moved()

    def on_rows_moved(self) -> None:
        """Draws the footer again, if another set of keys applies."""
        if (offered := [action for action in _ACTIONS if self.check_action(action, ())]) != self._offered:
            self._offered = offered
            self.refresh_bindings()

    # What the keys act on

    @property
    def _page(self) -> Screen[Any]:
        """The screen that the person is on, under any form or list of commands."""
        return next((screen for screen in reversed(self.screen_stack) if not screen.is_modal), self._main)

    @property
    def _selected(self) -> object:
        if isinstance(page := self._page, DiffScreen):
            return None
        return page.who if isinstance(page, AgentDetail) else self._main.selected

    @property
    def _agent(self) -> Teammate | None:
        row = self._selected
        return row if isinstance(row, Teammate) else self._model.team.get(row.agent) if isinstance(row, Need) else None

    @property
    def _run(self) -> str | None:
        """The selected run, if it has not ended."""
        row = self._selected
        run = self._model.runs.get(row.run) if isinstance(row, Need) else row
        return run.key if isinstance(run, RunView) and not run.run.ended_at else None

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action not in _ACTIONS:
            return True
        agent, row = self._agent, self._selected
        possible = {
            "attach": agent and agent.managed and (agent.status != "offline" or agent.stuck),
            "resume": agent and agent.resumable,
            "retry": isinstance(row, Need) and row.kind == "run",
            "diff": agent and agent.tree,
            "land": isinstance(page := self._page, DiffScreen) and page.head,
            "add_task": self._main.tab == "tasks",
            "dismiss_need": isinstance(row, Need) and not (row.mail or row.question or row.landing or row.approval),
            "pause": agent and agent.kind == "agent" and not agent.paused,
            "unpause": agent and agent.paused,
            "wake": agent and agent.health in ("held", "failed"),
            "stop": (agent and agent.managed) or self._run,
            "remove_tree": isinstance(row, TreeView),
        }
        return self._model.connection.acts and bool(possible.get(action, True))

    def get_system_commands(self, screen: Screen[Any]) -> Iterable[SystemCommand]:
        for action, (key, label, meaning) in _ACTIONS.items():
            if self.check_action(action, ()):
                yield SystemCommand(label, f"{meaning} ({key})", getattr(self, f"action_{action}"))
        for label, paused in (("Pause all", True), ("Unpause all", False)) if self._model.connection.acts else ():
            yield SystemCommand(label, "Every agent of the space", partial(self._pause_all, paused))
        if self._model.connection.acts and any(who.resumable for who in self._model.team):
            yield SystemCommand("Resume all", "Every stopped agent", lambda: self._do(self._controller.resume_all()))
        if self._model.connection.acts and (agent := self._agent):
            compact = partial(self._controller.compact, agent.key)
            yield SystemCommand("Compact", "Have the selected agent sum up its context", lambda: self._do(compact()))
        yield from super().get_system_commands(screen)

    def on_rows_chosen(self, chosen: Rows.Chosen) -> None:
        controller = self._controller
        match chosen.row:
            case Need(question=question) as need if question:
                self._ask(prompts.checkpoint(controller, need))
            case Need() as need if need.approval or need.landing:
                self._ask(prompts.request(controller, need))
            case Need() as need if need.mail:
                self._ask_about(controller.unread(need.mail), partial(prompts.mail, controller, need))
            case Need(run=str(run)):
                self._main.go_to("runs", run)
            case RunView(key=run) if waiting := [
                need for need in self._model.needs if need.run == run and need.question
            ]:
                self._ask(prompts.checkpoint(controller, waiting[0]))
            case Place() | RunView():
                self.screen.focus_next(f"{Posts.__name__}, #steps")
            case Result() as result:
                self._main.show_result(result)
            case TaskView(key=task):
                self._ask_about(controller.task(task), partial(prompts.task, controller))
            case TreeView(key=tree):
                self.push_screen(DiffScreen(controller, tree))
            case DiffLine() as about:
                if about.number and isinstance(self.screen, DiffScreen) and self.screen.agent:
                    self._ask(prompts.comment(controller, self.screen.agent, about))
            case _ if agent := self._agent:
                self.push_screen(AgentDetail(controller, agent))

    # Actions

    def _ask(self, prompt: Prompt) -> None:
        if not isinstance(self.screen, Form):
            self.push_screen(Form(prompt, self._drafts))

    @work(exclusive=True, group="ask")
    async def _ask_about(self, reading: Awaitable[Any], prompt: Callable[[Any], Prompt]) -> None:
        try:
            self._ask(prompt(await reading))
        except CotalError as error:
            self.notify(for_terminal(str(error)), severity="error", markup=False, timeout=10)

    @work
    async def _do(self, action: Awaitable[str]) -> None:
        try:
            self.notify(for_terminal(await action), markup=False)
        except CotalError as error:
            self.notify(for_terminal(str(error)), severity="error", markup=False, timeout=10)

    @property
    def _aimed_at(self) -> Teammate | None:
        """The agent for a key that asks nothing first, unless its row has only just slid under the cursor."""
        return None if self.screen is self._main and self._main.just_moved else self._agent

    def action_message(self) -> None:
        row, agent = self._selected, self._agent
        to = agent.name if agent else row.write_to if isinstance(row, Place) else ""
        self._ask(prompts.message(self._controller, to))

    def action_start(self) -> None:
        self._ask_about(self._controller.personas(), partial(prompts.start, self._controller))

    def action_add_task(self) -> None:
        self._ask(prompts.new_task(self._controller))

    def action_stop(self) -> None:
        if agent := self._agent:
            text = Text(f"{agent.name} and every process that it started will end.")
            self._ask(Prompt(f"Stop {agent.name}?", {"Stop": partial(self._controller.stop, agent.key)}, text=text))
        elif run := self._run:
            text = Text(f"{run} will end, and its agents will be stopped.")
            self._ask(Prompt("Cancel the run?", {"Cancel the run": partial(self._controller.cancel, run)}, text=text))

    def action_pause(self) -> None:
        if agent := self._aimed_at:
            self._do(self._controller.pause(agent.key, not agent.paused))

    action_unpause = action_pause

    def _pause_all(self, paused: bool) -> None:
        self._do(self._controller.pause(None, paused))

    def action_wake(self) -> None:
        if agent := self._aimed_at:
            self._do(self._controller.wake(agent.key))

    def action_resume(self) -> None:
        if agent := self._aimed_at:
            self._do(self._controller.resume(agent.key))

    def action_dismiss_need(self) -> None:
        if isinstance(need := self._selected, Need) and not self._main.just_moved:
            self._do(self._controller.dismiss(need.key))

    def action_retry(self) -> None:
        if isinstance(need := self._selected, Need) and need.run and not self._main.just_moved:
            self._do(self._controller.retry(need.run))

    def action_diff(self) -> None:
        if (agent := self._agent) and agent.tree:
            self.push_screen(DiffScreen(self._controller, agent.tree))

    def action_remove_tree(self) -> None:
        if isinstance(tree := self._selected, TreeView):
            self._ask(prompts.remove_tree(self._controller, tree, partial(self._main.redraw, {"changes"})))

    def action_land(self) -> None:
        if isinstance(diff := self._page, DiffScreen) and diff.head:
            self._ask(prompts.land(self._controller, diff.key, diff.head, diff.read))

    @work(exclusive=True, group="attach")
    async def action_attach(self) -> None:
        if (agent := self._agent) is None:
            return
        try:
            with self.batch_update(), self.suspend():
                status = await self._take_over(agent.key)
        except SuspendNotSupported:
            status = 1
        self.refresh(layout=True)
        if status:
            self.notify(f"Could not attach: `cotal attach {agent.name}` says why.", severity="error", markup=False)
