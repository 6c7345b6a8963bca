import asyncio
import datetime
import json
from types import SimpleNamespace

import pytest

from cotal.features.usage import contract
from cotal.features.usage.contract import Spend, UsageQuery, UsageReport
from cotal.mesh.client import connect
from tests.rig.puppet import puppet
from tests.rig.space import eventually


async def cotal(space, *arguments):
    return await asyncio.to_thread(space.cotal, *arguments)


async def refused(space, *arguments):
    return await asyncio.to_thread(space.refused, *arguments)


async def rows(space, **query):
    async with connect(space.login()) as operator:
        return {row.name: row for row in (await operator.call(contract.USAGE, UsageQuery(**query))).rows}


async def counted(space, agent, tokens):
    async def probe():
        return (row := (await rows(space))[agent.name]).tokens == tokens and row

    return await eventually(probe)


async def test_a_cost_is_the_hosts_figure_else_a_list_price_else_unknown_and_is_kept_after_a_stop(space):
    async with puppet(space, "own") as own, puppet(space, "listed") as listed, puppet(space, "odd") as odd:
        assert json.loads(await cotal(space, "usage", own.name, "--json"))[0]["tokens"] is None
        own.session.usage.spent(Spend(input=10, output=5, cache_read=1_000, cost_usd=1.25, model="gpt-5"))
        own.session.usage.context(50_000, 200_000)
        listed.session.describe(model="my-gateway/gpt-5")
        listed.session.usage.spent(Spend(input=1_000_000, output=100_000, cache_read=1_000_000))
        listed.session.usage.context(100_000)
        odd.session.usage.spent(Spend(input=7, model="home-made"))
        await counted(space, listed, 1_100_000)
    found = {row["name"]: row for row in json.loads(await cotal(space, "usage", "--json"))}
    assert [(found[one.name]["tokens"], found[one.name]["costUsd"]) for one in (own, listed, odd)] == [
        (15, 1.25),
        (1_100_000, pytest.approx(1.25 + 1 + 0.125)),
        (7, None),
    ]
    lines = {line.split()[0]: " ".join(line.split()[1:]) for line in (await cotal(space, "usage")).splitlines()}
    assert lines[own.name] == "15 $1.25 25% of 200,000"
    assert lines[listed.name] == "1,100,000 ~$2.38 25% of 400,000 my-gateway/gpt-5"
    assert lines[odd.name] == "7 unknown"
    assert list(await rows(space, by="day", agent=own.name)) == [datetime.date.today().isoformat()]
    assert "No peer is named" in await refused(space, "usage", "nobody-at-all")


async def test_a_request_counts_towards_the_task_in_hand_up_to_the_end_of_the_turn_that_closes_it(space):
    async with puppet(space, "ann") as ann:
        task = (await cotal(space, "tasks", "add", "Paint the shed", "--to", ann.name)).strip()
        await ann.turn()
        ann.session.usage.spent(Spend(input=100))
        await ann.call("cotal_task", verb="done", text="It is green.")
        ann.session.usage.spent(Spend(input=20))
        ann.session.turn_ended()
        await counted(space, ann, 120)
        ann.session.turn_started()
        ann.session.usage.spent(Spend(input=3))
        await counted(space, ann, 123)
    found = await rows(space, by="task", agent=ann.name)
    assert {name: row.tokens for name, row in found.items()} == {task: 120, "(no task)": 3}
    assert "Paint the shed" in await cotal(space, "usage", ann.name, "--by", "task")


async def test_a_watcher_hears_of_a_change_and_a_repeated_report_counts_once(space):
    async with puppet(space, "ann") as ann, connect(space.login()) as operator:
        seen = (await operator.call(contract.USAGE, UsageQuery())).revision
        watching = asyncio.create_task(operator.call(contract.USAGE, UsageQuery(agent=ann.name, seen=seen)))
        for _ in range(2):
            await ann.peer.joined.client.call(contract.REPORT_USAGE, UsageReport(id="r", spends=(Spend(input=3),)))
        assert (await watching).total.tokens == (await rows(space))[ann.name].tokens == 3
        assert "only the operator" in (await ann.shell("usage")).stderr


