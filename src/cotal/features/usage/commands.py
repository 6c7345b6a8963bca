"""Seeing and limiting what agents spend, and reading what they have done."""

import contextlib
import re
from argparse import ArgumentParser, Namespace
from typing import get_args

from msgspec.structs import replace

from cotal.cli.history import show_history
from cotal.cli.output import add_json, each, note, progress, say, say_json, say_table
from cotal.cli.target import add_target, login_for, only_reading
from cotal.features.usage import contract
from cotal.features.usage.contract import Budget, BudgetStatus, UsageQuery, UsageRow, describe_budget, money
from cotal.mesh.client import Client, connect
from cotal.mesh.managers import Managers
from cotal.wire import manager
from cotal.wire.channels import transcript_channel
from cotal.wire.commands import Nothing
from cotal.wire.errors import CotalError
from cotal.wire.names import did_you_mean, name_key, quote
from cotal.wire.registry import HISTORY, HistoryQuery

_AMOUNT = re.compile(r"\$?(?P<number>(?:\d{1,3}(?:,\d{3})+|\d*)(?:\.\d+)?)(?P<unit>[km]?)", re.IGNORECASE)
_UNITS = {"": 1, "k": 1_000, "m": 1_000_000}


def usage_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", metavar="NAME", help="only this agent")
    parser.add_argument("--by", choices=get_args(contract.Grouping), default="agent", help="what each row is for")
    period = parser.add_mutually_exclusive_group()
    period.add_argument("--today", dest="days", action="store_const", const=1, help="only today")
    period.add_argument("--days", type=int, metavar="N", help="only the last N days")
    add_json(parser)
    add_target(parser)


async def usage(args: Namespace) -> None:
    """Tokens leave out what was read from a cache. A cost is the host's own figure or, marked ~, from list prices.

    examples:
    cotal usage --today
    cotal usage --by task
    """
    async with connect(login_for(args)) as client:
        found = await client.call(contract.USAGE, UsageQuery(by=args.by, agent=args.name, days=args.days))
    if args.json:
        return say_json(found.rows)
    if found.rows:
        more = {"agent": ("CONTEXT", "MODEL"), "task": ("TITLE",), "day": ()}[args.by]
        heading = (args.by.upper(), "TOKENS", "COST", *more)
        rows = (*found.rows, found.total) if len(found.rows) > 1 else found.rows
        say_table(heading, [_cells(row)[: len(heading)] for row in rows])
    else:
        note("No agent has reported any usage.")
    if found.total.unpriced_tokens and found.total.cost_usd is not None:
        say(f"The cost leaves out {found.total.unpriced_tokens:,} tokens whose price is not known.")
    _say_budgets(found.budgets)
    return None


def _cells(row: UsageRow) -> tuple[str, ...]:
    tokens = "unknown" if row.tokens is None else f"{row.tokens:,}"
    cost = money(row.cost_usd, estimated=row.estimated)
    return row.name, tokens, cost, row.title or contract.context_fullness(row), row.model or ""


def _say_budgets(statuses: tuple[BudgetStatus, ...]) -> None:
    for status in statuses:
        say(describe_budget(status) + (" That budget is spent." if status.reached else ""))


def budget_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", metavar="NAME", help="the agent (default: list the budgets)")
    parser.add_argument("--team", action="store_true", help="all agents together")
    parser.add_argument("--usd", type=_amount, metavar="AMOUNT", help="the most dollars to spend")
    parser.add_argument("--tokens", type=_amount, metavar="N", help="the most tokens to spend, such as 500k or 2m")
    parser.add_argument("--total", action="store_true", help="count all that was ever spent, and not each day")
    parser.add_argument("--remove", action="store_true", help="remove the budget")
    add_json(parser)
    add_target(parser, acts=True)


def _amount(text: str) -> float:
    if not ((found := _AMOUNT.fullmatch(text.strip())) and found["number"]):
        raise CotalError(f"{quote(text)} is not an amount: write one such as 20, 2.50, 500k or 2m.")
    return float(found["number"].replace(",", "")[:300]) * _UNITS[found["unit"].lower()]


