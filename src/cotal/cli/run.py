"""Workflow runs on the mesh."""

import asyncio
import os
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec

from cotal.cli.output import add_json, note, say, say_json, say_list
from cotal.cli.target import add_target, login_for, only_reading
from cotal.mesh.client import Client, connect
from cotal.system.quoting import shell_join
from cotal.wire import runs
from cotal.wire.commands import Nothing
from cotal.wire.durations import now_ms, time_since
from cotal.wire.errors import CotalError
from cotal.wire.names import quote
from cotal.wire.run_text import question_lines, run_line, run_state, status_text, step_line
from cotal.wire.text import one_line, plural
from cotal.workspace.files import read_text
from cotal.workspace.shared_shells import share_shell

# Each action's operands.
_ACTIONS = {
    "start": ("FILE",),
    "ps": (),
    "status": ("RUN",),
    "answer": ("RUN", "STEP"),
    "resume": ("RUN",),
    "retry": ("RUN", "[STEP]"),
    "cancel": ("RUN",),
    "delete": ("RUN",),
    "validate": ("FILE",),
    "simulate": ("FILE",),
}
_ALIASES = {"list": "ps", "journal": "status", "show": "status"}


def run_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("action", nargs="?", default="ps", help=", ".join(_ACTIONS))
    parser.add_argument("target", nargs="?", metavar="FILE|RUN", help="a program, or a run's id or the start of one")
    parser.add_argument("step", nargs="?", metavar="STEP", help="the name or key of the step to answer or retry")
    parser.add_argument("--file", help="the program, in place of FILE; for retry, a corrected one")
    parser.add_argument(
        "--arg", action="append", default=[], metavar="KEY=VALUE", help="what the program reads as run().args.KEY"
    )
    parser.add_argument("--timeout", metavar="DURATION", help="the limit of a turn, ask or checkpoint that sets none")
    parser.add_argument("--value", metavar="JSON", help="the answer")
    parser.add_argument("--artifact", metavar="REF", help="what you reviewed before answering")
    parser.add_argument("--limit", type=int, default=20, metavar="N", help="how many steps to show (default: 20)")
    parser.add_argument("--follow", "-f", action="store_true", help="keep showing the run until it ends")
    parser.add_argument("--handler", metavar="FILE", help="the JSON script of results to simulate with")
    add_json(parser)
    add_target(parser, acts=True)


async def run(args: Namespace) -> int:
    """actions:
      start FILE        check a program, start it and print the run's id
      ps                list runs
      status RUN        draw the steps, with each open question and the command that answers it
      answer RUN STEP   answer a checkpoint or an ask
      resume RUN        drive a released run again
      retry RUN [STEP]  go on with a failed run from its failed step, or from STEP
      cancel RUN        end a run, failed or not, and stop its agents
      delete RUN        delete the journal of a run that has ended; `ended` stands for all of them
      validate FILE     check a program; needs no mesh
      simulate FILE     run a program on scripted results; needs no mesh

    examples:
    cotal run validate feature.cotal.js
    cotal run simulate feature.cotal.js --handler feature.script.json
    cotal run start ship.cotal.js --arg task='Add a --version flag' --follow
    cotal run ps
    cotal run status 5f0c
    cotal run answer 5f0c approve --value true
    cotal run resume 5f0c
    cotal run retry 5f0c
    cotal run cancel 5f0c
    cotal run delete ended
    """
    action = _ALIASES.get(args.action, args.action)
    args.target = args.target or (None if action == "retry" else args.file)
    if action not in _ACTIONS:
        raise CotalError(f"There is no action {quote(action)}: use one of {', '.join(_ACTIONS)}.")
    given = sum(operand is not None for operand in (args.target, args.step))
    if given not in (len(_ACTIONS[action]), len([name for name in _ACTIONS[action] if not name.startswith("[")])):
        raise CotalError(f"Write it as: {' '.join(['cotal run', action, *_ACTIONS[action]])}.")
    if args.arg and action not in ("start", "simulate", "validate"):
        raise CotalError("A run's arguments are fixed when it starts: leave out --arg.")
    args.arg = _program_arguments(args.arg)
    if action in ("validate", "simulate"):
        from cotal.cli import programs

        return programs.validate(args) if action == "validate" else programs.simulate(args)
    if action in ("ps", "status"):
        only_reading(args)
    async with connect(login_for(args)) as client:
        if action == "ps":
            return await _list(client, args)
        if action == "delete":
            return await _delete(client, args)
        run_id = await (_start(client, args) if action == "start" else _find(client, args.target))
        if action in ("answer", "resume", "retry", "cancel"):
            await _change(client, action, run_id, args)
        return await _show(client, run_id, args) if action == "status" or args.follow else 0


def _program_arguments(pairs: list[str]) -> dict[str, str]:
    arguments = {}
    for key, equals, value in (pair.partition("=") for pair in pairs):
        if not equals:
            raise CotalError(f"--arg {quote(key)} has no value: write it as KEY=VALUE.")
        if key in arguments:
            raise CotalError(f"--arg {quote(key)} is given twice: keep one.")
        arguments[key] = value
    return runs.check_args(arguments)


async def _start(client: Client, args: Namespace) -> str:
    source, host = read_text(Path(args.target)), os.environ.get("COTAL_DEFAULT_AGENT") or None
    file, shell = one_line(args.target), await share_shell(client.link.login.space)
    request = runs.StartRun(
        source=source, file=file, timeout=args.timeout, default_agent=host, shell=shell, args=args.arg
    )
    started = await client.call(runs.START, request)
    for warning in started.warnings:
        note(warning)
    say_json(started) if args.json else say(started.run_id)
    if not (args.json or args.follow):
        note(f"Watch it, and see what it asks you, with `{_command(args, 'status', started.run_id, '--follow')}`.")
    return started.run_id


