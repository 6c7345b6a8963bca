"""Rows as styled text. Other people's words only ever enter a `Text` as plain strings, so they cannot be markup."""

import time
import zlib
from collections.abc import Iterator

from rich.color import parse_rgb_hex
from rich.terminal_theme import TerminalTheme
from rich.text import Text

from cotal.features.receipts.contract import Receipt
from cotal.features.search.contract import Hit
from cotal.views.model import ReadModel
from cotal.views.plain import cut_note
from cotal.views.rows import Need, Place, Post, RunView, Teammate, line, short
from cotal.wire.durations import now_ms, time_since
from cotal.wire.run_text import run_state
from cotal.wire.text import plural

_STATUS = {"working": "● green", "waiting": "◆ yellow", "idle": "○ blue", "offline": "· dim"}
_TROUBLE = {"blocked": "yellow", "checkpoint": "magenta", "mail": "cyan", "held": "yellow", "stalled": "yellow"}
_RUN = {"running": "green", "failed": "red", "released": "yellow", "completed": "blue", "cancelled": "dim"}
_RECEIPT = {"stored": "yellow", "shown": "dim", "answered": "green"}
_SPEAKERS = ("cyan", "green", "magenta", "blue", "yellow")
_GLIMPSE_CHARS = 240
_ROOMY = 100  # columns, from which the roster has space for the role and the model


def _palette(colours: str) -> TerminalTheme:
    """The background, red, green, yellow, blue, magenta, cyan and the text."""
    back, *hues, text = [parse_rgb_hex(colour) for colour in colours.split()]
    return TerminalTheme(back, text, [back, *hues, text])


DARK = _palette("121212 f4777f 4ac37b f0b24a 7fa7e0 b9a0ff 5cc8d7 e0e0e0")
LIGHT = _palette("e0e0e0 b4232f 0f6b31 934406 2f5aa0 6540b8 0b6875 1f1f1f")


def cell(text: str, width: int, style: str = "") -> Text:
    fitted = Text(text, style)
    fitted.truncate(width, overflow="ellipsis", pad=True)
    return Text.assemble(fitted, " ")


def since(ms: int | None) -> str:
    return time_since(ms) if ms else ""


def clock(ms: int) -> str:
    recent = now_ms() - ms < 20 * 3_600_000
    return time.strftime("%H:%M" if recent else "%m-%d", time.localtime(ms / 1000))


def _ending(start: Text, middle: Text, end: str, width: int) -> Text:
    """`end` stands at the right edge, and the middle gives way."""
    middle.truncate(max(1, width - start.cell_len - len(end) - 1), overflow="ellipsis", pad=True)
    return Text.assemble(start, middle, " ", (end, "dim"))


def status(who: Teammate) -> tuple[str, str]:
    """A mark with a word, and their colour."""
    mark, colour = _STATUS[who.status].split()
    if who.health == "paused":
        return "‖ paused", "magenta"
    if who.health in ("stalled", "failed", "held"):
        return f"▲ {who.health}", _TROUBLE.get(who.health, "red")
    return f"{mark} {who.status}", colour


def teammate(who: Teammate, width: int) -> Text:
    word, colour = status(who)
    roomy = width >= _ROOMY
    start = Text.assemble(
        cell(who.name, 16 if roomy else 12, "dim" if who.status == "offline" else "bold"),
        cell(word, 10, colour),
        cell(who.role or "", 10, "dim") if roomy else "",
        cell(" ".join(filter(None, (who.host, who.model))), 22 if roomy else 17, "dim") if width >= 70 else "",
    )
    doing = who.cause if who.health in ("failed", "held") and who.cause else who.activity
    unread = f"{who.unread:,} unread  " if who.unread and (roomy or not doing) else ""
    return _ending(start, Text(doing) if doing else Text(who.tags, "dim"), f"{unread}{since(who.since):>3}", width)


def need(row: Need, width: int) -> Text:
    start = cell(row.kind, 10, f"bold {_TROUBLE.get(row.kind, 'red')}") + cell(
        row.who, 18 if width > 60 else 10, "bold"
    )
    return _ending(start, Text(row.what), f"{since(row.since):>3}", width)


def channel(row: Place, width: int) -> Text:
    return _ending(cell(row.title, 24, "bold"), Text(row.about, "dim"), plural(row.messages, "post"), width)


def thread(row: Place, width: int) -> Text:
    return _ending(cell(row.title, 30, "bold"), Text(row.about, "dim"), f"{since(row.ts):>3}", width)


def run(row: RunView, width: int) -> Text:
    start = cell(short(row.key), 12, "dim") + cell(run_state(row.run), 25, _RUN[row.run.state])
    facts = f"{plural(row.run.steps, 'step')}  {since(row.run.started_at):>3}"
    return _ending(start, Text(line(row.run.file), "bold"), facts, width)


def hit(row: Hit, width: int) -> Text:
    return _ending(_address(short(row.sender), row.to), Text(line(row.excerpt)), clock(row.ts), width)


def _address(sender: str, to: str | None) -> Text:
    colour = _SPEAKERS[zlib.crc32(sender.encode()) % len(_SPEAKERS)]
    return Text.assemble((sender, f"bold {colour}"), (f" → {to}" if to else "", "dim"), "  ")


def post(row: Post, receipt: Receipt | None, *, glimpse: bool) -> Text:
    """A glimpse is for the feed of everything: it says where the post went, and is cut short."""
    said = line(row.text, _GLIMPSE_CHARS) if glimpse else row.text.strip().expandtabs(4)
    text = Text.assemble(_address(row.sender, row.to if glimpse else None), said)
    if row.cut and not glimpse:
        text.append(f"\n{cut_note(row)}", "italic dim")
    if receipt:
        reader = f" {'to' if receipt.state == 'shown' else 'by'} {receipt.reader}" if receipt.reader else ""
        cause = f": {line(receipt.cause)}" if receipt.cause else ""
        text.append(f"  ‹{receipt.state}{reader}{cause}›", _RECEIPT.get(receipt.state, "red"))
    return text


def summary(model: ReadModel) -> Text:
    connection = model.connection
    parts = [Text.assemble(("cotal ", "dim"), (connection.space, "bold"))]
    parts += [Text("read-only", "italic")] * (not connection.acts)
    for word, count in model.counts().items():
        mark, colour = _STATUS[word].split()
        parts += [Text.assemble((mark, colour), f" {count:,} {word}")] * bool(count)
    if paused := sum(who.paused for who in model.team):
        parts.append(Text(f"‖ {paused:,} paused", "magenta"))
    return Text("   ").join(parts)


def facts(who: Teammate) -> Iterator[Text]:
    word, colour = status(who)
    about = " · ".join(
        filter(None, (who.role and f"@{who.role}", who.tags, who.host, who.model, *(f"#{c}" for c in who.channels)))
    )
    yield Text.assemble((word, f"bold {colour}"), f" {since(who.since)}   ", (about, "dim"))
    if who.health == "blocked":
        yield Text.assemble(("Blocked on ", "bold yellow"), who.activity or "approval or input")
    elif doing := who.cause or who.activity or who.description:
        yield Text(doing)
