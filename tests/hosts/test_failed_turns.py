"""On each real host: which failures are waited out, and what a retry adds to the conversation."""

import pytest

from tests.rig.script import Reply, say
from tests.rig.team import team_on
from tests.rig.terminal import ENTER
from tests.rig.variant import variants

pytestmark = [pytest.mark.hosts, pytest.mark.long]

AT_ONCE = {"retry-after": "0", "retry-after-ms": "1"}  # for the host's own retries, which come first


@pytest.fixture(scope="module", params=variants(), ids=lambda host: host.id)
def host(request):
    return request.param


@pytest.fixture(scope="module")
def launched(host):
    with team_on(host) as team:
        yield team.spawn(*team.persona(agent=host.agent))


@pytest.fixture
async def agent(launched):
    yield await launched.started()
    launched.model.reset()


async def fails_again(agent, before=None):
    since = before.fault_since if before else 0
    return await agent.presence(lambda presence: presence.fault and presence.fault_since > since, status="idle")


async def recovers(agent):
    agent.model.reset()
    agent.space.cotal("wake", agent.name)
    await agent.rests()


async def test_a_refused_key_is_not_waited_out(agent):
    agent.model.on("", Reply("Invalid API key for connection 'prod'", status=401), always=True)
    agent.dm("behind a bad key")
    assert "will be retried" not in (await fails_again(agent)).fault
    await recovers(agent)
    assert agent.times_shown("behind a bad key")


async def test_a_rate_limit_is_waited_out_and_its_retries_do_not_pile_up_the_mail(host, agent):
    # Through ACP, OpenCode passes on the provider's words and not its status.
    words = "Too many requests." if host.agent == "acp" else "Slow down."
    agent.model.on("", Reply(words, status=429, headers=AT_ONCE), always=True)
    agent.dm("behind a limit")
    if host.retries_for_minutes:
        first = await agent.model.saw("behind a limit")
        await agent.model.saw("behind a limit", since=agent.model.requests.index(first) + 1)
    else:
        presence = await fails_again(agent)
        for _ in range(2):
            agent.space.cotal("wake", agent.name)
            presence = await fails_again(agent, presence)
        assert "will be retried" in presence.fault
    assert await agent.receipt("behind a limit") == "stored"
    await recovers(agent)
    assert agent.times_shown("behind a limit") == 1 + host.repeats_mail


async def test_mail_of_a_failed_turn_that_the_person_undid_is_shown_again(host, agent):
    if not host.undo:
        pytest.skip("an ACP agent has no undo, and Claude Code's rewind has a test of its own")
    agent.model.on("an earlier prompt", say("That was earlier."))
    await agent.terminal.press("an earlier prompt", ENTER)
    await agent.terminal.shows("That was earlier.")
    await agent.rests()
    agent.model.on("", Reply("No such model.", status=400), always=True)
    agent.dm("to be undone")
    await fails_again(agent)
    agent.space.cotal("pause", agent.name)
    await agent.terminal.press(*host.undo, "")  # the last is a pause, since no event shows that it took
    agent.model.reset()
    since = len(agent.model.requests)
    agent.space.cotal("unpause", agent.name)
    await recovers(agent)
    assert any("to be undone" in request.new for request in agent.model.requests[since:])
    assert agent.times_shown("to be undone") == 1
