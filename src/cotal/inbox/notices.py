"""What a connector itself tells its model, such as to go on with a broken turn. It is shown as any mail is."""

from cotal.inbox.mail import Mail
from cotal.wire.authority import is_from_cotal
from cotal.wire.messages import BACKGROUND, Message, Part, Sender, new_id
from cotal.wire.names import REGISTRY_ID
from cotal.wire.text import quoted

_CARRY_ON = "carry-on-"
_REST_OF_TASK = "rest-of-task-"


def carry_on_text(cause: str) -> str:
    return f"Your last turn was cut short by {cause}. Carry on with whatever is unfinished; this needs no reply."


def carry_on(reader: str, cause: str, now: int) -> Mail:
    return _notice(_CARRY_ON, reader, (Part("text", carry_on_text(cause)),), now)


def is_carry_on(mail: Mail) -> bool:
    return _is_notice(_CARRY_ON, mail)


def rest_of_task(reader: str, heading: str, text: str, background: str, now: int, *, wake: bool) -> Mail:
    """Makes the notice with what a card had no room for."""
    parts = (Part("text", f"{heading}\n{quoted(text)}"), *([Part(BACKGROUND, background)] if background else []))
    return _notice(_REST_OF_TASK, reader, parts, now, wake=wake)


def is_rest_of_task(mail: Mail) -> bool:
    return _is_notice(_REST_OF_TASK, mail)


def _notice(prefix: str, reader: str, parts: tuple[Part, ...], now: int, *, wake: bool = True) -> Mail:
    sender = Sender(REGISTRY_ID, "cotal")
    message = Message(id=prefix + new_id(), ts=now, sender=sender, to=reader, parts=parts, wake=wake)
    return Mail(message, "directed", received=now)


def _is_notice(prefix: str, mail: Mail) -> bool:
    return is_from_cotal(mail.message) and mail.message.id.startswith(prefix)
