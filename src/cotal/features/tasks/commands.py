"""The board, for a person."""

from argparse import ArgumentParser, Namespace

import msgspec

from cotal.cli.output import add_json, note, say, say_json, say_table
from cotal.cli.talk import message_text
from cotal.cli.target import add_target, login_for
from cotal.features.tasks import contract
from cotal.features.tasks.client import list_tasks, parse_plan, wait_for_task
from cotal.features.tasks.contract import NewTask, Plan, Task, TaskChange, TaskRef, whose_move
from cotal.mesh.client import Client, connect
from cotal.wire.durations import now_ms
from cotal.wire.errors import CotalError
from cotal.wire.text import check_utf8, one_line

# Each verb's words, of which those in brackets may be left out.
_VERBS = {
    "list": "",
    "add": "TEXT",
    "plan": "FILE",
    "show": "ID",
    "wait": "ID",
    "done": "ID [RESULT]",
    "block": "ID REASON",
    "reassign": "ID [NAME|@ROLE]",
    "cancel": "ID [REASON]",
}


def tasks_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("verb", nargs="?", default="list", choices=tuple(_VERBS), help="what to do (default: list)")
    add("words", nargs="*", metavar="ID|TEXT", help="the task's id, then a text; - reads the text from stdin")
    add("--to", metavar="NAME|@ROLE", help="who is to do it")
    add("--after", action="append", default=[], metavar="ID", help="a task that must be done first; repeatable")
    add("--priority", type=int, default=0, metavar="N", help="the highest goes first (default: 0)")
    add("--all", action="store_true", help="also list those that are done or cancelled")
    add_json(parser)
    add_target(parser, acts=True)


async def tasks(args: Namespace) -> int:
    """The operator sees every task, and an agent those that it asked for or was given.

    examples:
    cotal tasks add "Write the CSV parser" --to @builder
    cotal tasks add "Review the parser" --to ann --after T1
    cotal tasks plan plan.json
    cotal tasks show T1
    cotal tasks wait T2
    cotal tasks done T1 "Merged by hand"
    cotal tasks block T1 "The format is not decided"
    cotal tasks reassign T1 bob
    cotal tasks cancel T2
    """
    _check_words(args)
    async with connect(login_for(args)) as client:
        if args.verb == "list":
            _say_board(await list_tasks(client, closed=args.all), args)
        elif args.verb in ("add", "plan"):
            added = (await client.call(contract.ADD_TASKS, _plan(args))).tasks
            if args.json:
                say_json(added if args.verb == "plan" else added[0])
            else:
                say("\n".join(task.id for task in added))
        else:
            task = await _act(client, args)
            say_json(task) if args.json else _say_task(task)
            return int(args.verb == "wait" and task.state != "done")
    return 0


def _check_words(args: Namespace) -> None:
    words = _VERBS[args.verb].split()
    if not sum("[" not in word for word in words) <= len(args.words) <= len(words):
        raise CotalError(f"Write `{' '.join(['cotal tasks', args.verb, *words])}`, with quotes round a text.")
    given = {
        "--to": args.to is not None and args.verb != "reassign",
        "--after": args.after,
        "--priority": args.priority,
    }
    if args.verb != "add" and (flag := next((flag for flag in given if given[flag]), None)):
        raise CotalError(f"{flag} belongs to `cotal tasks add`: leave it out.")
    for word in (*args.words, args.to or "", *args.after):
        check_utf8(word, "give UTF-8 text")


def _plan(args: Namespace) -> Plan:
    if args.verb == "add":
        after = tuple(id for ids in args.after for id in ids.split(","))
        return Plan(tasks=(NewTask(text=message_text(args.words[0]), to=args.to, after=after, priority=args.priority),))
    from pathlib import Path

    from cotal.workspace.files import read_text

    file = args.words[0]
    try:
        items = msgspec.json.decode(message_text(file) if file == "-" else read_text(Path(file)))
    except (msgspec.DecodeError, RecursionError) as error:
        raise CotalError(f"{file} is not JSON ({error}): write a list of objects with text, to and after.") from None
    return Plan(tasks=parse_plan(items), batch=True)


async def _act(client: Client, args: Namespace) -> Task:
    id, text = args.words[0], "".join(args.words[1:])
    if args.verb == "show":
        return await client.call(contract.SHOW_TASK, TaskRef(id=id))
    if args.verb == "wait":
        return await wait_for_task(client, id)
    if args.verb == "reassign":
        return await client.call(contract.CHANGE_TASK, TaskChange(verb="reassign", id=id, to=text or args.to))
    return await client.call(contract.CHANGE_TASK, TaskChange(verb=args.verb, id=id, text=message_text(text)))


def _say_board(board: list[Task], args: Namespace) -> None:
    now = now_ms()
    if args.json:
        say_json(board)
    elif board:
        rows = [
            (
                task.id,
                task.state,
                task.requester,
                task.assignee or "-",
                one_line(task.title, 40, str),
                whose_move(task, now),
            )
            for task in board
        ]
        say_table(("ID", "STATE", "FROM", "TO", "TASK", "NEXT"), rows)
    else:
        note(f"No {'' if args.all else 'open '}tasks: add one with `cotal tasks add TEXT --to NAME`.")


def _say_task(task: Task) -> None:
    move = whose_move(task, now_ms())
    say(f"{task.id} is {task.state}{f': {move}' if move else '.'}")
    if task.text is None:
        return
    facts = {
        "From": task.requester,
        "To": task.assignee,
        "After": ", ".join(task.after),
        "Priority": task.priority,
        "Work": task.work,
        "Text": task.text,
        "Result" if task.state == "done" else "Last word": task.result,
        "Earlier": "\n".join(task.attempts),
    }
    for name, fact in facts.items():
        if fact:
            say(f"{name + ':':<11}{fact}".replace("\n", "\n" + " " * 11))
