"""A list and a log that draw only the lines in sight, so that a crowd costs no more than a handful."""

import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, Generic, TypeVar

from rich.style import Style
from rich.text import Text
from textual import events
from textual.binding import Binding, BindingType
from textual.geometry import Region, Size
from textual.message import Message
from textual.scroll_view import ScrollView
from textual.strip import Strip
from textual.widget import Widget
from textual.widgets import Button

from cotal.views.console import styled
from cotal.views.lookups import PostPage
from cotal.views.model import ReadModel
from cotal.views.rows import Post
from cotal.wire import limits

T = TypeVar("T")

_GUTTER = 6
_STEADY_SECONDS = 0.6
_SCREENFUL = 50  # posts
_FEW = 6  # rows, which need no count


def _strip(widget: Widget, text: Text, style: Style) -> Strip:
    segments = text.render(widget.app.console)
    return Strip(segments).apply_style(style).adjust_cell_length(widget.size.width, style)


class KeyHints(Widget):
    """The keys that apply now. Textual's footer mounts a widget for each at every change of focus, which is slow."""

    def on_mount(self) -> None:
        self.screen.bindings_updated_signal.subscribe(self, lambda _: self.refresh())

    def render(self) -> Text:
        return Text("  ", no_wrap=True).join(
            Text.assemble((self.app.get_key_display(binding), "bold yellow"), f" {binding.description}")
            for _, binding, _, _ in self.screen.active_bindings.values()
            if binding.show
        )


class SteadyButton(Button):
    """Takes no click that was meant for whatever was in its place a moment ago."""

    FOCUS_ON_CLICK = False  # or an ignored click would still win it the next Enter

    def on_mount(self) -> None:
        self._shown_at = time.monotonic()

    def on_click(self, click: events.Click) -> None:
        if click.chain > 1 or click.time - self._shown_at < _STEADY_SECONDS:
            click.prevent_default()


class Rows(ScrollView, Generic[T], can_focus=True):
    """A list with a cursor, which stays with its row while others come and go."""

    ALLOW_SELECT = False  # a double-click opens a row
    COMPONENT_CLASSES: ClassVar[set[str]] = {"rows--cursor"}
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up,k", "move(-1)", show=False),
        Binding("down,j", "move(1)", show=False),
        Binding("pageup", "move(-10)", show=False),
        Binding("pagedown", "move(10)", show=False),
        Binding("home", "move(-100000)", show=False),
        Binding("end", "move(100000)", show=False),
        Binding("enter", "choose", "Open"),
    ]

    class Moved(Message):
        """The cursor is on another row."""

    class Chosen(Message):
        def __init__(self, row: Any) -> None:
            super().__init__()
            self.row = row

    def __init__(self, title: str, draw: Callable[[T, int], Text], empty: str, *, id: str) -> None:
        super().__init__(id=id)
        self.border_title = title
        self.empty = empty
        self.rows: Sequence[T] = ()
        self._draw = draw
        self._cursor = 0
        self._slid_at = 0.0
        self._clicked: tuple[object, float] = None, 0.0  # which row, and when

    @property
    def just_moved(self) -> bool:
        """Whether the cursor's row has only just taken the place of one that went."""
        return time.monotonic() - self._slid_at < _STEADY_SECONDS

    @property
    def current(self) -> T | None:
        return self.rows[self._cursor] if self.rows else None

    def show(self, rows: Sequence[T]) -> None:
        before, was_at = getattr(self.current, "key", None), self._cursor
        kept = next((index for index, row in enumerate(rows) if before and getattr(row, "key", None) == before), None)
        resized, self.rows = len(rows) != len(self.rows), rows
        self._cursor = max(0, min(self._cursor, len(rows) - 1)) if kept is None else kept
        if before and kept is None:
            self._slid_at = time.monotonic()
        if resized:
            self.virtual_size = Size(0, len(rows))
            self.border_subtitle = f"{len(rows):,}" if len(rows) > _FEW else ""
        if getattr(self.current, "key", None) != before:
            self.post_message(self.Moved())
        if self.has_focus and self._cursor != was_at:
            self.call_after_refresh(self.action_move, 0)
        self.refresh(layout=resized)

    def get_content_height(self, container: Size, viewport: Size, width: int) -> int:
        return max(1, len(self.rows))

    def render_line(self, y: int) -> Strip:
        index, style = y + self.scroll_offset.y, self.rich_style
        if index >= len(self.rows):
            return _strip(self, Text(self.empty if index == 0 else "", "dim"), style)
        if index == self._cursor and self.has_focus:
            style = self.get_component_rich_style("rows--cursor")
        return _strip(self, self._draw(self.rows[index], self.scrollable_content_region.width), style)

    def action_move(self, by: int) -> None:
        self._cursor = max(0, min(self._cursor + by, len(self.rows) - 1))
        self._slid_at = 0 if by else self._slid_at
        self.scroll_to_region(Region(0, self._cursor, 1, 1), animate=False, immediate=True)
        self.refresh()
        self.post_message(self.Moved())

    def select(self, key: str) -> None:
        for index, row in enumerate(self.rows):
            if getattr(row, "key", None) == key:
                self.action_move(index - self._cursor)

    def action_choose(self) -> None:
        if self.current is not None:
            self.post_message(self.Chosen(self.current))

    def on_click(self, click: events.Click) -> None:
        """A double-click opens a row only if both clicks were on it: the first may have closed a form above it."""
        at = click.get_content_offset(self)
        if at is None or (index := at.y + self.scroll_offset.y) >= len(self.rows):
            return
        row, (first, when) = getattr(self.rows[index], "key", index), self._clicked
        if click.chain == 1:
            self._clicked = row, click.time
            self.action_move(index - self._cursor)
        elif click.chain == 2 and row == first and click.time - when <= self.app.CLICK_CHAIN_TIME_THRESHOLD:
            self.action_choose()


