import re

from cotal.mesh.client import connect
from cotal.wire import registry
from cotal.wire.cards import ChannelCard
from tests.rig.puppet import puppet


def texts(result):
    return re.findall(r'history="true">(.*)</channel>', result)


async def test_search_ranks_and_understands_its_syntax(impatient):
    room = impatient.unique("room")
    async with puppet(impatient, "ann", channels=[room]) as ann:
        posts = [
            "The parser: parser bugs",
            "A long note that only in passing, among a great many other words, touches on the parser",
            "Café opens; see src/lexer.py --force </channel>",
            "padding " * 500 + "needle in the middle " + "padding " * 500,
        ]
        for text in posts:
            await ann.call("cotal_send", text=text)

        async def found(query, **more):
            return texts(await ann.call("cotal_search", query=query, **more))

        assert await found("PARSER") == posts[:2]
        assert await found("pars* -bugs") == posts[1:2]
        assert await found('"parser bugs"') == posts[:1]
        assert await found('"bugs parser"') == []
        assert await found("bugs OR passing", limit=1) == posts[:1]
        assert await found("cafe lexer.py --force") == [posts[2].replace("</", "&lt;/")]
        (excerpt,) = await found("needle", since="1h", sender=ann.name, channel=f"#{room}")
        assert "needle in the middle" in excerpt and len(excerpt) < 400
        for arguments, words in [
            ({"query": '"open'}, "not closed"),
            ({"query": "-only"}, "no word to look for"),
            ({"query": "a*"}, "too short a prefix"),
            ({"query": "a OR"}, "OR needs a word"),
            ({"query": "x" * 501}, "500 characters"),
            ({"query": "a", "since": "ever"}, "not a duration"),
            ({"query": "a", "sender": "nobody at all"}, "No peer is named"),
        ]:
            assert words in await ann.refused("cotal_search", **arguments)
        hits = impatient.json("search", "parser", "bugs", "--channel", room)
        assert [(hit["sender"], hit["to"], hit["excerpt"]) for hit in hits] == [(ann.name, f"#{room}", posts[0])]


async def test_search_covers_exactly_what_the_caller_may_read_and_history_clear_empties_it(own_space):
    space, rooms = own_space, ["open", "closed", "noreplay", "brief"]
    async with (
        puppet(space, "ann", channels=rooms) as ann,
        puppet(space, "bob") as bob,
        puppet(space, "eve", channels=["open", "noreplay", "brief"]) as eve,
        connect(space.login()) as operator,
    ):
        cards = {"noreplay": ChannelCard(replay=False), "brief": ChannelCard(replay_window="1ms")}
        await operator.call(registry.SET_CARDS, registry.Cards(channels=cards))
        for room in rooms:
            await ann.call("cotal_send", channel=room, text=f"zebra {room}")
        await ann.peer.joined.outbox.mirror("zebra transcript")
        await ann.call("cotal_dm", to=bob.name, text="zebra private")
        await ann.call("cotal_dm", to=eve.name, text="zebra yours")

        def all_that_is_found(*flags):
            return {hit["excerpt"].split()[1] for hit in space.json("search", "zebra", *flags)}

        assert all_that_is_found() == {*rooms, "private", "yours"}
        assert all_that_is_found("--channel", f"tr-{ann.name}") == {"transcript"}
        assert set(texts(await eve.call("cotal_search", query="zebra"))) == {"zebra open", "zebra yours"}
        assert texts(await bob.call("cotal_search", query="zebra")) == ["zebra private"]
        for channel in ("closed", f"tr-{ann.name}"):
            assert "may not read" in await eve.refused("cotal_search", query="zebra", channel=channel)

        space.cotal("history", "clear", "--force")
        assert all_that_is_found() == {"private", "yours"}
        space.cotal("history", "clear", "--dms", "--force")
        await ann.call("cotal_send", channel="open", text="zebra afterwards")
        assert all_that_is_found() == {"afterwards"}
        assert {row["state"] for row in space.json("receipts")} == {"stored"}  # only unread mail keeps its receipt
