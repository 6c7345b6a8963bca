import asyncio
import json

import pytest

from cotal.features.approvals import contract
from cotal.features.approvals.contract import Approval, Choice, ChoiceQuestion, Decision
from cotal.mesh.client import connect
from cotal.wire.commands import Nothing
from cotal.wire.errors import CotalError
from tests.rig.puppet import puppet

LONG = "echo " + "x" * 5_000 + "\nrm -r build"
COLOURS = ChoiceQuestion("Which colour?", (Choice("Red", "warm"), Choice("Blue")), free_text=False)
SIZES = ChoiceQuestion("Which sizes?", (Choice("S"), Choice("M"), Choice("L")), multiple=True)


async def cotal(space, *arguments):
    return await asyncio.to_thread(space.cotal, "approve", *arguments)


async def refused(space, *arguments):
    return await asyncio.to_thread(space.refused, "approve", *arguments)


async def ask(agent, key="call", **fields) -> list[Decision]:
    """Opens an approval, and returns the list that its host's answers go into."""
    answers = []

    async def answer(decision):
        answers.append(decision)

    agent.session.turn_started()
    agent.session.approvals.opened(key, Approval(**{"tool": "Bash", "details": "git push"} | fields), answer)
    await agent.peer.publish_presence()
    return answers


async def open_ids(client, agent):
    return [one.id for one in (await client.call(contract.LIST_APPROVALS, Nothing(), instance=agent.id)).approvals]


async def test_the_operator_sees_the_whole_request_answers_it_once_and_that_is_on_record(space):
    async with puppet(space, "ann") as ann:
        answers = await ask(ann, details=LONG + "\x1b[2K")
        listed = await cotal(space)
        assert "x" * 5_000 in listed and "    rm -r build" in listed and "\x1b" not in listed
        assert ann.peer.state.presence().activity == "Bash"
        assert "rm -r build" in await cotal(space, ann.name, "--show") and not answers
        assert f"`cotal approve {ann.name}`" in (await asyncio.to_thread(space.run, "doctor", ann.name)).stdout

        said = await cotal(space, ann.name)
        assert said.startswith(f"Allowed for {ann.name}: Bash") and "rm -r build" in said
        assert ann.peer.state.presence().status == "working"
        assert "has no open approval" in await refused(space, ann.name)
        assert [answer.allow for answer in answers] == [True]

        answers = await ask(ann)
        assert "Reason: Not to main" in await cotal(space, ann.name, "--deny", "Not to main")
        assert [(answer.allow, answer.reason) for answer in answers] == [(False, "Not to main")]
    log = json.loads(await cotal(space, ann.name, "--log", "--json"))
    assert [(one["by"], one["allow"]) for one in log] == [("operator", True), ("operator", False)]
    assert log[0]["approval"]["details"].startswith(LONG)


async def test_an_answer_settles_only_the_request_that_was_shown(space):
    async with puppet(space, "ann") as ann, connect(space.login()) as operator:
        first = await ask(ann)
        (shown,) = await open_ids(operator, ann)
        ann.session.approvals.closed("call")  # the person answered at the terminal
        second = await ask(ann)  # the same command, under the same key
        assert "no longer waits" in await refused(space, ann.name, "--id", shown)
        with pytest.raises(CotalError, match="no longer waits"):
            await operator.call(contract.DECIDE, Decision(agent=ann.name, approval=shown, allow=True))
        assert first == second == []

        decision = Decision(agent=ann.name, approval=(await open_ids(operator, ann))[0], allow=True)
        clicks = await asyncio.gather(
            *(operator.call(contract.DECIDE, decision) for _ in range(3)), return_exceptions=True
        )
        assert sum(isinstance(click, CotalError) for click in clicks) == 2 and len(second) == 1


async def test_an_agent_waits_until_its_last_approval_is_closed_and_several_must_be_told_apart(space):
    async with puppet(space, "ann") as ann, connect(space.login()) as operator:
        push, clean = await ask(ann, "a"), await ask(ann, "b", details="git clean")
        ann.session.tool_started("Read", {"path": "x"})
        before = ann.peer.state.presence()
        assert before.status == "waiting"
        assert "2 open approvals" in await refused(space, ann.name)
        await cotal(space, ann.name, "--id", (await open_ids(operator, ann))[1])
        assert (len(push), len(clean)) == (0, 1)
        after = ann.peer.state.presence()
        assert after.status == "waiting" and after.status_since > before.status_since
        ann.session.interrupted()
        assert await open_ids(operator, ann) == [] and ann.peer.state.presence().status == "idle"


async def test_questions_are_shown_with_their_choices_and_take_only_answers_that_fit(space):
    async with puppet(space, "ann") as ann:
        answers = await ask(ann, tool="a question", details="", questions=(COLOURS, SIZES))
        assert "asks 2 questions" in await refused(space, ann.name)
        unanswered = await cotal(space, ann.name, "--show")
        assert "Which colour?" in unanswered and "1. Red: warm" in unanswered and "{" not in unanswered
        assert "only these answers" in await refused(space, ann.name, "--answer", "3", "--answer", "S")
        assert "takes one answer" in await refused(space, ann.name, "--answer", "1,2", "--answer", "S")
        await cotal(space, ann.name, "--answer", "2", "--answer", "1, L")
        assert [answer.answers for answer in answers] == [(("Blue",), ("S", "L"))]


async def test_what_cannot_be_shown_whole_or_is_no_approval_is_left_to_the_terminal(space):
    async with puppet(space, "ann") as ann:
        answers = await ask(ann, details="x" * 300_000)
        assert "too long to show whole" in await refused(space, ann.name) and not answers
        ann.session.turn_ended()
        ann.session.blocked("a dialog")
        await ann.peer.publish_presence()
        assert f"cotal attach {ann.name}" in await refused(space, ann.name)


async def test_only_the_operator_answers_and_only_through_the_registry(space):
    async with puppet(space, "ann") as ann, puppet(space, "bob") as bob, connect(space.login()) as operator:
        answers = await ask(ann)
        decision = Decision(agent=ann.name, approval=(await open_ids(operator, ann))[0], allow=True)
        for agent in (ann, bob):
            assert "Only the operator" in (await agent.shell("approve", ann.name)).stderr
            with pytest.raises(CotalError, match="only the operator"):
                await agent.peer.joined.client.call(contract.DECIDE, decision)
        with pytest.raises(CotalError, match="through the registry"):
            await operator.call(contract.APPLY_DECISION, decision, instance=ann.id)
        assert "--as-operator" in await asyncio.to_thread(space.refused, "approve", ann.name, CLAUDECODE="1")
        assert not answers
