from itertools import count

from cotal.inbox.mail import Mail
from cotal.wire.messages import Message, Part, Sender

_numbers = count(1)


def mail(kind, text="hi", *, channel="room", sender="ann", **fields):
    """`kind` is dm, anycast, mention, chatter or history."""
    number = next(_numbers)
    address = {"dm": {"to": "local.me"}, "anycast": {"to_service": "role"}}.get(kind, {"channel": channel})
    fields = {"id": f"m{number}", **address, **fields}
    message = Message(sender=Sender(f"local.{sender}", sender), parts=(Part("text", text),), **fields)
    return Mail(message, "directed" if kind in ("dm", "anycast") else kind, number)
