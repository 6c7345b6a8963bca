"""What the operator's words answer, from the command line and the views."""

import asyncio
import contextlib
import re
import subprocess

import cotal
from tests.rig.space import COTAL, eventually


@contextlib.asynccontextmanager
async def asking(mesh, controller, *questions):
    """Yields an agent that has put these questions to the operator, and its asks."""
    mesh.cotal("inbox")
    async with cotal.join(mesh.unique("bob")) as bob:
        asks = []
        try:
            for question in questions:
                asks.append(asyncio.create_task(bob.ask("operator", question)))
                await eventually(lambda: len(needs(controller, bob)) == len(asks))
            yield bob, *asks
        finally:
            for ask in asks:
                ask.cancel()
            await asyncio.gather(*asks, return_exceptions=True)
    mesh.cotal("inbox")


def needs(controller, agent):
    return {need.what: need for need in controller.model.needs if need.kind == "mail" and need.who == agent.name}


async def test_a_plain_message_does_not_answer_a_question_that_its_writer_has_not_seen(mesh, controller):
    async with asking(mesh, controller, "May I delete the staging database?") as (bob, ask):
        assert "does not answer" in await controller.send(bob.name, "OK, also update the changelog")
        assert "does not answer" in mesh.cotal("send", "dm", bob.name, "yes")
        assert [(await bob.receive()).reply_to for _ in range(2)] == [None, None]
        assert not ask.done() and "May I delete" in mesh.cotal("inbox")
        assert "It answers" in mesh.cotal("send", "dm", bob.name, "no")
        assert (await ask).text == "no"
        mesh.cotal("send", "dm", bob.name, "one more thing")
        assert (await bob.receive()).reply_to is None


async def test_a_reply_answers_and_marks_only_the_question_that_was_chosen(mesh, controller):
    async with asking(mesh, controller, "Delete it?", "Deploy it?") as (bob, delete, deploy):
        await controller.reply(bob.name, "Keep it", needs(controller, bob)["Delete it?"].mail)
        assert (await delete).text == "Keep it"
        await eventually(lambda: list(needs(controller, bob)) == ["Deploy it?"])
        assert not deploy.done()
        await controller.mark_read(needs(controller, bob)["Deploy it?"].mail)
        await controller.send(bob.name, "Ship it")
        assert (await deploy).text == "Ship it"


async def test_with_two_questions_read_the_operator_has_to_choose(mesh, controller):
    async with asking(mesh, controller, "Delete it?", "Deploy it?") as (bob, delete, deploy):
        first, second = re.findall(rf"question (\w+)\] {bob.name}: ", mesh.cotal("inbox"))
        refusal = mesh.refused("send", "dm", bob.name, "yes")
        assert "--reply-to" in refusal and first in refusal and second in refusal
        mesh.cotal("send", "dm", bob.name, "unrelated", "--reply-to", "none")
        assert "does not answer" in await controller.send(bob.name, "yes")
        assert [(await bob.receive()).reply_to for _ in range(2)] == [None, None]
        assert "answer it there" in mesh.refused("send", "dm", "operator", "yes", "--reply-to", second)
        mesh.cotal("send", "dm", bob.name, "yes", "--reply-to", second)
        assert (await deploy).text == "yes" and not delete.done()


async def test_mail_stays_unread_when_standard_output_is_closed(mesh):
    async with cotal.join(mesh.unique("bob")) as bob:
        await bob.dm("operator", "Do not lose me")
        for command in ("inbox", f"ask {bob.name} ready", "join"):
            closed = ["sh", "-c", f'"$0" {command} >&-', COTAL]
            done = subprocess.run(closed, env=mesh.home.env, capture_output=True, text=True, timeout=60, check=False)
            assert done.returncode == 1 and "output is closed" in done.stderr
    assert "Do not lose me" in mesh.cotal("inbox")
