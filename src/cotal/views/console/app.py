"""The console as a whole: it redraws when the model changes, and turns keys into the controller's actions."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from typing import Any, ClassVar

import msgspec
from textual import work
from textual.app import App, SuspendNotSupported, SystemCommand
from textual.binding import Binding, BindingType
from textual.screen import Screen

from cotal.features.search.contract import Hit
from cotal.views.console import styled
from cotal.views.console.detail import AgentDetail
from cotal.views.console.dialogs import Field, Form
from cotal.views.console.main_screen import MainScreen
from cotal.views.console.widgets import Posts, Rows
from cotal.views.controller import Controller
from cotal.views.rows import MeshStatus, Need, Place, Post, Row, RunView, Teammate, Transcript, line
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
    "stop": ("x", "Stop", "Stop the selected agent, or cancel the selected run"),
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

    def __init__(self, controller: Controller, attach: Callable[[str], Awaitable[int]]) -> None:
        """`attach` runs on the bare terminal, and gives its exit status."""
        super().__init__()
        self._controller = controller
        self._model = controller.model
        self._take_over = attach
        self._main = MainScreen(controller)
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
            case MeshStatus(stale=str()), MeshStatus(stale=None):
                self.call_later(self._main.reread)

    def _redraw(self) -> None:
        changed, posts = self._changed, self._posts
        self._changed, self._posts, self._drawn_at = set(), [], time.monotonic()
        self._main.redraw(changed, posts)
        if isinstance(self.screen, AgentDetail):
            self.screen.redraw(changed)
        self.on_rows_moved()

    def on_rows_moved(self) -> None:
        """The footer is drawn again only when another set of keys applies."""
        if (offered := [action for action in _ACTIONS if self.check_action(action, ())]) != self._offered:
            self._offered = offered
            self.refresh_bindings()

    # What the keys act on

    @property
    def _selected(self) -> object:
        return self.screen.who if isinstance(self.screen, AgentDetail) else self._main.selected

    @property
    def _agent(self) -> Teammate | None:
        row = self._selected
        return row if isinstance(row, Teammate) else self._model.team.get(row.agent) if isinstance(row, Need) else None

    @property
    def _run(self) -> str | None:
        row = self._selected
        return (
            row.run if isinstance(row, Need) else row.key if isinstance(row, RunView) and not row.run.ended_at else None
        )

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action not in _ACTIONS:
            return True
        agent = self._agent
        possible = {
            "attach": agent and agent.managed and agent.status != "offline",
            "pause": agent and agent.kind == "agent" and not agent.paused,
            "unpause": agent and agent.paused,
            "wake": agent and agent.health in ("held", "failed"),
            "stop": (agent and agent.managed) or self._run,
        }
        return self._model.connection.acts and bool(possible.get(action, True))

    def get_system_commands(self, screen: Screen[Any]) -> Iterable[SystemCommand]:
        for action, (key, label, meaning) in _ACTIONS.items():
            if self.check_action(action, ()):
                yield SystemCommand(label, f"{meaning} ({key})", getattr(self, f"action_{action}"))
        for label, paused in (("Pause all", True), ("Unpause all", False)) if self._model.connection.acts else ():
            yield SystemCommand(label, "Every agent of the space", partial(self._pause, None, paused))
        yield from super().get_system_commands(screen)

    def on_rows_chosen(self, chosen: Rows.Chosen) -> None:
        match chosen.row:
            case Need(question=question) as need if question:
                self._answer(need)
            case Need(kind="mail") as need:
                self._read_mail(need)
            case RunView(key=run) if waiting := [need for need in self._model.needs if need.run == run]:
                self._answer(waiting[0])
            case Place() | RunView():
                self.screen.focus_next(f"{Posts.__name__}, #steps")
            case Hit(to=to) if to.startswith("#"):
                self._main.go_to(to)
            case Hit(sender=sender, to=to):
                titles = (f"{sender} → {to}", " ↔ ".join(sorted((sender, to))))
                for thread in [thread for thread in self._model.threads if thread.title in titles][-1:]:
                    self._main.go_to(thread.key)
            case _ if agent := self._agent:
                self.push_screen(AgentDetail(self._controller, agent))

    # Actions

    async def _do(self, action: Awaitable[str]) -> None:
        try:
            self.notify(for_terminal(await action), markup=False)
        except CotalError as error:
            self.notify(for_terminal(str(error)), severity="error", markup=False, timeout=10)

    @work
    async def action_message(self) -> None:
        """Words that could not be sent are offered again."""
        row, agent, team, me = self._selected, self._agent, self._model.team, self._model.connection.me
        to = agent.name if agent else row.write_to if isinstance(row, Place) else ""
        known = [*(who.name for who in team), *(place.key for place in self._model.channels)]
        known += [f"@{who.role}" for who in team if who.role]
        text = refusal = ""
        while True:
            fields = (Field("To", to, "a name, #channel or @role", known), Field("Text", text))
            if (filled := await self.push_screen_wait(Form(f"Message from {me}", ["Send"], fields, refusal))) is None:
                return None
            to, text = filled.values
            try:
                return self.notify(for_terminal(await self._controller.send(to, text)), markup=False)
            except CotalError as error:
                refusal = for_terminal(str(error))

    @work
    async def _read_mail(self, need: Need) -> None:
        try:
            posts = await self._controller.conversation(need.place) if need.place else []
        except CotalError:
            posts = list(self._model.posts)
        text = "\n\n".join(post.text for post in posts if post.id in need.mail) or need.what
        form = Form(f"From {need.who}", ["Reply", "Mark as read"], [Field("Reply")], text)
        if filled := await self.push_screen_wait(form):
            controller, replies = self._controller, filled.button == "Reply"
            await self._do(
                controller.reply(need.who, filled.values[0], need.mail) if replies else controller.mark_read(need.mail)
            )

    @work
    async def _answer(self, need: Need) -> None:
        assert need.run and need.question
        schema, asks = need.question.schema, for_terminal(need.question.asks)
        if schema == "boolean":
            form = Form(need.who, ["Approve", "Reject"], text=asks)
        else:
            hint = "text or JSON; empty approves" if schema is None else line(msgspec.json.encode(schema).decode())
            form = Form(need.who, ["Answer"], [Field("Answer", hint=hint, required=schema is not None)], asks)
        if filled := await self.push_screen_wait(form):
            text = "".join(filled.values) or ("false" if filled.button == "Reject" else "true")
            await self._do(self._controller.answer(need.run, need.question.step, text))

    @work
    async def action_start(self) -> None:
        try:
            personas = await self._controller.personas()
        except CotalError as error:
            return self.notify(str(error), severity="error", markup=False)
        fields = (Field("Persona", "", ", ".join(personas), personas), Field("Task", hint="optional", required=False))
        if filled := await self.push_screen_wait(Form("Start an agent", ["Start"], fields)):
            self.notify("Starting…", timeout=2)
            await self._do(self._controller.start(*filled.values))
        return None

    @work
    async def action_stop(self) -> None:
        if agent := self._agent:
            text = f"{agent.name} and every process that it started will end."
            if await self.push_screen_wait(Form(f"Stop {agent.name}?", ["Stop"], text=text)):
                await self._do(self._controller.stop(agent.key))
        elif run := self._run:
            text = f"{run} will end, and its agents will be stopped."
            if await self.push_screen_wait(Form("Cancel the run?", ["Cancel the run"], text=text)):
                await self._do(self._controller.cancel(run))

    def action_pause(self) -> None:
        if agent := self._agent:
            self._pause(agent.key, not agent.paused)

    action_unpause = action_pause

    @work
    async def _pause(self, agent: str | None, paused: bool) -> None:
        await self._do(self._controller.pause(agent, paused))

    @work
    async def action_wake(self) -> None:
        if agent := self._agent:
            await self._do(self._controller.wake(agent.key))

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