async def budget(args: Namespace) -> None:
    """A budget that is spent pauses its agents and tells you. Raising it, removing it or a new day lets them go on.

    examples:
    cotal budget --team --usd 20
    cotal budget builder --tokens 2m --total
    cotal budget builder --remove
    """
    limited = args.usd is not None or args.tokens is not None
    if not (limited or args.remove or args.total):
        return await _list_budgets(args)
    if bool(args.name) == args.team:
        raise CotalError("Name one agent, or pass --team.")
    if limited == args.remove:
        raise CotalError("Give a limit with --usd or --tokens, or else pass --remove.")
    tokens = None if args.tokens is None else round(args.tokens)
    wanted = Budget(agent=args.name, cost_usd=args.usd, tokens=tokens, per="total" if args.total else "day")
    async with connect(login_for(args)) as client:
        status = await client.call(contract.SET_BUDGET, wanted)
    if args.json:
        return say_json(status)
    return say(f"{status.budget.agent or 'The team'} now has no budget.") if args.remove else _say_budgets((status,))


async def _list_budgets(args: Namespace) -> None:
    only_reading(args)
    async with connect(login_for(args)) as client:
        statuses = (await client.call(contract.USAGE, UsageQuery(agent=args.name, days=1))).budgets
    if args.json:
        return say_json(statuses)
    return _say_budgets(statuses) if statuses else note("There is no budget. Set one: `cotal budget --team --usd 20`.")


def compact_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("name", nargs="+", metavar="NAME", help="the agents, which must be between turns")
    add_target(parser, acts=True)


async def compact(args: Namespace) -> int:
    """The host has its model summarise the conversation, which costs a request. Mail waits until it is done.

    example: cotal compact builder
    """
    async with connect(login_for(args)) as client:
        with progress("Compacting"):
            return await each(_compact(client, name) for name in dict.fromkeys(args.name))


async def _compact(client: Client, name: str) -> None:
    agent = await client.directory.reader(name)
    name = agent.entry.name
    if agent.status == "offline":
        raise CotalError(f"{name} is not running: see `cotal ps`.", "unavailable")
    try:
        await client.call(contract.COMPACT, Nothing(), instance=agent.entry.id)
    except CotalError as error:
        if error.nobody_listens:  # nothing serves the command
            raise CotalError(f"{name}'s host cannot be told to compact.", "unimplemented") from None
        raise
    say(f"Compacted {name}'s conversation.")


def logs_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="the agent, which may have stopped")
    parser.add_argument("-f", "--follow", action="store_true", help="keep printing what is new")
    parser.add_argument("-n", "--limit", type=int, default=50, metavar="N", help="how many of the newest (default: 50)")
    parser.add_argument("--json", action="store_true", help="print a JSON list, or with --follow a record a line")
    add_target(parser, acts=True)


async def logs(args: Namespace) -> None:
    """This is the agent's transcript: its words, its tool calls and their results. It holds none of its mail.

    example: cotal logs builder -f
    """
    async with connect(login_for(args)) as client:
        query = HistoryQuery(channel=transcript_channel(args.name))
        if not (await client.call(HISTORY, replace(query, limit=1))).posts:
            await _explain_empty_log(client, args)
        await show_history(client, query, args)


async def _explain_empty_log(client: Client, args: Namespace) -> None:
    """Refuses a name that nobody has. For an agent with no transcript, prints its screen if a manager has it."""
    names = [entry.name for entry in await client.directory.entries(retired=True)]
    if name_key(args.name) not in map(name_key, names):
        hint = did_you_mean(args.name, names) or " See `cotal ps`."
        raise CotalError(f"No agent is named {quote(args.name)}.{hint}", "not-found")
    note(f"{args.name}'s transcript is empty: it has done nothing yet, or was started with --no-events.")
    if not args.json:
        with contextlib.suppress(CotalError):
            agent, instance = await (managers := Managers(client)).locate(args.name)
            say((await managers.call(manager.SCREEN, manager.Target(name=agent), instance)).text)