async def test_a_spent_budget_pauses_its_agent_tells_the_operator_and_lets_go_when_raised(space):
    async with puppet(space, "ann") as ann, puppet(space, "bob") as bob:
        assert "$0.00 of $2.00 today" in await cotal(space, "budget", ann.name, "--usd", "$2")
        for agent in (bob, ann):
            agent.session.usage.spent(Spend(input=10, cost_usd=2.5))
        await eventually(lambda: ann.session.paused)
        assert not bob.session.paused
        await eventually(
            lambda: f"{ann.name} has spent $2.50 of $2.00 today. Paused" in space.cotal("history", "--dms")
        )

        await cotal(space, "unpause", ann.name)
        ann.session.usage.spent(Spend(input=10, cost_usd=0.1))
        await eventually(lambda: ann.session.paused)
        assert "That budget is spent" in await cotal(space, "budget", ann.name, "--usd", "2.55")
        assert ann.session.paused
        await cotal(space, "budget", ann.name, "--usd", "5")
        assert not ann.session.paused

        await cotal(space, "pause", ann.name)
        await cotal(space, "budget", ann.name, "--remove")
        assert ann.session.paused and ann.name not in await cotal(space, "budget")


async def test_a_budget_in_dollars_pauses_an_agent_with_no_price_until_it_has_one_in_tokens(own_space):
    async with puppet(own_space, "ann") as ann, puppet(own_space, "bob") as bob:
        said = await cotal(own_space, "budget", "--team", "--usd", "20")
        assert f"having reported no usage: {ann.name}, {bob.name}." in said
        bob.session.usage.spent(Spend(input=10, cost_usd=1))
        ann.session.usage.spent(Spend(input=7, model="home-made"))
        await eventually(lambda: f"Paused {ann.name}: its model's price" in own_space.cotal("history", "--dms"))
        await counted(own_space, bob, 10)
        said = await cotal(own_space, "budget", "--team", "--usd", "30")
        assert said.endswith("$1.00 of $30.00 today. The dollars leave out 7 tokens whose price is not known.\n")
        assert ann.session.paused and not bob.session.paused
        await cotal(own_space, "budget", ann.name, "--tokens", "20")
        assert not ann.session.paused
        ann.session.usage.spent(Spend(input=7, model="home-made"))
        await counted(own_space, ann, 14)
        await cotal(own_space, "budget", ann.name, "--remove")
        ann.session.usage.spent(Spend(input=7, model="home-made"))
        await eventually(lambda: ann.session.paused)


async def test_a_new_day_ends_only_the_pauses_of_daily_budgets(own_space):
    async def restart_in(zone):
        own_space.kill("daemon")
        own_space.home.env["TZ"] = zone
        await asyncio.to_thread(own_space.up)

    await restart_in("WEST+12")
    async with (
        puppet(own_space, "ann") as ann,
        puppet(own_space, "bob") as bob,
        puppet(own_space, "cat") as cat,
        puppet(own_space, "dan") as dan,
    ):
        await cotal(own_space, "pause", ann.name)
        await cotal(own_space, "budget", bob.name, "--tokens", "10", "--total")
        await cotal(own_space, "budget", "--team", "--tokens", "10")
        bob.session.usage.spent(Spend(input=10))
        await eventually(lambda: bob.session.paused and cat.session.paused)
        await eventually(lambda: "wait for tomorrow" in own_space.cotal("history", "--dms"))
        await cotal(own_space, "pause", dan.name)  # whom the budget had paused already
        await restart_in("EAST-12")
        await eventually(lambda: not cat.session.paused)
        assert "The team has spent 0 of 10 tokens today." in await cotal(own_space, "budget")
        await cotal(own_space, "budget", "--team", "--remove")
        assert ann.session.paused and bob.session.paused and dan.session.paused


