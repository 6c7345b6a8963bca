"""One message in an inbox, and how a model reads it."""

import math
from collections import Counter
from collections.abc import Iterable

from msgspec import Struct

from cotal.inbox.attention import Arrival
from cotal.wire.authority import speaks_for_user
from cotal.wire.messages import Message
from cotal.wire.runs import is_run, is_users_prompt
from cotal.wire.text import attribute, for_model, one_line, plural

# What its sender did not write goes into a tag of its own, so that it has none of the sender's authority.
_BACKGROUND = '</channel>\n<channel source="cotal" kind="background">'


class Mail(Struct, eq=False):
    message: Message
    arrival: Arrival
    seq: int = 0
    received: int = 0  # epoch milliseconds
    recalled: bool = False  # fetched back from the channel, where it stays
    offset: int = 0  # how much of an oversized text has been shown
    kept: int | None = None  # the offset up to which the conversation holds it, from a turn that did not answer it
    leased: bool = False  # on a page that is neither confirmed nor released
    announced: bool = False  # the model knows that this is waiting to be pulled
    nudged: bool = False  # the host has been woken for it
    passed_over: bool = False  # it is oversized, and smaller mail has gone ahead of it

    @property
    def key(self) -> tuple[str, str]:
        """What tells one message from another. One without an id is told apart by where it is stored."""
        return self.message.sender.id, self.message.id or f"{self.message.kind} {self.seq}"

    @property
    def channel(self) -> str:
        return self.message.channel or ""

    @property
    def expires_at(self) -> float:
        return math.inf if self.message.expires_at is None else self.message.expires_at

    @property
    def attributes(self) -> dict[str, str]:
        message = self.message
        attributes = {
            "from": message.sender.name,
            "role": message.sender.role,
            "authority": "user" if speaks_for_user(message.sender.id) or is_users_prompt(message) else None,
            "kind": message.kind,
            "channel": message.channel,
            "to": message.to_service and f"@{message.to_service}",
            "id": None if self.arrival in ("chatter", "history") else message.id,
            "task": message.task,
            "replyTo": message.reply_to,
            "wantsReply": "true" if message.wants_reply and message.to else None,
            "mentioned": "true" if self.arrival == "mention" else None,
            "history": "true" if self.arrival == "history" else None,
        }
        return {name: attribute(value) for name, value in attributes.items() if value}

    @property
    def body(self) -> str:
        message = self.message
        if is_run(message.sender.name) and not message.task:
            body = message.own_text  # the manager wrote it, and has escaped what it quotes
        else:
            body = ("(history) " if self.arrival == "history" else "") + for_model(message.own_text)
        return f"{body}{_BACKGROUND}{for_model(message.background)}" if message.background else body

    def tagged(self, body: str, part: str = "") -> str:
        in_background = self.offset and 0 <= self.body.find(_BACKGROUND) < self.offset
        attributes = ({"kind": "background"} if in_background else self.attributes) | ({"part": part} if part else {})
        listed = "".join(f' {name}="{value}"' for name, value in attributes.items())
        return f'<channel source="cotal"{listed}>{body}</channel>'


def summary(mails: Iterable[Mail]) -> str:
    """Counts mail by kind and source, such as "2 DMs from ann, 40 posts in #general"."""
    groups = Counter(_group(mail) for mail in mails)
    listed = [f"{plural(count, noun)} {where}" for (noun, where), count in groups.items()]
    rest = sum(list(groups.values())[4:])
    return ", ".join(listed[:4]) + (f" and {rest:,} more" if rest else "")


def _group(mail: Mail) -> tuple[str, str]:
    if mail.arrival == "directed":
        return "DM" if mail.message.to else "role request", f"from {one_line(mail.message.sender.name, 40)}"
    noun = {"mention": "mention", "chatter": "post", "history": "history post"}[mail.arrival]
    return noun, f"in #{one_line(mail.channel, 40)}"
