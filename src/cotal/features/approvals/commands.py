"""Seeing what agents ask for, and answering it."""

import asyncio
import textwrap
import time
from argparse import ArgumentParser, Namespace

import msgspec

from cotal.cli.output import add_json, note, say, say_json
from cotal.cli.target import add_target, login_for
from cotal.features.approvals import contract
from cotal.features.approvals.contract import Approval, ChoiceQuestion, Decision, DecisionRecord
from cotal.mesh.client import Client, connect
from cotal.wire.authority import is_owner, may_steer
from cotal.wire.commands import Nothing
from cotal.wire.directory import Principal
from cotal.wire.errors import CotalError
from cotal.wire.names import quote
from cotal.wire.text import check_utf8, one_line, plural


def approve_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", metavar="NAME", help="the agent to answer (default: list all that wait)")
    action = parser.add_mutually_exclusive_group()
    action.add_argument("--deny", metavar="REASON", help="refuse it, and tell the agent why")
    action.add_argument(
        "--answer",
        action="append",
        metavar="TEXT",
        help="answer a question by number or in words; one for each question",
    )
    action.add_argument("--show", action="store_true", help="print the request, and leave it open")
    action.add_argument("--log", action="store_true", help="print the latest answers that were given")
    parser.add_argument("--id", help="answer only if this request is still open")
    add_json(parser)
    add_target(parser, acts=True)


async def approve(args: Namespace) -> None:
    """An answer holds for one request alone, and one given earlier in the agent's terminal counts instead.

    examples:
    cotal approve
    cotal approve builder
    cotal approve builder --deny "Push to a branch instead."
    cotal approve planner --answer 2
    """
    if args.name is None and (args.deny is not None or args.answer or args.id):
        raise CotalError("Name the agent to answer: `cotal approve` lists those that wait.")
    async with connect(login_for(args)) as client:
        if not is_owner(me := await client.directory.me()):
            raise CotalError("Only the operator can see and answer approvals.", "permission-denied")
        if args.log:
            return await _show_log(client, args)
        if args.name is None:
            waiting = [row.entry for row in await client.directory.roster() if row.status == "waiting"]
            return await _show_open(client, [agent for agent in waiting if may_steer(me, agent)], args)
        agent = await client.directory.addressee(args.name)
        return await (_show_open(client, [agent], args) if args.show else _answer(client, agent, args))


async def _open_approvals(client: Client, agent: Principal) -> tuple[Approval, ...]:
    try:
        return (await client.call(contract.LIST_APPROVALS, Nothing(), instance=agent.id)).approvals
    except CotalError as error:
        if error.retryable:  # it is not running, or has no host that asks
            return ()
        raise


async def _show_open(client: Client, agents: list[Principal], args: Namespace) -> None:
    found = await asyncio.gather(*(_open_approvals(client, agent) for agent in agents))
    requests = [(agent.name, approval) for agent, own in zip(agents, found, strict=True) for approval in own]
    if args.json:
        return say_json([{"agent": name, **msgspec.to_builtins(approval)} for name, approval in requests])
    for agent, own in zip(agents, found, strict=True):
        for approval in own:
            say(_describe(f"{agent.name} asks (--id {approval.id})", approval))
            if approval.terminal_only:
                say(f"Answer it with `cotal attach {agent.name}`, because {approval.terminal_only}.")
        if not own:
            note(await _why_none(client, agent))
    return None if agents else note("No agent waits for an approval.")


async def _why_none(client: Client, agent: Principal) -> str:
    if (await client.directory.status(agent)).status == "waiting":
        return f"{agent.name} waits in a dialog that is not an approval: answer it with `cotal attach {agent.name}`."
    return f"{agent.name} has no open approval."


async def _answer(client: Client, agent: Principal, args: Namespace) -> None:
    approvals = await _open_approvals(client, agent)
    if args.id and not (approvals := tuple(approval for approval in approvals if approval.id == args.id)):
        raise CotalError(f"{agent.name} no longer waits for {quote(args.id)}: see `cotal approve`.", "not-found")
    if not approvals:
        raise CotalError(await _why_none(client, agent), "not-found")
    if len(approvals) > 1:
        fix = f"see them with `cotal approve {agent.name} --show`, and choose one with --id"
        raise CotalError(f"{agent.name} has {plural(len(approvals), 'open approval')}: {fix}.")
    (approval,) = approvals
    allow = args.deny is None
    decision = Decision(
        agent=agent.id,
        approval=approval.id,
        allow=allow,
        reason=check_utf8(args.deny or "", "write the reason again").strip(),
        answers=_answers(agent.name, approval, args.answer or []) if allow else (),
    )
    record = await client.call(contract.DECIDE, decision)
    say_json(record) if args.json else say(_describe_decision(record))


def _answers(name: str, approval: Approval, given: list[str]) -> tuple[tuple[str, ...], ...]:
    if given and not approval.questions:
        raise CotalError(f"{name} asks for permission, and not a question: leave out --answer, or use --deny.")
    if len(given) != len(approval.questions):
        fix = f"see the choices with `cotal approve {name} --show`, and give one --answer for each question"
        raise CotalError(f"{name} asks {plural(len(approval.questions), 'question')}: {fix}.")
    return tuple(_picked(question, text) for question, text in zip(approval.questions, given, strict=True))


def _picked(question: ChoiceQuestion, text: str) -> tuple[str, ...]:
    """Reads a choice's label, its number, several of those with commas between, or else the person's own words."""
    labels = [choice.label for choice in question.choices]
    known = {str(number): label for number, label in enumerate(labels, 1)} | {label: label for label in labels}
    if (text := check_utf8(text, "write the answer again").strip()) in known:
        return (known[text],)
    parts = [part.strip() for part in text.split(",")]
    if all(part in known for part in parts):
        return tuple(dict.fromkeys(known[part] for part in parts))
    return (text,)


async def _show_log(client: Client, args: Namespace) -> None:
    records = (await client.call(contract.LIST_DECISIONS, contract.DecisionQuery(agent=args.name))).decisions
    if args.json:
        return say_json(records)
    for record in records:
        when = time.strftime("%m-%d %H:%M:%S", time.localtime(record.ts / 1000))
        say(f"[{when}] {record.by}: {_describe_decision(record)}")
    return None if records else note("No approval has been answered through Cotal.")


def _describe_decision(record: DecisionRecord) -> str:
    verb = "Denied" if not record.allow else "Answered" if record.answers else "Allowed"
    said = [f"Reason: {record.reason}"] if record.reason else [f"Answer: {', '.join(one)}" for one in record.answers]
    return "\n".join([_describe(f"{verb} for {record.agent}", record.approval), *map(one_line, said)])


def _describe(heading: str, approval: Approval) -> str:
    """Returns the whole request. What the model wrote is indented, so that it cannot pose as another request."""
    parts = [approval.details, approval.note and f"({approval.note})"]
    for question in approval.questions:
        parts.append(question.text + (" (pick any, as in 1,3)" if question.multiple else ""))
        for number, choice in enumerate(question.choices, 1):
            parts.append(f"  {number}. {choice.label}" + (f": {choice.description}" if choice.description else ""))
    body = textwrap.indent("\n".join(filter(None, parts)), "    ")
    return f"{heading}: {one_line(approval.tool)}\n{body}".rstrip()
