import asyncio
import contextlib
import itertools

import cotal
from tests.rig.puppet import LOOP_LIMIT, puppet
from tests.rig.space import eventually


@contextlib.asynccontextmanager
async def debating(pair, reply, tool="cotal_dm"):
    """Each of the two answers whatever wakes it, in fresh words. Gives the list of their turns."""
    turns, words = [], itertools.count()

    async def play(me, other):
        while True:
            await me.turn()
            turns.append(me.name)
            me.session.tool_started(tool)
            await reply(me, other, f"point {next(words)}")
            me.session.turn_ended()

    players = [asyncio.create_task(play(*pair)), asyncio.create_task(play(*pair[::-1]))]
    try:
        yield turns
    finally:
        for player in players:
            player.cancel()
        await asyncio.wait(players)


async def by_dm(me, other, text):
    await me.call("cotal_dm", to=other.name, text=text)


async def by_post(me, other, text):
    await me.call("cotal_send", text=text)


def held(pair):
    return next((one for one in pair if one.peer.state.presence().held_since), None)


async def test_two_agents_that_answer_everything_are_held_and_the_operator_can_release_them(impatient):
    async with puppet(impatient, "ann") as ann, puppet(impatient, "bob") as bob, debating((ann, bob), by_dm) as turns:
        await by_dm(ann, bob, "Opening")
        stopped = await eventually(lambda: held((ann, bob)))
        await eventually(lambda: f"cotal wake {stopped.name}" in impatient.cotal("inbox"))
        await eventually(lambda: (stopped.name, "held") in [(r["name"], r["health"]) for r in impatient.json("roster")])
        assert len(turns) == LOOP_LIMIT
        assert [mail.message.text for mail in stopped.peer.inbox.unread.values()] == [f"point {LOOP_LIMIT - 1}"]
        assert stopped.session.offer(9_500, mid_turn=True) is None

        assert "Released 1 held message" in await asyncio.to_thread(impatient.cotal, "wake", stopped.name)
        await eventually(lambda: len(turns) > LOOP_LIMIT and held((ann, bob)))
        assert len(turns) == 2 * LOOP_LIMIT + 1

        await asyncio.to_thread(impatient.cotal, "send", "dm", held((ann, bob)).name, "Carry on")
        await eventually(lambda: len(turns) > 3 * LOOP_LIMIT)

        creds = impatient.mint(impatient.unique("peer"))
        assert "Only the operator" in impatient.refused("wake", ann.name, "--creds", creds)


async def test_a_loop_on_a_channel_is_held_too_and_a_debate_with_work_in_it_is_not(impatient):
    room = [impatient.unique("room")]
    async with puppet(impatient, "ann", channels=room) as ann, puppet(impatient, "bob", channels=room) as bob:
        async with debating((ann, bob), by_post) as turns:
            await by_post(ann, bob, "Opening")
            await eventually(lambda: held((ann, bob)))
            assert len(turns) == LOOP_LIMIT
        async with debating((ann, bob), by_dm, tool="Read") as turns:
            await by_dm(ann, bob, "Now with the code at hand")
            await eventually(lambda: len(turns) > 4 * LOOP_LIMIT)


async def test_a_lead_that_asks_again_at_each_notice_of_no_answer_is_held_too(impatient):
    async with puppet(impatient, "lead") as lead, puppet(impatient, "worker") as worker:

        async def nag(me, other, text):
            if me is lead:
                await me.call("cotal_dm", to=other.name, text=text, mode="task")

        async with debating((lead, worker), nag) as turns:
            await nag(lead, worker, "Opening")
            await eventually(lambda: held((lead, worker)))
            assert len(turns) == LOOP_LIMIT


async def test_a_program_that_puts_many_questions_is_no_loop(impatient):
    async with cotal.join(impatient.unique("script")) as script, puppet(impatient, "sage") as sage:
        for _ in range(2 * LOOP_LIMIT):
            asking = asyncio.create_task(script.ask(sage.name, "Next?"))
            await sage.turn()
            await by_dm(sage, script, "Yes")
            sage.session.turn_ended()
            assert (await asking).text == "Yes"


async def test_hosts_that_report_no_turns_are_held_again_after_each_release(impatient):
    names, answers = [impatient.unique("plain") for _ in range(2)], []
    async with impatient.mcp(names[0], COTAL_CHANNEL="1") as ann, impatient.mcp(names[1], COTAL_CHANNEL="1") as bob:

        async def play(me, other):
            while await me.woken():
                if "<channel" in await me.call("cotal_inbox"):
                    answers.append(await me.call("cotal_dm", to=other.name, text=f"point {len(answers)}"))

        async def held_after(count):
            rows = await asyncio.to_thread(impatient.json, "roster")
            return len(answers) == count and [r["name"] for r in rows if r["name"] in names and r["health"] == "held"]

        players = [asyncio.create_task(play(ann, bob)), asyncio.create_task(play(bob, ann))]
        try:
            await by_dm(ann, bob, "Opening")
            (name,) = await eventually(lambda: held_after(LOOP_LIMIT))
            await asyncio.to_thread(impatient.cotal, "wake", name)
            await eventually(lambda: held_after(2 * LOOP_LIMIT + 1))
        finally:
            for player in players:
                player.cancel()
            await asyncio.wait(players)
