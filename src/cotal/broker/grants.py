"""What the space's account exports, and which of it each principal's account imports. The imports are the ACL.

Permissions inside one account would not do: the broker sends its answers to any reply subject, unchecked.
"""

from collections.abc import Iterator

from cotal.wire.authority import (
    belongs_to_guest,
    hosts_runs,
    is_enroller,
    is_invitation,
    is_manager,
    is_observer,
    is_operator,
)
from cotal.wire.channels import is_transcript, reduced, transcript_channel
from cotal.wire.directory import Principal
from cotal.wire.subjects import ANY, ANY_INSTANCE, JS, Queue, Stream, Subjects

API = "$JS.API"
_WRITABLE = (Stream.CHAT, Stream.DM, Stream.ROLE, Stream.MENTION, Stream.RECEIPT, Stream.TRANSCRIPT, Stream.PRESENCE)
_PUBLIC = (Stream.DIRECTORY, Stream.PRESENCE)

Grant = dict[str, str]


def exports(subjects: Subjects) -> list[Grant]:
    calls, answers = f"{subjects.root}.ep.>", f"{subjects.root}.reply.>"
    one_reply = [
        *map(subjects.all, (*_WRITABLE, Stream.RUN, Stream.ARCHIVE)),
        calls,
        answers,
        subjects.relayed(calls),
        subjects.relayed(answers),
        "$JS.ACK.>",
        f"{API}.CONSUMER.INFO.>",
        f"{API}.CONSUMER.RESET.>",
        f"{API}.DIRECT.GET.*.>",
        f"{API}.STREAM.INFO.{Stream.DIRECTORY}",
        f"{API}.STREAM.MSG.GET.{Stream.DIRECTORY}",
    ]
    many_replies = [f"{API}.CONSUMER.MSG.NEXT.>", f"{API}.DIRECT.GET.*"]
    return [
        *({"subject": subject, "type": "service", "response_type": "Singleton"} for subject in one_reply),
        *({"subject": subject, "type": "service", "response_type": "Stream"} for subject in many_replies),
        *({"subject": subject, "type": "stream"} for subject in (calls, answers, f"{subjects.root}.feed.>")),
    ]


def imports(subjects: Subjects, space_account: str, entry: Principal) -> list[Grant]:
    return [
        *(
            {"subject": local.replace(JS, API), "local_subject": local, "account": space_account, "type": "service"}
            for local in reduced(_may_send(subjects, entry))
        ),
        *(
            {"subject": subject, "account": space_account, "type": "stream"}
            for subject in reduced(_may_hear(subjects, entry))
        ),
    ]


def _may_send(subjects: Subjects, entry: Principal) -> Iterator[str]:
    me, rights = entry.id, entry.rights
    for access in rights.access:
        if access == "control" and belongs_to_guest(entry):  # it would reach every owner's agents
            continue
        yield from _both_ways(subjects, subjects.call(access, "*", "*", "*", me))
    for grant in rights.endpoints:
        for command in (*grant.commands, "describe"):
            yield subjects.relayed(subjects.call("granted", grant.endpoint, grant.instance_id or "*", command, me))
    if is_enroller(entry) or is_invitation(entry):
        return
    yield f"{JS}.STREAM.INFO.{Stream.DIRECTORY}"  # for the time
    yield f"{JS}.STREAM.MSG.GET.{Stream.DIRECTORY}"
    for stream in _PUBLIC:
        yield from (f"{JS}.DIRECT.GET.{stream}", f"{JS}.DIRECT.GET.{stream}.>")
    if is_observer(entry):
        return
    mail = (subjects.dm(ANY, me), subjects.role("*", me))
    yield from (*mail, *map(subjects.archived, mail))
    yield from _both_ways(subjects, subjects.answer(ANY, me))
    yield from (subjects.presence(me), subjects.receipt(me), subjects.transcript(me, transcript_channel(entry.name)))
    for pattern in rights.post:
        yield from (subjects.chat(me, pattern), subjects.mention(ANY, me, pattern))
    for queue in entry.own_queues:
        yield from (*_reading(queue), f"{JS}.CONSUMER.RESET.{queue.stream}.{queue.name}")
    if entry.role_queue:
        yield from _reading(entry.role_queue)
    if hosts_runs(entry):
        yield from (subjects.all(Stream.RUN), f"{JS}.DIRECT.GET.{Stream.RUN}", f"{JS}.DIRECT.GET.{Stream.CHAT}")


def _both_ways(subjects: Subjects, subject: str) -> tuple[str, str]:
    return subject, subjects.relayed(subject)


def _reading(queue: Queue) -> Iterator[str]:
    consumer = f"{queue.stream}.{queue.name}"
    yield from (f"{JS}.CONSUMER.MSG.NEXT.{consumer}", f"{JS}.CONSUMER.INFO.{consumer}")
    yield from (f"$JS.ACK.{consumer}.>", f"$JS.ACK._.*.{consumer}.>")  # both of the broker's ack formats


def _may_hear(subjects: Subjects, entry: Principal) -> Iterator[str]:
    me, rights = entry.id, entry.rights
    yield subjects.answer(me, ANY)
    if entry.has_mailbox:
        yield from (subjects.call("*", "agent", me, "*", ANY), subjects.changes_to(ANY))
    instances = (me,) if belongs_to_guest(entry) else (me, ANY_INSTANCE)  # a guest's manager takes nobody else's calls
    for endpoint in (*rights.serves, *(["manager"] if is_manager(entry) else [])):
        yield from (subjects.call("*", endpoint, instance, "*", ANY) for instance in instances)
    if hosts_runs(entry):
        yield subjects.feed(Stream.CHAT)
    if is_operator(entry):
        yield f"{subjects.root}.feed.>"
    elif is_observer(entry) or is_manager(entry):
        yield from map(subjects.feed, _PUBLIC)
        for pattern in rights.read:
            yield subjects.copies_of((subjects.transcript if is_transcript(pattern) else subjects.chat)(ANY, pattern))
