"""Seeing agents' work, landing it, and cleaning up their worktrees."""

import asyncio
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from msgspec.structs import replace

from cotal.cli.output import add_json, each, note, progress, say, say_json, say_list, shortest
from cotal.cli.target import add_target, login_for, only_reading
from cotal.cli.team import prune, remove_tree
from cotal.cli.trust import ask_operator
from cotal.features.landing import contract
from cotal.features.landing.client import diff_pages, follow, manager_of
from cotal.features.landing.contract import (
    DiffRequest,
    Landing,
    LandingDecision,
    Landings,
    LandRequest,
    QueueRequest,
    Tree,
)
from cotal.manager.local import manager_here
from cotal.mesh.client import Client, connect
from cotal.mesh.managers import Managers
from cotal.wire import limits
from cotal.wire.commands import Nothing
from cotal.wire.durations import time_since
from cotal.wire.errors import CotalError
from cotal.wire.names import quote
from cotal.wire.text import check_utf8, one_line
from cotal.workspace.config import load_config
from cotal.workspace.project import find_root
from cotal.workspace.shared_shells import share_shell


async def _manager_for(client: Client, name: str) -> str:
    return await manager_of(Managers(client), name) or manager_here(client.link.login.space)


async def _running_managers(client: Client) -> list[str]:
    return [instance.id for instance in await Managers(client).listings()] or [manager_here(client.link.login.space)]


def worktrees_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("names", nargs="*", metavar="NAME", help="only these worktrees")
    action = parser.add_mutually_exclusive_group().add_argument
    action("--prune", action="store_true", help="remove those that nobody works in and whose work is all elsewhere")
    action("--restore", action="store_true", help=f"undo a removal of the last {limits.UNDO_DAYS} days")
    parser.add_argument("--force", action="store_true", help="with --prune NAME, even if it holds work")
    add_json(parser)
    add_target(parser, acts=True)


async def worktrees(args: Namespace) -> int:
    """The trees of stopped agents are listed too. WORK and CONFLICTS include what is uncommitted.

    examples:
    cotal worktrees
    cotal worktrees --prune
    cotal worktrees --restore fixer
    """
    if args.force and not (args.prune and args.names):
        raise CotalError("--force is for the trees that you name: write `cotal worktrees --prune NAME --force`.")
    if args.restore and not args.names:
        raise CotalError("Name the worktree to restore: `cotal worktrees --restore NAME`.")
    if args.json and (args.prune or args.restore):
        raise CotalError("--json is for the list: leave it out.")
    if not (args.prune or args.restore):
        only_reading(args)
    async with connect(login_for(args)) as client:
        managers = Managers(client)

        async def remove(name: str) -> None:
            await remove_tree(managers, name, await _manager_for(client, name), force=args.force)

        async def restore(name: str) -> None:
            tree = await managers.call(contract.RESTORE, contract.TreeRequest(name), await _manager_for(client, name))
            say(f"Restored the worktree {tree.path}.")

        if args.names and (args.prune or args.restore):
            return await each(map(remove if args.prune else restore, dict.fromkeys(args.names)))
        if args.prune:
            if not await prune(managers, manager_here(client.link.login.space)):
                note("There are no worktrees to remove.")
            return 0
        instances = await _running_managers(client)
        listings = await asyncio.gather(*(managers.call(contract.TREES, Nothing(), one) for one in instances))
    trees = list(dict.fromkeys(tree for listing in listings for tree in listing.trees))  # managers may share a project
    if missing := [name for name in args.names if not any(tree.name == name for tree in trees)]:
        raise CotalError(f"There is no worktree {quote(missing[0])}: see `cotal worktrees`.", "not-found")
    _show_trees([tree for tree in trees if tree.name in args.names or not args.names], as_json=args.json)
    return 0


def _show_trees(trees: list[Tree], *, as_json: bool) -> None:
    places = [shortest(tree.path) + (" (gone)" if tree.state == "gone" else "") for tree in trees]
    rows = [
        (tree.name, tree.branch or "-", str(tree.number or "-"), tree.work, tree.conflict_summary or "-", place)
        for tree, place in zip(trees, places, strict=True)
    ]
    heading = ("NAME", "BRANCH", "NUMBER", "WORK", "CONFLICTS", "PATH")
    say_list(as_json, trees, heading, rows, "There are no worktrees: start an agent with --worktree.")


def diff_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="an agent or a worktree")
    parser.add_argument("paths", nargs="*", metavar="PATH", help="only these, counted from the top of the tree")
    parser.add_argument("--stat", action="store_true", help="only the files, and how much each has changed")
    add_target(parser)


async def diff(args: Namespace) -> None:
    """It holds what is committed, uncommitted and untracked. Sent to a file or a pipe, it is an exact patch.

    example: cotal diff fixer --stat
    """
    paths = tuple(check_utf8(path, "name its folder instead") for path in args.paths)
    async with connect(login_for(args)) as client:
        request = DiffRequest(name=args.name, stat=args.stat, binary=not sys.stdout.isatty(), paths=paths)
        async for page in diff_pages(Managers(client), request, await _manager_for(client, args.name)):
            if not page.data:
                note(f"{args.name} has no changes{' there' if paths else ''}.")
            elif sys.stdout.isatty():
                say(page.text.removesuffix("\n"))
            else:
                sys.stdout.buffer.write(page.data)
                sys.stdout.buffer.flush()


