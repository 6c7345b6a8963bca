"""A machine with a wrong clock would take every peer for gone, and fresh mail for expired. So it uses the broker's."""

import asyncio
import contextlib
import time
from datetime import datetime

import msgspec
from msgspec import Struct

from cotal.mesh.link import Link
from cotal.wire.durations import correct_clock
from cotal.wire.errors import CotalError
from cotal.wire.subjects import JS, Stream

_EVERY_SECONDS = 30  # this machine's clock may be put right meanwhile
_TOLERANCE_SECONDS = 3


class _Stamped(Struct):
    ts: datetime | None = None


async def read_clock(link: Link) -> None:
    with contextlib.suppress(CotalError):  # the last reading stands
        before = time.time()
        reply = await link.request(f"{JS}.STREAM.INFO.{Stream.DIRECTORY}", timeout=1)
        theirs, ours = msgspec.json.decode(reply.data, type=_Stamped).ts, time.time()
        if theirs and abs(ours - before) < _TOLERANCE_SECONDS:  # or we slept in between
            ahead = theirs.timestamp() - ours
            correct_clock(int(ahead * 1000) if abs(ahead) > _TOLERANCE_SECONDS else 0)


async def follow_clock(link: Link) -> None:
    while True:
        await asyncio.sleep(_EVERY_SECONDS)
        await read_clock(link)
