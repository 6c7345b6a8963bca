"""Copies of whole streams, with their consumers, by the broker's own snapshot protocol."""

import asyncio
from typing import IO, Any

import msgspec
from msgspec import Struct
from nats.aio.msg import Msg

from cotal.mesh.link import Link, Unanswered
from cotal.mesh.streams import ApiReply, retry
from cotal.wire.errors import CotalError

_CHUNK_BYTES = 128 * 1024
_TIMEOUT_SECONDS = 120
_RESTORE_TRIES = 10


class StreamSnapshot(Struct, frozen=True):
    """What the broker wants back, beside the bytes, to restore a stream."""

    config: dict[str, Any]
    state: dict[str, Any]


class _Reply(ApiReply):
    deliver_subject: str = ""


def _checked(reply: Msg, doing: str) -> _Reply:
    answer = msgspec.json.decode(reply.data, type=_Reply) if reply.data else _Reply()
    if answer.error:
        raise CotalError(f"The broker could not {doing}: {answer.error.description}.", "internal")
    return answer


async def take(link: Link, stream: str, out: IO[bytes]) -> StreamSnapshot:
    chunks: asyncio.Queue[Msg] = asyncio.Queue()
    async with link.listen(inbox := link.new_inbox(), chunks.put):
        request = msgspec.json.encode({"deliver_subject": inbox, "chunk_size": _CHUNK_BYTES})
        reply = await link.request(f"$JS.API.STREAM.SNAPSHOT.{stream}", request, timeout=_TIMEOUT_SECONDS)
        _checked(reply, f"copy {stream}")
        try:
            while (chunk := await asyncio.wait_for(chunks.get(), _TIMEOUT_SECONDS)).data:
                out.write(chunk.data)
                if chunk.reply:  # its flow control
                    await link.publish(chunk.reply)
        except TimeoutError:
            raise Unanswered from None
    if (headers := chunk.headers or {}).get("Status", "204") != "204":
        raise CotalError(f"The broker gave up copying {stream} ({headers.get('Description')}): try again.", "internal")
    return msgspec.json.decode(reply.data, type=StreamSnapshot)


async def restore(link: Link, stream: str, snapshot: StreamSnapshot, source: IO[bytes]) -> None:
    """Restores a stream on a broker that stands alone, whatever the snapshot came from.

    On Windows the broker sometimes renames a folder that it is still deleting files in, and gives up halfway.
    """
    for tries_left in reversed(range(_RESTORE_TRIES)):
        try:
            await _upload(link, stream, snapshot, source)
            return
        except CotalError as error:
            if not (tries_left and "error purging stream: rename" in str(error)):
                raise
            await link.request(f"$JS.API.STREAM.DELETE.{stream}", b"")
            source.seek(0)


async def _upload(link: Link, stream: str, snapshot: StreamSnapshot, source: IO[bytes]) -> None:
    request = msgspec.json.encode(StreamSnapshot(snapshot.config | {"num_replicas": 1}, snapshot.state))
    doing = f"restore {stream}"
    reply = await retry(lambda: link.request(f"$JS.API.STREAM.RESTORE.{stream}", request))
    subject = _checked(reply, doing).deliver_subject
    while True:
        chunk = source.read(_CHUNK_BYTES)  # the empty one ends it
        _checked(await link.request(subject, chunk, timeout=_TIMEOUT_SECONDS), doing)
        if not chunk:
            return