def land_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help="agents or worktrees; with none, it shows the queue")
    add("--squash", action="store_true", help="make one commit of each branch")
    add("--into", metavar="BRANCH", help="the branch to land on (default: the one that the tree started from)")
    add("--check", metavar="COMMAND", help="what must pass on the merged result (default: land.check in config.json)")
    add(
        "--after",
        action="append",
        default=[],
        metavar="TASK",
        help="land once this task is done, and print the id of a task that others can come after; repeatable",
    )
    answer = parser.add_mutually_exclusive_group().add_argument
    answer("--allow", metavar="ID", help="let a landing that an agent asked for go ahead")
    answer("--deny", metavar="ID", help="refuse such a request, or withdraw a landing that is in the queue")
    add("--reason", metavar="TEXT", default="", help="why it is denied, for whoever asked")
    add_json(parser)
    add_target(parser, acts=True)


async def land(args: Namespace) -> int:
    """It waits, and exits with 0 only if all have landed. A conflict or a failed check goes back to its agent.

    examples:
    cotal land api ui --check "npm test"
    cotal land --after T1
    cotal land --allow L3
    """
    decided = args.allow or args.deny
    asked = args.names or args.after
    if asked and decided:
        raise CotalError("Name agents to land, or answer a request, but not both.")
    if not asked and (args.squash or args.into is not None or args.check is not None):
        raise CotalError("Name the agents to land: see `cotal worktrees`.")
    if not (asked or decided):
        only_reading(args)
    async with connect(login_for(args)) as client:
        managers, space = Managers(client), client.link.login.space
        if not (asked or decided):
            _show_queue(sorted(await _all_landings(client), key=lambda landing: landing.asked_at), args.json)
            return 0
        if decided:
            decision = LandingDecision(
                id=decided, allow=bool(args.allow), reason=args.reason, shell=await share_shell(space)
            )
            holders = (
                holder for landing, holder in (await _all_landings(client)).items() if landing.id == decided.upper()
            )
            instance = next(holders, None) or manager_here(space)
            queued = {instance: Landings((await managers.call(contract.DECIDE, decision, instance),))}
        else:
            queued = await _request(client, args)
        if tasks := [answer.task for answer in queued.values() if answer.task]:
            say_json(tasks) if args.json else say("\n".join(tasks))
            return 0
        with progress("Landing"):
            waits = (_wait(managers, answer.landings, one, quiet=args.json) for one, answer in queued.items())
            ended = [landing for landings in await asyncio.gather(*waits) for landing in landings]
    if args.json:
        say_json(ended)
    elif any(landing.state == "landed" and not landing.check for landing in ended):
        note("No check was run: set land.check in config.json, or pass --check.")
    return 0 if args.deny or all(landing.state == "landed" for landing in ended) else 1


async def _all_landings(client: Client) -> dict[Landing, str]:
    """Returns the landings of every manager that is running, each with its manager."""
    managers = Managers(client)
    return {
        landing: instance
        for instance in await _running_managers(client)
        for landing in (await managers.call(contract.QUEUE, QueueRequest(), instance)).landings
    }


async def _request(client: Client, args: Namespace) -> dict[str, Landings]:
    """Asks each manager to land the trees that it has, and returns their answers."""
    space, answers = client.link.login.space, {}
    if args.check is None:
        load_config(find_root(Path.cwd())).land_check(ask_operator)
    request = LandRequest(
        names=(),
        squash=args.squash,
        into=args.into,
        check=args.check,
        after=tuple(args.after),
        shell=await share_shell(space),
    )
    holders = {name: await _manager_for(client, name) for name in args.names}
    for instance in dict.fromkeys(holders.values()) or [manager_here(space)]:
        names = tuple(name for name, holder in holders.items() if holder == instance)
        answers[instance] = await Managers(client).call(contract.LAND, replace(request, names=names), instance)
    return answers


async def _wait(managers: Managers, landings: tuple[Landing, ...], instance: str, *, quiet: bool) -> list[Landing]:
    """Shows each landing's progress, and returns how they ended."""
    last, checking = {}, ""
    try:
        async for landing in follow(managers, landings, instance):
            last[landing.id] = landing
            if landing.state == "checking" and checking != (checking := landing.detail or f"Alone: {landing.name}."):
                note(f"Running `{one_line(landing.check or '')}`. {checking}")
            elif landing.state == "asked":
                note(landing.summary)
            elif not (landing.is_open or quiet):
                say("\n    ".join([landing.summary, *landing.log.splitlines()[-20:]]))
    except asyncio.CancelledError:
        for landing in (last.get(one.id, one) for one in landings):
            if landing.is_open:
                note(f"The landing of {landing.name} goes on: `cotal land --deny {landing.id}` withdraws it.")
        raise
    except CotalError as error:
        if error.code != "unavailable":
            raise
        problem = "The manager went away. Its queue goes on once `cotal up` has run, and `cotal land` shows it."
        raise CotalError(problem, "unavailable") from None
    return list(last.values())


def _show_queue(landings: list[Landing], as_json: bool) -> None:
    shown = [landing for landing in landings if landing.is_open or landing in landings[-10:]]
    rows = [(one.id, one.requester, f"{time_since(one.asked_at)} ago", one.summary) for one in shown]
    heading = ("ID", "ASKED BY", "WHEN", "STATE")
    say_list(as_json, landings, heading, rows, "Nothing has been landed yet: run `cotal land NAME`.")
