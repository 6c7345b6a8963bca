"""Rows as styled text. Other people's words only ever enter a `Text` as plain strings, so they cannot be markup."""

import itertools
import re
import time
import zlib
from collections.abc import Iterator, Sequence

from rich.color import parse_rgb_hex
from rich.terminal_theme import TerminalTheme
from rich.text import Text

from cotal.features.approvals.contract import Approval
from cotal.features.receipts.contract import Receipt
from cotal.features.tasks.contract import whose_move
from cotal.views.diffs import DiffLine
from cotal.views.lookups import Result, TreeView
from cotal.views.model import ReadModel
from cotal.views.needs import Need
from cotal.views.plain import cut_note
from cotal.views.rows import Place, Post, RunView, TaskView, Teammate, UsageView, line, short
from cotal.wire.durations import now_ms, time_since
from cotal.wire.run_text import run_state
from cotal.wire.text import for_terminal, plural

_STATUS = {"working": "● green", "waiting": "◆ yellow", "idle": "○ blue", "offline": "· dim"}
_TROUBLE = dict.fromkeys(("blocked", "launch", "held", "stalled"), "yellow")
_TROUBLE |= {"checkpoint": "magenta", "landing": "magenta", "mail": "cyan", "notice": "cyan"}
_TASK = {"ready": "blue", "active": "green", "blocked": "yellow"}
_DIFF = {"+": "green", "-": "red", "@": "dim"}
_RUN = {"running": "green", "failed": "red", "released": "yellow", "completed": "blue", "cancelled": "dim"}
_RECEIPT = {"stored": "yellow", "shown": "dim", "answered": "green"}
_SPEAKERS = ("cyan", "green", "magenta", "blue", "yellow")
_GLIMPSE_CHARS = 400
_GLIMPSE_LINES = 8
_FENCE = re.compile(r" {0,3}(```|~~~)")
_INLINE = re.compile(r"`([^`]+)`|\*\*([^*]+)\*\*|(?<![\w*])\*(\w[^*]*)(?<=\S)\*(?![\w*])")
_ROOMY = 100  # columns, from which the roster has space for the role and the model


def _palette(colours: str) -> TerminalTheme:
    """Makes a theme from the background, red, green, yellow, blue, magenta, cyan and the text."""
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
    """Lays out a row with `end` at the right edge. The middle gives way."""
    middle.truncate(max(1, width - start.cell_len - len(end) - 1), overflow="ellipsis", pad=True)
    return Text.assemble(start, middle, " ", (end, "dim"))


def status(who: Teammate) -> tuple[str, str]:
    """Returns an agent's status as a mark with a word, and their colour."""
    mark, colour = _STATUS[who.status].split()
    if who.stuck or who.process == "stopped":
        return ("◆ starting", "yellow") if who.stuck else ("· stopped", "dim")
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


def result(row: Result, width: int) -> Text:
    hit = row.hit
    return _ending(_address(short(hit.sender), hit.to), Text(line(hit.excerpt)), clock(hit.ts), width)