class Posts(Widget, can_focus=True):
    """Follows the newest post. Scrolling back holds it still until the reader returns to the end."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up,k", "back(1)", show=False),
        Binding("down,j", "back(-1)", show=False),
        Binding("pageup", "back(10)", show=False),
        Binding("pagedown", "back(-10)", show=False),
        Binding("home", "back(100000)", show=False),
        Binding("end", "newest", show=False),
    ]

    class Wanted(Message):
        """The reader has reached an end of what is loaded. With neither cursor, they want the newest page."""

        def __init__(self, log: "Posts", before: int | None = None, after: int | None = None) -> None:
            super().__init__()
            self.log_widget, self.before, self.after = log, before, after

    def __init__(self, model: ReadModel, empty: str, *, id: str, mixed: bool = False) -> None:
        super().__init__(id=id)
        self.place: str | None = None
        self._model = model
        self._empty = empty
        self._mixed = mixed
        self._posts: dict[str, Post] = {}
        self._frozen: list[Post] = []
        self._back = 0
        self._before: int | None = None
        self._after: int | None = None
        self._found: str | None = None
        self._lines: list[Text] | None = None
        self._wrapped: dict[object, list[Text]] = {}

    def open(self, place: str | None, title: str) -> None:
        self.place, self.border_title = place, Text(title)
        self._posts, self._back = {}, 0
        self._before = self._after = self._found = None
        self.redraw()

    def add(self, posts: Iterable[Post]) -> None:
        """Adds posts as they are sent, unless an earlier stretch is being shown."""
        if self._after is None:
            self._posts |= {post.key: post for post in posts}
        if self.place is None:
            self._posts = dict(list(self._posts.items())[-limits.VIEW_POSTS :])
        elif len(self._posts) > (100 if self._back else 1) * limits.VIEW_POSTS and not self._after:
            self._read_afresh()
        self.redraw()

    def _read_afresh(self) -> None:
        """Lets go of all but the last screenful, which stays until the newest page has come."""
        last = [] if self._after else list(self._posts.items())[-_SCREENFUL:]
        self._posts, self._back, self._before, self._after = dict(last), 0, None, None
        self.post_message(self.Wanted(self))

    def show_page(self, page: PostPage, before: int | None = None, after: int | None = None) -> None:
        """Adds the page that was read with one of these cursors, or else begins with it."""
        new = {post.key: post for post in page.posts}
        if before:
            self._frozen = [post for post in page.posts if post.key not in self._posts] + self._frozen
            self._posts, self._before = new | self._posts, page.before
        elif after:
            self._posts, self._after = self._posts | new, page.after
            self._frozen, self._back = list(self._posts.values()), self._back + self._height_of(page.posts)
        else:
            known = list(self._posts)
            overlap = known.index(page.posts[0].key) if page.posts and page.posts[0].key in known else 0
            kept = {} if page.after else self._posts
            self._posts = kept | new if overlap else new | kept
            self._before, self._after, self._found = self._before if overlap else page.before, page.after, page.found
        if page.found:
            self._frozen = list(self._posts.values())
            rest = self._frozen[list(self._posts).index(page.found) :]
            self._back = max(0, self._height_of(rest) - self.size.height * 2 // 3)
        self.redraw()

    def _height_of(self, posts: list[Post]) -> int:
        return sum(len(self._wrap(post)) for post in posts)

    def redraw(self) -> None:
        self._lines = None
        self.border_subtitle = "held: End returns to the newest" if self._back or self._after else None
        self.refresh()

    def on_resize(self) -> None:
        self.redraw()

    def on_mouse_scroll_up(self) -> None:
        self.action_back(3)

    def on_mouse_scroll_down(self) -> None:
        self.action_back(-3)

    def action_newest(self) -> None:
        self._back = 0
        if self._after:
            self._read_afresh()
        self.redraw()

    def action_back(self, by: int) -> None:
        if not self._back:
            self._frozen = list(self._posts.values())
        wanted = self._back = max(0, self._back + by)
        self._back = max(0, min(wanted, len(self._last_lines(self._frozen)) - self.size.height))
        if self._back < wanted and self._before:
            self.post_message(self.Wanted(self, before=self._before))
        elif not wanted and self._after:
            self.post_message(self.Wanted(self, after=self._after))
        self.redraw()

    def render_line(self, y: int) -> Strip:
        if self._lines is None:
            lines = self._last_lines(self._frozen if self._back else list(self._posts.values()))
            self._lines = lines[-(self.size.height + self._back) :] or [Text(self._empty, "dim")]
        return _strip(self, self._lines[y] if y < len(self._lines) else Text(), self.rich_style)

    def _last_lines(self, posts: list[Post]) -> list[Text]:
        """Returns enough lines to fill the widget, at the distance that it is scrolled back."""
        lines: list[Text] = []
        before, self._wrapped = self._wrapped, {}
        for post in reversed(posts):
            key = (post.key, *self._model.receipts_of(post), self.size.width, post.key == self._found)
            self._wrapped[key] = before.get(key) or self._wrap(post)
            lines += reversed(self._wrapped[key])
            if len(lines) >= self.size.height + self._back:
                break
        return lines[::-1]

    def _wrap(self, post: Post) -> list[Text]:
        """Breaks a post into lines. Further ones are indented, so that no text can pose as another post."""
        text = styled.post(post, self._model.receipts_of(post), glimpse=self._mixed)
        if post.key == self._found:
            text.stylize("reverse", 0, len(post.sender))
        lines = text.wrap(self.app.console, max(10, self.size.width - _GUTTER))
        gutters = [f"{styled.clock(post.ts)} ", *[" " * _GUTTER] * len(lines)]
        return [Text.assemble((gutter, "dim"), line) for gutter, line in zip(gutters, lines, strict=False)]
