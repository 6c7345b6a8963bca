"""Checking and simulating a workflow program, without a mesh."""

from argparse import Namespace
from pathlib import Path

import msgspec

from cotal.cli.output import note, say, say_json
from cotal.lang import simulator
from cotal.lang.checker import check
from cotal.lang.errors import Fault
from cotal.runs.records import default_timeout
from cotal.runs.report import log_line
from cotal.wire.durations import age
from cotal.wire.errors import CotalError
from cotal.wire.run_text import step_tree
from cotal.wire.runs import StepRow
from cotal.wire.text import one_line, plural
from cotal.workspace.files import read_text

_NO_REPORT = 5


def validate(args: Namespace) -> int:
    checked = check(read_text(Path(args.target)), args.target)
    if args.json:
        say_json({"valid": checked.tree is not None, "problems": checked.problems})
    else:
        for problem in checked.problems:
            note(str(problem))
        if checked.tree:
            say(f"{args.target} is valid.")
    return int(checked.tree is None)


def simulate(args: Namespace) -> int:
    checked = check(read_text(Path(args.target)), args.target)
    for problem in checked.problems:
        note(str(problem))
    if checked.tree is None:
        return 1
    script, timeout = _script(args.handler), default_timeout(args.timeout)
    try:
        report = simulator.simulate(checked.tree, checked.program_hash, script, timeout, args.arg)
    except Fault as fault:
        script_hint = "" if args.handler else " Give a script with --handler FILE: see `cotal docs workflows`."
        note(f"cotal: {fault.failure()}{script_hint}")
        return _NO_REPORT
    if report.failure and not report.failure.code:
        note(f"cotal: The program threw {one_line(str(report.failure), 1_000)}.")
        return _NO_REPORT
    say_json(report) if args.json else say(_text(report))
    return 0


def _script(file: str | None) -> simulator.Script:
    try:
        return simulator.read_script(msgspec.json.decode(read_text(Path(file))) if file else {})
    except (ValueError, RecursionError, Fault) as error:
        raise CotalError(f"{file} is not a simulation script: {str(error).rstrip('.')}.") from None


def _text(report: simulator.SimulationReport) -> str:
    rows = (StepRow(step=e.step, effect=e.kind, name=e.name, status=e.status, started_at=0) for e in report.effects)
    lines = [*step_tree(tuple(rows)), *(f"log: {log_line(line)}" for line in report.log)]
    if report.unused_script:
        lines.append(f"Not used from the script: {', '.join(report.unused_script)}.")
    took = f"{plural(report.steps, 'step')} and {age(report.elapsed_ms / 1000)} of simulated time"
    return "\n".join([*lines, f"The run {report.outcome} after {took}. {report.failure or ''}".rstrip()])
