import asyncio

import cotal
from tests.rig.home import Home
from tests.rig.space import COTAL, TIMEOUT, Space


def link_to(space, scheme="cotal"):
    return f"{space.url.replace('nats', scheme)}/{space.name}"


async def test_a_person_chats_with_an_agent_in_a_terminal(space):
    channel, person = space.unique("lounge"), space.unique("pat")
    async with asyncio.timeout(TIMEOUT), cotal.join(space.unique("bot"), subscribe=[channel]) as bot:
        chat = space.home.terminal(COTAL, "join", "--link", f"{link_to(space)}?channel={channel}", LOGNAME=person)
        await chat.shows(f"You are {person}, in #{channel}")
        chat.type(f"héllo @{bot.name}, and @nobody\r")
        heard = await bot.receive()
        assert (heard.sender.name, heard.text, heard.mentioned) == (person, f"héllo @{bot.name}, and @nobody", True)
        await bot.dm(person, "psst\x1b[2J")
        await chat.shows(f"{bot.name} → you: psst\ufffd[2J")
        chat.type("/dm nobody hi\r/who\r")
        await chat.shows("No peer is named 'nobody'")
        await chat.shows("STATUS")
        chat.type(f"/dm {bot.name} two  words\r/leave {channel}\rlost\r")
        assert (await bot.receive()).text == "two  words"
        await chat.shows("You are in no channel")
        chat.type("\x04")
        assert await chat.exited() == 0
    assert person not in [row["name"] for row in space.json("roster")]


async def test_a_minted_link_is_all_that_another_home_needs(space):
    name, channel = space.unique("guest"), space.unique("porch")
    link = space.cotal("mint", name, "--link", "--allow-subscribe", channel, "--allow-publish", channel).strip()
    with Home() as elsewhere:
        away = Space(elsewhere)
        async with away.mcp(COTAL_LINK=f"{link}?channel={channel}") as guest:
            space.cotal("send", "msg", channel, "welcome")
            assert "welcome" in await guest.call("cotal_inbox")
        assert "may not read #private" in away.refused("join", COTAL_LINK=f"{link}?channel=private")
        assert "offers no TLS" in away.refused("join", COTAL_LINK=link.replace("cotal:", "cotals:"))
        assert "damaged or altered" in away.refused("join", COTAL_LINK=link.replace("~SU", "~XU"))
        assert "refused" in away.refused("join", "--link", link_to(space))
    assert "--as-operator" in space.refused("join", CLAUDECODE="1")


def test_an_open_mesh_needs_no_token_and_a_tls_link_still_refuses_it():
    with Home() as home, Space(home, "--open") as space, Home() as elsewhere:
        away = Space(elsewhere)
        away.cotal("join", "--link", link_to(space), "--name", "visitor", stdin="first\n\n//second\n")
        assert [(post["from"]["name"], post["text"]) for post in space.json("history", "general")] == [
            ("visitor", "first"),
            ("visitor", "/second"),
        ]
        for side in (space, away):
            assert "offers no TLS" in side.refused("join", "--link", link_to(space, "cotals"))
