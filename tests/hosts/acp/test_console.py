import asyncio

import pytest

from cotal.agent.identity import Identity
from cotal.agent.session import Session
from cotal.hosts.acp.approvals import ApprovalPrompts
from cotal.hosts.acp.console import AcpConsole
from cotal.hosts.acp.protocol import Option, Permission, ToolCall, ToolContent
from cotal.workspace.personas import Persona

REQUEST = Permission(
    tool_call=ToolCall(
        tool_call_id="1", title="Write\x1b[2J", content=(ToolContent(path="a.txt", old_text="old", new_text="new"),)
    ),
    options=(Option(option_id="yes", name="Allow", kind="allow_once"), Option(option_id="no", name="No", kind="no")),
)


@pytest.fixture
def person():
    prompts = []
    console = AcpConsole(lambda line: approvals.answer(line) or prompts.append(line), lambda: approvals.cancel())
    approvals = ApprovalPrompts(
        console, Session(Identity(persona=Persona(name="ann")), "woken").approvals, prompts.append
    )
    return console, approvals, prompts


def test_a_paste_is_one_prompt_and_editing_keys_work(person):
    console, _, prompts = person
    console.feed(b"wrong\x15cafe\x7f\xc3\xa9\x1b[A \x1b[200~one\ntwo\x1b[201~\r")
    assert prompts == ["café one\ntwo"]


async def test_only_a_lone_escape_interrupts():
    prompts, interrupted = [], asyncio.Event()
    console = AcpConsole(prompts.append, interrupted.set)
    for piece in (b"a\x1bb\x1b[<0;3;4M\x1b]11;rgb:0/0/0\x07\x1a\x13\x1b", b"[Db\x1b[200~\x03c\x1b[201~\r"):
        console.feed(piece)
    assert (prompts, interrupted.is_set()) == (["abc"], False)
    console.feed(b"\x1b")
    await asyncio.wait_for(interrupted.wait(), 10)


async def test_a_half_typed_line_never_answers_an_approval_and_comes_back_after_it(person, capfd):
    console, approvals, prompts = person
    console.feed(b"1")
    asking = asyncio.create_task(approvals.ask("edit", REQUEST))
    await asyncio.sleep(0)
    console.feed(b"\ryes\r3\r2\r")
    assert await asking == "no"
    console.feed(b" more thing\r")
    assert prompts == ["1 more thing"]
    shown = capfd.readouterr().out
    assert "-old\n+new" in shown
    assert "\x1b[2J" not in shown


async def test_an_interrupt_cancels_every_approval_that_waits(person):
    console, approvals, _ = person
    asking = [asyncio.create_task(approvals.ask("edit", REQUEST)) for _ in range(2)]
    await asyncio.sleep(0)
    console.feed(b"\x03")
    assert await asyncio.gather(*asking) == [None, None]
