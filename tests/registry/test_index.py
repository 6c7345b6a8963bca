"""The index: finding a time in it, and the mesh while it is far behind its streams."""

import asyncio
import contextlib
import sqlite3
import threading

import pytest

from cotal.daemon.keys import signing_keys_of
from cotal.features.receipts.ledger import MailLedger
from cotal.features.tasks.service import TasksService
from cotal.registry import history, index
from cotal.registry.retention import Retention
from cotal.registry.service import run_registry
from cotal.wire.subjects import Stream
from cotal.workspace.meshes import load_mesh
from tests.rig.home import Home
from tests.rig.space import TIMEOUT, Space, eventually


@pytest.fixture
async def found(tmp_path):
    opened = index.Index(None, None, tmp_path / "index.sqlite")
    await opened.open()
    yield opened
    await opened.close()


async def fetch_one(found, query):
    return await found.run(lambda: found.db.execute(query).fetchone())


async def test_a_time_is_found_among_sequences_with_gaps(found):
    stored = {3: 100, 4: 100, 9: 200, 10: 350}
    await found.run(
        found.db.executemany, "INSERT INTO messages (stream, seq, ms) VALUES ('CHAT', ?, ?)", stored.items()
    )
    await fetch_one(found, "INSERT INTO cursors VALUES ('CHAT', 12)")
    for since in (1, 100, 101, 200, 350, 351):
        first = await found.run(found.first_since, Stream.CHAT, since)
        assert [seq for seq in stored if seq >= first] == [seq for seq, ms in stored.items() if ms >= since]


async def test_others_get_a_turn_while_a_long_history_is_forgotten_and_see_true_counts(found):
    insert = "INSERT INTO messages (stream, seq, target) VALUES ('CHAT', ?, 'a')"
    await found.run(found.db.executemany, insert, zip(range(7, 50_007)))
    await fetch_one(found, "INSERT INTO channels VALUES ('a', 'CHAT', 50000, 0)")
    forgetting, seen = asyncio.create_task(found.forget_before(Stream.CHAT, 50_004)), []
    while not forgetting.done():
        seen.append(await fetch_one(found, "SELECT messages, (SELECT count(*) FROM messages) FROM channels"))
    assert any(3 < left < 50_000 for _, left in seen)
    assert all(counted == left for counted, left in seen)
    assert await forgetting == 49_997
    assert await fetch_one(found, "SELECT messages, rolled FROM channels") == (3, 50_003)
    assert await found.forget_before(Stream.CHAT, 50_004) == 0
    assert await found.forget_before(Stream.ARCHIVE, 9) == 0


async def test_a_query_that_does_not_end_holds_up_nothing_but_the_index(own_space):
    own_space.kill("daemon")
    mesh, release = load_mesh(own_space.name), threading.Event()
    async with run_registry(mesh, signing_keys_of(mesh)) as service:
        query = asyncio.create_task(service.index.run(release.wait, TIMEOUT))
        await asyncio.to_thread(own_space.mint, "ann")
        assert not query.done()
        release.set()
        assert await query
        with pytest.raises(sqlite3.ProgrammingError, match="same thread"):
            service.index.db.execute("SELECT 1")


@pytest.mark.parametrize("also", ["sender", "target", "sender target"])
def test_mail_is_looked_up_by_its_id_and_not_among_all_of_one_peers(also):
    with contextlib.closing(sqlite3.connect(":memory:")) as db:
        MailLedger(None).create(db)
        where = " AND ".join(f"{column} = 'x'" for column in ("id", *also.split()))
        assert "mail_by_id" in db.execute(f"EXPLAIN QUERY PLAN SELECT * FROM mail WHERE {where}").fetchone()[-1]


async def test_only_what_needs_the_index_is_held_up_by_a_rebuild_and_says_why(monkeypatch):
    """The registry runs in this process, where its indexing can be held back, and three records are a lot."""
    go_on = asyncio.Event()

    def held_back(work):
        async def later(self):
            await go_on.wait()
            await work(self)

        return later

    monkeypatch.setattr(Retention, "roll", held_back(Retention.roll))
    monkeypatch.setattr(TasksService, "run", held_back(TasksService.run))
    monkeypatch.setattr(history, "_A_MOMENT", 2)
    monkeypatch.setattr(index.Index.read, "__kwdefaults__", {"within": 2})
    with Home() as home, Space(home) as space:
        reader = space.persona("reader", subscribe=[], allowSubscribe=["news"], allowPublish=["news"])
        space.kill("daemon")
        for text in ("one", "two", "three"):
            space.cotal("send", "msg", "news", text)
        monkeypatch.setenv("COTAL_HOME", str(home.path / ".cotal"))
        mesh = load_mesh(space.name)
        async with run_registry(mesh, signing_keys_of(mesh)), space.mcp(reader) as agent:
            assert "still being indexed" in await agent.call("cotal_join", channel="news")
            assert "3 more messages to index" in await agent.call("cotal_channels")
            assert "3 records to go" in await agent.refused("cotal_search", query="one")
            assert "records to go" in await agent.refused("cotal_receipts")
            assert "is new" not in await agent.call("cotal_send", channel="news", text="four")
            go_on.set()

            async def complete():
                return "incomplete" not in await agent.call("cotal_channels")

            await eventually(complete)
            assert "3 earlier posts" in await agent.call("cotal_join", channel="news")