async def _delete(client: Client, args: Namespace) -> int:
    run_id = None if args.target == "ended" else await _find(client, args.target)
    deleted = await client.call(runs.DELETE, runs.Delete(run_id=run_id))
    say_json(deleted) if args.json else say(f"Deleted {plural(deleted.runs, 'run')}.")
    return 0


def _command(args: Namespace, *words: str) -> str:
    return shell_join(["cotal", "run", *words, *(["--space", args.space] if args.space else [])])


async def _find(client: Client, start: str) -> str:
    if runs.is_run(start):
        return start
    rows = (await client.call(runs.LIST, Nothing())).runs
    found = [row.run_id for row in rows if row.run_id.removeprefix("run-").startswith(start.removeprefix("run-"))]
    if len(found) != 1:
        raise CotalError(
            f"{'Several runs' if found else 'No run'} matched {quote(start)}: see `cotal run ps`.", "not-found"
        )
    return found[0]


async def _change(client: Client, action: str, run_id: str, args: Namespace) -> None:
    if action == "answer":
        value, step = _value(args.value), await _step(client, run_id, args)
        await client.call(
            runs.ANSWER, runs.StepAnswer(run_id=run_id, step_key=step, value=value, artifact=args.artifact)
        )
        return say_json({"runId": run_id, "stepKey": step}) if args.json else say(f"Answered {step}.")
    if action == "resume":
        row = await client.call(runs.RESUME, runs.ResumeRun(run_id=run_id, timeout=args.timeout))
    elif action == "retry":
        source, shell = read_text(Path(args.file)) if args.file else None, await share_shell(client.link.login.space)
        row = await client.call(runs.RETRY, runs.RetryRun(run_id, args.step, source, args.timeout, shell))
    else:
        row = await client.call(runs.CANCEL, runs.OneRun(run_id=run_id))
    return say_json(row) if args.json else say(f"{run_id} is {row.state}.")


async def _step(client: Client, run_id: str, args: Namespace) -> str:
    """Finds the key of the step that is meant. An answer is final, so a forgotten value must not count as one."""
    if args.step.startswith("/") and args.value is not None:  # also for an agent that may answer, and not inspect
        return str(args.step)
    questions = (await client.call(runs.STATUS, runs.Inspect(run_id=run_id, limit=1))).questions
    meant = [q for q in questions if args.step in (q.step, q.step.rpartition(":")[2].rpartition("#")[0])]
    if len(meant) != 1:
        return str(args.step)  # the manager's refusal lists the open ones
    if args.value is None and meant[0].schema is not None:
        shape = one_line(msgspec.json.encode(meant[0].schema).decode())
        raise CotalError(f"{meant[0].step} wants an answer of the shape {shape}: give it with --value.")
    return meant[0].step


def _value(text: str | None) -> Any:
    try:
        return msgspec.UNSET if text is None else msgspec.json.decode(text)
    except (ValueError, RecursionError):
        raise CotalError("""--value is not JSON: give something like true, '"some text"' or '{"days": 2}'.""") from None


async def _list(client: Client, args: Namespace) -> int:
    rows = (await client.call(runs.LIST, Nothing())).runs
    facts = [(r.run_id, run_state(r), f"{r.steps:,}", time_since(r.started_at), r.starter, r.file) for r in rows]
    heading, cells = ("RUN", "STATE", "STEPS", "AGE", "STARTED BY", "FILE"), [list(map(one_line, row)) for row in facts]
    say_list(args.json, rows, heading, cells, "No runs yet: start one with `cotal run start FILE`.")
    return 0


async def _show(client: Client, run_id: str, args: Namespace) -> int:
    """Shows a run. When following, the exit status says whether the run completed."""

    def command(question: runs.RunQuestion) -> str:
        return _command(args, "answer", run_id, question.step) + ("" if question.schema is None else " --value JSON")

    last: runs.RunStatus | None = None
    while True:
        status = await _status(
            client, runs.Inspect(run_id=run_id, limit=args.limit, after=last.revision if last else None)
        )
        if status == last:
            continue
        if args.json:
            say_json(status)
        elif last is None or sys.stdout.isatty():
            print("\x1b[H\x1b[2J" if last else "", end="")
            say(status_text(status, now_ms(), command))
        else:
            say(_changes(last, status, command))
        if not args.follow or status.run.state != "running":
            return int(args.follow and status.run.state != "completed")
        last = status


async def _status(client: Client, request: runs.Inspect) -> runs.RunStatus:
    while True:
        try:
            return await client.call(runs.STATUS, request)
        except CotalError as error:
            if request.after is None or not error.retryable:
                raise
            await asyncio.sleep(1)  # the run outlives its manager, and so does following it


def _changes(old: runs.RunStatus, new: runs.RunStatus, command: Callable[[runs.RunQuestion], str]) -> str:
    """Describes what has changed, for a pipe, which cannot be redrawn."""
    lines = [step_line(step, step.step) for step in new.steps if step not in old.steps]
    lines += (f"log: {one_line(line, 2_000)}" for line in _added_lines(old.log, new.log))
    for question in new.questions:
        if question not in old.questions:
            lines += [*question_lines(question, now_ms()), f"  {command(question)}"]
    return "\n".join([*lines, run_line(new.run, now_ms())] if new.run.state != old.run.state or not lines else lines)


def _added_lines(old: tuple[str, ...], new: tuple[str, ...]) -> tuple[str, ...]:
    """Returns what follows the longest overlap of two tails of one log."""
    shared = next(size for size in range(len(old), -1, -1) if old[len(old) - size :][: len(new)] == new[:size])
    return new[shared:]
