"""Workflows: starting and steering runs, and taking part in one."""

import os
from typing import Annotated, Any, Literal

import msgspec
from msgspec import UNSET

from cotal.tools.definition import Arguments, Call, tool
from cotal.wire.errors import CotalError
from cotal.wire.text import for_model

_LISTED_RUNS = 50
_NEEDS = {"start": ("source",), "ps": (), "answer": ("runId", "stepKey")}  # the other verbs need runId
_AWAY = " The manager is away, and is told when it returns."


class YieldArguments(Arguments, frozen=True):
    status: Literal["done", "blocked", "handoff"]
    to: Annotated[str | None, "For handoff: the name of another agent of this run"] = None
    note: Annotated[str | None, "What blocks you, or what the next agent should know"] = None
    turn: Annotated[str | None, "The id in its <channel> tag. Default: the oldest"] = None


@tool("Report a workflow turn as blocked or handed off. Ending your turn reports done.")
async def yield_(call: Call, args: YieldArguments) -> str:
    told = await call.peer.turns.give(args.turn, args.status, args.to, args.note)
    return f"Turn yielded as {args.status}." + ("" if told else _AWAY)


class AnswerArguments(Arguments, frozen=True):
    id: str
    value: Any


@tool("Answer a workflow's question.")
async def answer(call: Call, args: AnswerArguments) -> str:
    from cotal.wire.runs import OwnAnswer

    return "Answered." + ("" if await call.peer.turns.answer(OwnAnswer(args.id, args.value)) else _AWAY)


class RunArguments(Arguments, frozen=True):
    verb: Literal["start", "status", "ps", "answer", "resume", "retry", "cancel"]
    source: Annotated[str | None, "The program's text"] = None
    args: Annotated[dict[str, Any] | None, "For run().args"] = None
    file: Annotated[str | None, "A label for errors; no file is read"] = None
    timeout: Annotated[str | None, "For steps that set no timeout. Default 1h"] = None
    run_id: str | None = None
    step_key: Annotated[str | None, "As status shows it"] = None
    value: Any = UNSET
    artifact: Annotated[str | None, "What you reviewed"] = None
    endpoint: Annotated[str | None, "Omit"] = None


@tool(
    "Start or steer a durable workflow. Before writing one, read the cotal_docs page "
    "lang-card. Started is not completed. Answer only what is yours to decide; never invent an approval.",
    needs="run",
)
async def run(call: Call, args: RunArguments) -> str:
    from cotal.wire import runs
    from cotal.wire.commands import Nothing
    from cotal.wire.durations import now_ms
    from cotal.wire.run_text import run_line, status_text

    given = {"source": args.source, "runId": args.run_id, "stepKey": args.step_key}
    if missing := [name for name in _NEEDS.get(args.verb, ("runId",)) if given[name] is None]:
        raise CotalError(f"cotal_run did not run: {args.verb} needs {' and '.join(missing)}.")
    if args.endpoint not in (None, "manager"):
        raise CotalError("cotal_run did not run: only the manager hosts runs, so leave out endpoint.")
    ask, run_id = call.peer.call, args.run_id or ""
    match args.verb:
        case "start":
            host = os.environ.get("COTAL_DEFAULT_AGENT") or None
            texts = {key: _as_text(value) for key, value in (args.args or {}).items()}
            request = runs.StartRun(args.source or "", args.file, args.timeout, default_agent=host, args=texts)
            started = await ask(runs.START, request)
            line = f"Started {started.run_id}. Mail tells you when it ends; verb status shows its open questions."
            return for_model("\n".join([line, *started.warnings]))
        case "ps":
            rows = (await ask(runs.LIST, Nothing())).runs
            shown = sorted(rows, key=lambda row: row.ended_at is None)[-_LISTED_RUNS:]
            more = [f"{len(rows) - len(shown):,} older runs are not listed."] if len(rows) > len(shown) else []
            return "\n".join([*more, *(run_line(row, now_ms()) for row in shown)]) or "No runs."
        case "status":
            return status_text(await ask(runs.STATUS, runs.Inspect(run_id=run_id)), now_ms())
        case "resume":
            return run_line(await ask(runs.RESUME, runs.ResumeRun(run_id=run_id, timeout=args.timeout)), now_ms())
        case "retry":
            return run_line(
                await ask(runs.RETRY, runs.RetryRun(run_id, args.step_key, args.source, args.timeout)), now_ms()
            )
        case "cancel":
            return run_line(await ask(runs.CANCEL, runs.OneRun(run_id)), now_ms())
        case "answer":
            step = args.step_key or ""
            await ask(
                runs.ANSWER, runs.StepAnswer(run_id=run_id, step_key=step, value=args.value, artifact=args.artifact)
            )
            return f"Answered {step}."


def _as_text(value: Any) -> str:
    """Makes an argument a string, as it would be on the command line."""
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()
