"""Fits waiting mail into one answer of bounded size, and names what does not fit."""

from collections.abc import Sequence

from msgspec import Struct

from cotal.inbox.mail import Mail, summary

_FOOTER_ROOM = 600
_LINE_WIDTH = 14  # keeps the largest page under the 2,000 lines that OpenCode shows of a result


class Page(Struct, frozen=True, eq=False):
    """Text for a model, and what showing it will clear."""

    text: str
    whole: tuple[Mail, ...] = ()  # shown to their end
    part: tuple[Mail, int] | None = None  # shown up to an offset
    announced: tuple[Mail, ...] = ()  # pointed to, and left to be pulled
    passed_over: tuple[Mail, ...] = ()
    is_probe: bool = False  # it has no mail, and only finds out whether the model answers again

    @property
    def mails(self) -> tuple[Mail, ...]:
        return (*self.whole, *self.announced, *(self.part[:1] if self.part else ()))


def width(text: str) -> int:
    """Measures a text. Hosts silently cut by characters, tokens, bytes or lines, and bytes bound the first three."""
    return max(len(text) if text.isascii() else len(text.encode()), _LINE_WIDTH * text.count("\n"))


def _cut(text: str, room: int) -> str:
    lines = room // _LINE_WIDTH + 1
    return "\n".join(text.encode()[:room].decode(errors="ignore").split("\n", lines)[:lines])


def reminder(kept: Sequence[Mail]) -> Page:
    """Makes a page that only points to mail which the conversation holds already."""
    whole = tuple(mail for mail in kept if mail.kept == len(mail.body))
    part = next(((mail, mail.kept or 0) for mail in kept if mail not in whole), None)
    return Page(f"Your last turn ended early. Act now on the Cotal mail above: {summary(kept)}.", whole, part)


def probe(waiting: Sequence[Mail]) -> Page:
    """Makes a page to retry with, where a host may keep each failed prompt and so pile up copies of the mail."""
    text = f"Your last turn failed. Cotal's mail follows once you answer, so leave it until then: {summary(waiting)}."
    return Page(text, is_probe=True)


def paginate(waiting: Sequence[Mail], size: int, *, heading: str, more: str, beyond: int) -> Page:
    """Makes a page of `waiting`, in its order. `beyond` counts what is still on the broker; `more` says how to go on.

    An oversized message comes in parts once no smaller one waits, except that chatter gets ahead of a DM only once,
    and recalled chatter keeps its order.
    """
    window = room = size - _FOOTER_ROOM - width(heading)
    blocks, whole, oversized = [heading], list[Mail](), list[Mail]()
    for mail in waiting:
        if oversized and oversized[0].passed_over and mail.arrival != "directed":
            break
        if mail.recalled and oversized and oversized[-1].arrival == "chatter":
            continue
        block = "" if mail.offset else mail.tagged(mail.body)
        if mail.offset or width(block) >= window:
            oversized.append(mail)
        elif width(block) >= room:
            break
        else:
            room -= width(block) + 1
            blocks.append(block)
            whole.append(mail)
    part = None
    if oversized and not whole:
        mail = max(oversized, key=lambda mail: mail.offset > 0)
        body = mail.body
        piece = _cut(body[mail.offset : mail.offset + window], max(window - width(mail.tagged("")) - 60, _LINE_WIDTH))
        end = mail.offset + len(piece)
        blocks.append(mail.tagged(piece, f"{mail.offset + 1}-{end} of {len(body)} characters"))
        whole, part = ([mail], None) if end == len(body) else ([], (mail, end))
    shown = set(whole)
    left = [summary(mail for mail in waiting if mail not in shown), f"{beyond:,} not yet fetched" if beyond else ""]
    if any(left):
        blocks.append(f"Still waiting: {', '.join(filter(None, left))}. {more}")
    passed_over = tuple(mail for mail in oversized if mail.arrival == "directed" and mail not in shown)
    return Page("\n".join(filter(None, blocks)), tuple(whole), part, passed_over=passed_over)