async def test_usage_and_the_teams_budget_outlast_the_daemon_and_what_it_missed_is_counted(own_space):
    async with puppet(own_space, "ann") as ann, puppet(own_space, "bob") as bob:
        await cotal(own_space, "budget", "--team", "--tokens", "1k", "--total")
        ann.session.usage.spent(Spend(input=600))
        await counted(own_space, ann, 600)
        own_space.kill("daemon")
        bob.session.usage.spent(Spend(input=400))
        await asyncio.to_thread(own_space.up)
        await eventually(lambda: ann.session.paused and bob.session.paused)
        assert "The team has spent 1,000 of 1,000 tokens in all." in await cotal(own_space, "usage")


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        (("--usd", "5"), "--team"),
        (("--team", "--usd", "2,50"), "not an amount"),
        (("--team", "--usd", "0"), "more than nothing"),
        (("operator", "--usd", "5"), "not an agent"),
    ],
)
def test_a_budget_that_is_unclear_is_refused(space, arguments, reason):
    assert reason in space.refused("budget", *arguments)


async def test_a_host_compacts_between_turns_and_mail_waits_for_it(space):
    began, done = asyncio.Event(), asyncio.Event()

    async def compact():
        began.set()
        await done.wait()

    async with puppet(space, "ann") as ann, puppet(space, "bob") as bob:
        assert "cannot be told to compact" in await refused(space, "compact", ann.name)
        ann.session.usage.compact_with(compact)
        ann.session.turn_started()
        assert "middle of a turn" in await refused(space, "compact", ann.name)
        ann.session.turn_ended()
        command = asyncio.create_task(cotal(space, "compact", ann.name))
        await began.wait()
        await bob.call("cotal_dm", to=ann.name, text="Meanwhile")
        await eventually(lambda: ann.peer.unread)
        assert ann.wakes.empty()
        done.set()
        assert await command == f"Compacted {ann.name}'s conversation.\n"
        assert "Meanwhile" in await ann.turn()


async def test_a_compaction_that_never_ends_holds_mail_back_only_for_a_while(space, monkeypatch):
    async with puppet(space, "ann") as ann, puppet(space, "bob") as bob:
        monkeypatch.setattr("cotal.features.usage.client.COMPACT", SimpleNamespace(timeout=0))
        ann.session.usage.compact_with(asyncio.Event().wait)
        assert "has not finished compacting" in await refused(space, "compact", ann.name)
        await bob.call("cotal_dm", to=ann.name, text="Afterwards")
        assert "Afterwards" in await ann.turn()


async def test_logs_are_an_agents_transcript_also_after_it_has_stopped(space):
    async with puppet(space, "Ann") as ann:
        assert "transcript is empty" in (await asyncio.to_thread(space.run, "logs", ann.name)).stderr
        for words in ("First this", "Then that"):
            await ann.peer.joined.outbox.mirror(words)
    newest = await cotal(space, "logs", ann.name, "-n", "1")
    assert "Then that" in newest and "First this" not in newest
    assert ann.name in await refused(space, "logs", f"{ann.name}x")


async def test_logs_follow_a_transcript_from_before_its_first_line(space):
    async with puppet(space, "ann") as ann:
        early = space.home.terminal("cotal", "logs", ann.name, "-f")
        await early.shows("transcript is empty")
        await ann.peer.joined.outbox.mirror("First this")
        await early.shows("First this")
        late = space.home.terminal("cotal", "logs", ann.name, "-f")
        await late.shows("First this")
        await ann.peer.joined.outbox.mirror("Then that")
        for follower in (early, late):
            await follower.shows("Then that")
            assert follower.screen.count("First this") == follower.screen.count("Then that") == 1
            follower.type("\x03")
            await follower.exited()
            assert "Traceback" not in follower.screen
