"""Gives a mesh a long past quickly."""

import asyncio
import contextlib
import itertools
import os
import random
from collections.abc import AsyncIterator, Iterable, Iterator
from unittest import mock

from cotal.daemon import lifecycle
from cotal.daemon.keys import signing_keys_of
from cotal.features.receipts import contract as receipts
from cotal.features.search import contract as search
from cotal.mesh.client import connect
from cotal.mesh.link import Link
from cotal.registry.service import trusted_login
from cotal.wire.durations import now_ms
from cotal.wire.errors import CotalError
from cotal.wire.messages import Message, Part, Sender, encode, new_id
from cotal.workspace.meshes import load_mesh
from tests.rig.space import Space

_PACE = 2_000  # records between two answers from the broker


def at_home(space: Space):
    """Makes it this process's own mesh for the length of a `with` block."""
    return mock.patch.dict(os.environ, COTAL_HOME=str(space.home.path / ".cotal"), COTAL_SPACE=space.name)


def zipf(chance: random.Random, things, count: int) -> list:
    """Draws items, the first most often, as with words, channels and speakers."""
    weights = itertools.accumulate(1 / rank for rank in range(1, len(things) + 1))
    return chance.choices(things, cum_weights=list(weights), k=count)


def texts(seed: int) -> Iterator[str]:
    """Makes texts of twenty words each, from w1, which most of them have, to w20000."""
    chance, words = random.Random(seed), [f"w{rank}" for rank in range(1, 20_001)]
    while True:
        drawn = zipf(chance, words, 200_000)
        yield from (" ".join(drawn[start : start + 20]) for start in range(0, len(drawn), 20))


def encoded(sender: Sender, text: str, **fields) -> bytes:
    return encode(Message(**{"id": new_id(), **fields}, ts=now_ms(), sender=sender, parts=(Part("text", text),)))


@contextlib.asynccontextmanager
async def without_fsync(space: Space) -> AsyncIterator[Link]:
    """Runs the mesh's broker alone with fsync off, and gives a link that may write as anyone. Nothing is timed then."""
    space.cotal("down")
    with at_home(space), lifecycle.loading(load_mesh(space.name), None) as mesh:
        async with Link(trusted_login(mesh, signing_keys_of(mesh))) as link:
            yield link
    space.up()


async def pour(link: Link, records: Iterable[tuple[str, bytes]]) -> None:
    """Stores subjects and data that all belong to one stream."""
    records = iter(records)
    while batch := list(itertools.islice(records, _PACE)):
        for record in batch[:-1]:
            await link.publish(*record)
        answer = await link.request(*batch[-1], timeout=60)
        assert b"error" not in answer.data, answer.data


async def indexed(space: Space) -> None:
    """Returns once the registry has indexed all that is stored."""
    async with connect(space.login()) as client:
        for command, query in (
            (search.SEARCH, search.SearchQuery(text="w1")),
            (receipts.RECEIPTS, receipts.ReceiptQuery()),
        ):
            while True:
                try:
                    await client.call(command, query)
                    break
                except CotalError as error:
                    if "indexing" not in str(error):
                        raise
                await asyncio.sleep(1)
