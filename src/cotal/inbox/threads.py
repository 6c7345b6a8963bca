"""Which of a peer's messages a DM answers."""

from collections.abc import Iterable

from msgspec import Struct

from cotal.inbox.recent import remember
from cotal.wire.errors import CotalError
from cotal.wire.messages import Message, Sender
from cotal.wire.names import REGISTRY_ID, name_key, quote
from cotal.wire.runs import is_run
from cotal.wire.text import one_line

_PER_PEER = 32
_PEERS = 256


class Unanswered(Struct, frozen=True):
    id: str
    context_id: str | None
    sender: Sender
    gist: str
    request: bool  # its sender waits to be woken by the answer


class Threads:
    """Plain DMs from one peer are one conversation. A message with a `contextId` belongs to that one."""

    def __init__(self) -> None:
        self._by_peer: dict[str, list[Unanswered]] = {}
        self._senders: dict[str, Sender] = {}

    def wrote(self, name: str, unconfirmed: Iterable[Message]) -> list[str]:
        """The ids of those with this name or id who have sent us a DM or a role request."""
        senders = self._senders | {message.sender.id: message.sender for message in unconfirmed if not message.channel}
        return [id for id, sender in senders.items() if id == name or name_key(sender.name) == name_key(name)]

    def shown(self, message: Message) -> None:
        if not message.channel:
            remember(self._senders, message.sender.id, message.sender, _PEERS)
        closes_a_request = message.context_id is not None and message.reply_to == message.context_id
        unanswerable = message.sender.id == REGISTRY_ID or is_run(message.sender.name)
        if message.channel or not message.id or not (message.wake or message.wants_reply):
            return
        if closes_a_request or unanswerable:
            return
        waiting = self._by_peer.pop(message.sender.id, [])
        gist = one_line(message.text, 60)
        waiting.append(Unanswered(message.id, message.context_id, message.sender, gist, message.wants_reply))
        remember(self._by_peer, message.sender.id, waiting[-_PER_PEER:], _PEERS)

    def open(self) -> list[Unanswered]:
        return [message for waiting in self._by_peer.values() for message in waiting]

    def link(self, peer: str, reply_to: str | None, *, wakes: bool = True) -> tuple[str | None, str | None]:
        """The `replyTo` and `contextId` for a DM to `peer`. Call `answered` once it is stored.

        A DM that wakes nobody never answers a request, or its requester would sleep on.
        """
        if reply_to:
            known = [message for message in self.open() if message.id == reply_to]
            if ours := next((message for message in known if message.sender.id == peer), None):
                return None if ours.request and not wakes else ours.id, ours.context_id
            if known:
                raise CotalError(f"Message {quote(reply_to)} came from {known[0].sender.name}: answer it there.")
            return reply_to, None  # answered already, or shown before this connector started
        waiting = [message for message in self._by_peer.get(peer, []) if wakes or not message.request]
        if len({message.context_id for message in waiting}) > 1:
            listed = "; ".join(f'{one_line(message.id)} ("{message.gist}")' for message in waiting)
            raise CotalError(
                f"Nothing was sent: {waiting[0].sender.name} has messages waiting in more than one conversation, "
                f"so pass replyTo with one of {listed}."
            )
        return (waiting[0].id, waiting[0].context_id) if waiting else (None, None)

    def answered(self, peer: str, message_id: str | None) -> None:
        if peer in self._by_peer:
            self._by_peer[peer] = [message for message in self._by_peer[peer] if message.id != message_id]
