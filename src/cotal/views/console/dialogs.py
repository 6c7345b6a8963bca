"""The questions that the console asks before it acts."""

from collections.abc import Sequence
from typing import ClassVar, NamedTuple

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical, VerticalScroll
from textual.screen import ModalScreen
from textual.suggester import SuggestFromList
from textual.widgets import Button, Input, Label, Static


class Field(NamedTuple):
    label: str
    value: str = ""
    hint: str = ""
    suggestions: Sequence[str] = ()
    required: bool = True


class Filled(NamedTuple):
    button: str
    values: tuple[str, ...]


class Form(ModalScreen[Filled | None]):
    """Enter in the last field presses the first button. Escape gives None."""

    AUTO_FOCUS = None
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape", "dismiss(None)", show=False),
        Binding("left", "app.focus_previous", show=False),
        Binding("right", "app.focus_next", show=False),
    ]

    def __init__(self, title: str, buttons: Sequence[str], fields: Sequence[Field] = (), text: str = "") -> None:
        super().__init__()
        self._heading = title
        self._buttons = buttons
        self._fields = fields
        self._text = text

    def compose(self) -> ComposeResult:
        with Vertical() as box:
            box.border_title, box.border_subtitle = Text(self._heading), "Esc closes"
            if self._text:
                yield VerticalScroll(Static(Text(self._text)), can_focus=len(self._text.splitlines()) > 6)
            for field in self._fields:
                suggester = SuggestFromList(field.suggestions, case_sensitive=False)
                entry = Input(field.value, field.hint, suggester=suggester, compact=True)
                yield Horizontal(Label(field.label), entry, classes="field")
            yield Horizontal(*(Button(label, name=label, compact=True) for label in self._buttons), classes="buttons")

    def on_mount(self) -> None:
        inputs = list(self.query(Input))
        next((entry for entry in inputs if not entry.value), inputs[-1] if inputs else self.query(Button)[0]).focus()

    def on_input_submitted(self, event: Input.Submitted) -> None:
        event.stop()
        self._finish(self._buttons[0]) if self.focused is self.query(Input).last() else self.focus_next()

    def on_button_pressed(self, event: Button.Pressed) -> None:
        self._finish(event.button.name or "")

    def _finish(self, button: str) -> None:
        if not self.is_active:  # a second Enter was on its way as the form closed
            return
        inputs = list(self.query(Input))
        for field, entry in zip(self._fields, inputs, strict=True):
            if field.required and not entry.value.strip() and button == self._buttons[0]:
                entry.focus()
                return
        self.dismiss(Filled(button, tuple(entry.value for entry in inputs)))
