"""The form in which the console asks before it acts. It acts once, and keeps what was typed until that has worked."""

import contextlib
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import ClassVar, NamedTuple

import msgspec
from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical, VerticalScroll
from textual.screen import ModalScreen
from textual.suggester import SuggestFromList
from textual.widgets import Button, Input, Label, Static

from cotal.views.console.widgets import SteadyButton
from cotal.wire.errors import CotalError
from cotal.wire.text import for_terminal
from cotal.workspace.files import write_json

_CLOSE = "Close"
_DRAFTS = 100


class Field(NamedTuple):
    label: str
    value: str = ""
    hint: str = ""
    suggestions: Sequence[str] = ()
    required: bool = True


class Prompt(NamedTuple):
    """What a form asks. Each button's action gets the fields' values, and gives a sentence on what it did."""

    title: str
    buttons: dict[str, Callable[..., Awaitable[str]]]
    fields: Sequence[Field] = ()
    text: Text | None = None
    draft: str = ""  # the key under which its values are kept
    careful: bool = False  # it starts on Close, since a second Enter must not approve what nobody has read


class Drafts:
    """The values of forms that were not sent, in a file if there is one."""

    def __init__(self, file: Path | None) -> None:
        self._file = file
        self._drafts: dict[str, list[str]] = {}
        with contextlib.suppress(OSError, ValueError):
            self._drafts = msgspec.json.decode(file.read_bytes(), type=dict[str, list[str]]) if file else {}

    def get(self, key: str) -> list[str]:
        return self._drafts.get(key, [])

    def put(self, key: str, values: list[str]) -> None:
        if key and values != self.get(key):
            kept = [(other, draft) for other, draft in self._drafts.items() if other != key][-_DRAFTS:]
            self._drafts = dict([*kept, (key, values)] if values else kept)
            with contextlib.suppress(CotalError):  # it is still kept for as long as the console runs
                if self._file:
                    write_json(self._file, self._drafts, private=True)


class Form(ModalScreen[None]):
    """Shows a prompt. Enter in the last field presses the first button, and a refusal leaves the form open."""

    AUTO_FOCUS = None
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape", "dismiss", show=False),
        Binding("left", "app.focus_previous", show=False),
        Binding("right", "app.focus_next", show=False),
        Binding("pageup", "page(-1)", show=False),
        Binding("pagedown", "page(1)", show=False),
    ]

    def __init__(self, prompt: Prompt, drafts: Drafts) -> None:
        super().__init__()
        self._prompt = prompt
        self._drafts = drafts
        self._state = Static(id="state")
        self._acting = False
        self._done = False
        saved = dict(enumerate(drafts.get(prompt.draft)))
        self._inputs = [
            Input(
                saved.get(index, field.value),
                field.hint,
                suggester=SuggestFromList(field.suggestions, case_sensitive=False),
                select_on_focus=False,
                compact=True,
            )
            for index, field in enumerate(prompt.fields)
        ]

    def compose(self) -> ComposeResult:
        prompt = self._prompt
        with Vertical() as box:
            box.border_title, box.border_subtitle = Text(prompt.title), "Esc closes"
            if prompt.text:
                yield VerticalScroll(Static(prompt.text), can_focus=False)
            for field, entry in zip(prompt.fields, self._inputs, strict=True):
                yield Horizontal(Label(Text(field.label)), entry, classes="field")
            yield self._state
            labels = [_CLOSE] * (prompt.careful or not prompt.buttons) + list(prompt.buttons)
            yield Horizontal(*(SteadyButton(label, name=label, compact=True) for label in labels), classes="buttons")

    def on_mount(self) -> None:
        if self._inputs and not self._prompt.careful:
            next((entry for entry in self._inputs if not entry.value), self._inputs[-1]).focus()
        else:
            self.query(Button).first().focus()
        self.call_after_refresh(self._say_if_long)

    def _say_if_long(self) -> None:
        if any(box.max_scroll_y for box in self.query(VerticalScroll)):
            self.query_one(Vertical).border_subtitle = "There is more: PgDn shows it. Esc closes"

    def on_unmount(self) -> None:
        values = [entry.value for entry in self._inputs]
        untouched = values == [field.value for field in self._prompt.fields]
        self._drafts.put(self._prompt.draft, [] if self._done or untouched else values)

    def action_page(self, by: int) -> None:
        for box in self.query(VerticalScroll):
            box.scroll_relative(y=by * (box.size.height - 1), animate=False)

    def on_input_submitted(self, event: Input.Submitted) -> None:
        event.stop()
        self._press(next(iter(self._prompt.buttons))) if self.focused is self._inputs[-1] else self.focus_next()

    def on_button_pressed(self, event: Button.Pressed) -> None:
        self._press(event.button.name or "")

    def _press(self, button: str) -> None:
        if self._acting or not self.is_active:
            return
        if button == _CLOSE:
            self.dismiss()
            return
        for field, entry in zip(self._prompt.fields, self._inputs, strict=True):
            if field.required and not entry.value.strip() and button == next(iter(self._prompt.buttons)):
                self._state.update(Text(f"Fill in {field.label} first.", "red"))
                entry.focus()
                return
        self._acting = True
        self._state.update(Text("Working…", "dim"))
        self.app.run_worker(self._act(button))  # it goes on if the form is closed meanwhile

    async def _act(self, button: str) -> None:
        app = self.app
        try:
            outcome = await self._prompt.buttons[button](*(entry.value for entry in self._inputs))
        except CotalError as error:
            self._acting, refusal = False, for_terminal(str(error))
            if self.is_attached:
                return self._state.update(Text(refusal, "red"))
            return app.notify(refusal, severity="error", markup=False, timeout=10)
        self._done = True
        self._drafts.put(self._prompt.draft, [])
        if self.is_attached and self.is_active:
            self.dismiss()
        return app.notify(for_terminal(outcome), markup=False)
