"""Every subject and stream of a space. A writer's id is always in the subject, where the broker vouches for it."""

from enum import StrEnum

from msgspec import Struct

from cotal.wire.channels import ALL_TRANSCRIPTS, is_transcript

# An account without JetStream answers $JS.API itself, racing the real reply, so clients reach the API under this name.
JS = "$COTAL.JS"
ANY = "*.*"  # any id
ANY_INSTANCE = "any"


class Stream(StrEnum):
    """A stream's value is its name on the broker; in lower case, the third token of its subjects."""

    CHAT = "CHAT"
    DM = "INST"
    ROLE = "SVC"
    MENTION = "MENTION"
    RECEIPT = "RECEIPT"
    TRANSCRIPT = "TR"
    PRESENCE = "PRESENCE"
    DIRECTORY = "DIR"
    RUN = "RUN"
    STATE = "STATE"  # the tables of features' services
    LEASE = "LEASE"  # in a cluster, which daemon serves the registry
    ARCHIVE = "ARCHIVE"  # DMs and role requests, kept after their queues let go of them


class MessageRoute(Struct, frozen=True):
    """What a subject says about a message. `target` is a channel, a role, or a DM's recipient."""

    stream: Stream
    sender: str
    target: str


class Queue(Struct, frozen=True):
    """A durable consumer. Only the registry makes them."""

    stream: Stream
    name: str


def stream_of(pattern: str) -> Stream:
    """Gives the stream that holds a channel's posts."""
    return Stream.TRANSCRIPT if is_transcript(pattern) else Stream.CHAT


def id_token(principal: str) -> str:
    """Turns an id into one subject token."""
    return principal.replace(".", "-")


def endpoint_token(endpoint: str) -> str:
    return endpoint.replace(".", "~")


class Subjects:
    def __init__(self, space: str) -> None:
        self.root = f"cotal.{space}"

    def all(self, stream: Stream) -> str:
        return f"{self.root}.{stream.lower()}.>"

    def feed(self, stream: Stream) -> str:
        """Gives the subjects on which the broker repeats what the stream has stored, for views."""
        return f"{self.root}.feed.{stream.lower()}.>"

    def copies_of(self, subject: str) -> str:
        """Gives the subject on the feed that repeats what is stored under this one."""
        return f"{self.root}.feed{subject.removeprefix(self.root)}"

    def archived(self, subject: str) -> str:
        """Gives the subject under which a sender puts its own DM or role request in the archive."""
        return f"{self.root}.archive{subject.removeprefix(self.root)}"

    def chat(self, sender: str, channel: str) -> str:
        return f"{self.root}.chat.{sender}.{channel}"

    def dm(self, to: str, sender: str) -> str:
        return f"{self.root}.inst.{to}.{sender}"

    def role(self, role: str, sender: str) -> str:
        return f"{self.root}.svc.{role}.{sender}"

    def mention(self, to: str, sender: str, channel: str) -> str:
        return f"{self.root}.mention.{to}.{sender}.{channel}"

    def receipt(self, reader: str) -> str:
        return f"{self.root}.receipt.{reader}"

    def transcript(self, writer: str, channel: str) -> str:
        return f"{self.root}.tr.{writer}.{'>' if channel == ALL_TRANSCRIPTS else channel}"

    def presence(self, principal: str) -> str:
        return f"{self.root}.presence.{principal}"

    def identity_lock(self, principal: str) -> str:
        """Gives the subject on which holders of one credential meet. No account exports or imports it."""
        return f"{self.root}.tenure.{principal}"

    def by_id(self, principal: str) -> str:
        return f"{self.root}.dir.id.{principal}"

    def changes_to(self, principal: str) -> str:
        return f"{self.root}.feed.dir.id.{principal}"

    def by_name(self, key: str) -> str:
        return f"{self.root}.dir.name.{key}"

    def by_role(self, role: str, principal: str) -> str:
        return f"{self.root}.dir.role.{role}.{principal}"

    def card(self, channel: str) -> str:
        return f"{self.root}.dir.card.{channel}"

    def default_card(self) -> str:
        return f"{self.root}.dir.defaults"

    def run(self, run: str, section: str) -> str:
        return f"{self.root}.run.{run}.{section}"

    def deleted(self) -> str:
        """Gives the subject that is written after history or a run was deleted, so that views read afresh."""
        return f"{self.root}.dir.deleted"

    def dismissed(self) -> str:
        return f"{self.root}.dir.dismissed"

    def policy(self) -> str:
        return f"{self.root}.dir.policy"

    def call(self, access: str, endpoint: str, instance: str, command: str, caller: str) -> str:
        return f"{self.root}.ep.{access}.{endpoint_token(endpoint)}.{id_token(instance)}.{command}.{caller}"

    def answer(self, caller: str, server: str) -> str:
        return f"{self.root}.reply.{caller}.{server}"

    def relayed(self, subject: str) -> str:
        """Gives the subject for a call or an answer that must reach another agent's account."""
        return f"{self.root}.via{subject.removeprefix(self.root)}"

    def unrelayed(self, subject: str) -> str:
        return self.root + subject.removeprefix(f"{self.root}.via")


def last_id(subject: str) -> str:
    """Gives the writer of a subject that ends in an id: presence, a receipt, a call or an answer."""
    return ".".join(subject.rsplit(".", 2)[1:])


def reader_of(subject: str) -> str:
    """Gives the id that a DM or a mention is queued for, or a request's @role."""
    _, _, queue, first, second, *_ = subject.split(".")
    return f"@{first}" if queue == Stream.ROLE.lower() else f"{first}.{second}"


def route(subject: str) -> MessageRoute | None:
    """Reads a message's subject, or that of a copy. None if it is not a message's."""
    match subject.split(".")[2:]:
        case ["feed" | "archive", *rest]:
            return route(".".join(["cotal", "_", *rest]))
        case ["inst", to_owner, to_actor, owner, actor]:
            return MessageRoute(Stream.DM, f"{owner}.{actor}", f"{to_owner}.{to_actor}")
        case ["svc", role, owner, actor]:
            return MessageRoute(Stream.ROLE, f"{owner}.{actor}", role)
        case ["chat" | "tr" as kind, owner, actor, *channel] | ["mention" as kind, _, _, owner, actor, *channel]:
            return MessageRoute(Stream(kind.upper()), f"{owner}.{actor}", ".".join(channel))
    return None