def task(row: TaskView, width: int) -> Text:
    start = cell(row.key, 5, "dim") + cell(row.task.state, 9, _TASK.get(row.task.state, "dim"))
    move = line(whose_move(row.task, now_ms()) or f"{since(row.task.since)} ago", width // 2)
    return _ending(start, Text(line(row.task.title)), move, width)


def tree(row: TreeView, width: int) -> Text:
    conflicts = f"  conflicts with {row.conflicts}" if row.conflicts else ""
    return _ending(cell(row.name, 16, "bold"), Text.assemble(row.work, (conflicts, "red")), row.branch[:24], width)


def usage(row: UsageView, width: int) -> Text:
    return _ending(
        cell(row.key, 16, "bold"), Text(f"{row.tokens:>13} tokens {row.cost:>10}  {row.title}"), row.context, width
    )


def diff_line(row: DiffLine, _: int) -> Text:
    if row.kind == "file":
        return Text(row.text, "bold underline")
    style = "dim" if row.kind == "note" else _DIFF.get(row.text[:1], "")
    return Text.assemble((f"{row.number or '':>5} ", "dim"), (row.text.expandtabs(4), style))


def approval(request: Approval) -> Text:
    """Gives all of a host's request: its command or edit, or its questions with their choices by number."""
    lines = [Text(request.note, "dim")] if request.note else []
    for text in request.details.split("\n") if request.details else ():
        lines.append(Text(text.expandtabs(4), _DIFF.get(text[:1], "") if request.format == "diff" else ""))
    for question in request.questions:
        lines.append(Text(for_terminal(question.text), "bold"))
        for number, choice in enumerate(question.choices, 1):
            lines.append(Text.assemble(f"  {number}. {line(choice.label)} ", (line(choice.description), "dim")))
    return Text("\n").join(lines)


def markdown(source: str) -> Text:
    """Styles headings, emphasis and code. Lines stay as they are, so lists and tables keep their shape."""
    lines, fence = list[Text](), None
    for text in source.strip().expandtabs(4).split("\n"):
        if (mark := _FENCE.match(text)) and fence in (None, mark[1]):
            fence = None if fence else mark[1]
        elif fence:
            lines.append(Text.assemble(("│ ", "dim"), (text, "cyan")))
        elif heading := re.match(r"#{1,6} +", text):
            lines.append(Text(text[heading.end() :], "bold"))
        else:
            styles = itertools.cycle(("", "cyan", "bold", "italic"))  # as `split` gives the text and the groups
            lines.append(Text.assemble(*(part for part in zip(_INLINE.split(text), styles, strict=False) if part[0])))
    return Text("\n").join(lines)


def words(row: Post) -> Text:
    return markdown(row.text).append(f"\n{cut_note(row)}" if row.cut else "", "italic dim")


def _address(sender: str, to: str | None) -> Text:
    colour = _SPEAKERS[zlib.crc32(sender.encode()) % len(_SPEAKERS)]
    return Text.assemble((sender, f"bold {colour}"), (f" → {to}" if to else "", "dim"), "  ")


def post(row: Post, receipts: Sequence[Receipt], *, glimpse: bool) -> Text:
    """Draws a post. A glimpse is for the feed of everything: it says where the post went, and is cut short."""
    start = "\n".join(row.text.strip()[:_GLIMPSE_CHARS].split("\n")[:_GLIMPSE_LINES])
    said = markdown(start).append(" …" * (start != row.text.strip()), "dim") if glimpse else words(row)
    text = Text.assemble(
        _address(row.sender, row.to if glimpse else None), "\n" * said.plain.startswith(("│", "|")), said
    )
    for receipt in receipts:
        whom = f"@{receipt.to} " if receipt.kind == "mention" else ""
        reader = f" {'to' if receipt.state == 'shown' else 'by'} {receipt.reader}" if receipt.reader else ""
        cause = f": {line(receipt.cause)}" if receipt.cause else ""
        text.append(f"  ‹{whom}{receipt.state}{reader}{cause}›", _RECEIPT.get(receipt.state, "red"))
    return text


def summary(model: ReadModel) -> Text:
    connection = model.connection
    parts = [Text.assemble(("cotal ", "dim"), (connection.space, "bold"))]
    parts += [Text("read-only", "italic")] * (not connection.acts)
    if connection.spent_today:
        parts.append(Text(f"{connection.spent_today} today", "dim"))
    for word, count in model.counts().items():
        mark, colour = _STATUS[word].split()
        parts += [Text.assemble((mark, colour), f" {count:,} {word}")] * bool(count)
    if paused := sum(who.paused for who in model.team):
        parts.append(Text(f"‖ {paused:,} paused", "magenta"))
    return Text("   ").join(parts)


def facts(who: Teammate, spent: UsageView | None) -> Iterator[Text]:
    word, colour = status(who)
    model = who.model or (spent.title if spent else "")  # a resumed host may name none until it answers
    about = " · ".join(
        filter(None, (who.role and f"@{who.role}", who.tags, who.host, model, *(f"#{c}" for c in who.channels)))
    )
    yield Text.assemble((word, f"bold {colour}"), f" {since(who.since)}   ", (about, "dim"))
    if spent:
        yield Text(f"Today: {spent.tokens} tokens, {spent.cost}. Context: {spent.context or 'unknown'}.", "dim")
    if who.health == "blocked":
        yield Text.assemble(("Blocked on ", "bold yellow"), who.activity or "approval or input")
    elif doing := who.stuck or who.cause or who.activity or who.description:
        yield Text(doing)
