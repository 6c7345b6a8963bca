"""What a connector itself tells its model, to have a turn that was cut short go on. It is shown as any mail is."""

from cotal.inbox.mail import Mail
from cotal.wire.authority import is_from_cotal
from cotal.wire.messages import Message, Part, Sender, new_id
from cotal.wire.names import REGISTRY_ID

_PREFIX = "carry-on-"


def carry_on_text(cause: str) -> str:
    return f"Your last turn was cut short by {cause}. Carry on with whatever is unfinished; this needs no reply."


def carry_on(reader: str, cause: str, now: int) -> Mail:
    parts = (Part("text", carry_on_text(cause)),)
    message = Message(id=_PREFIX + new_id(), ts=now, sender=Sender(REGISTRY_ID, "cotal"), to=reader, parts=parts)
    return Mail(message, "directed", received=now)


def is_carry_on(mail: Mail) -> bool:
    return is_from_cotal(mail.message) and mail.message.id.startswith(_PREFIX)
