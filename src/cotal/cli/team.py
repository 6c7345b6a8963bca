"""Listing managed agents, and stopping them."""

from argparse import ArgumentParser, Namespace
from collections.abc import Collection

import msgspec

from cotal.cli.output import add_json, each, note, progress, say, say_json, say_table, shortest
from cotal.cli.target import add_target, login_for
from cotal.features.landing.contract import REMOVE, TREES, RemoveRequest, Tree
from cotal.manager.local import manager_here
from cotal.mesh.client import connect
from cotal.mesh.managers import Managers
from cotal.wire import manager
from cotal.wire.commands import Nothing
from cotal.wire.durations import time_since
from cotal.wire.errors import CotalError
from cotal.wire.names import owner_of
from cotal.wire.text import plural

_IF_ANY = ("TOKENS", "BRANCH", "WORKTREE", "WORK", "CONFLICTS")


def ps_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("-a", "--all", action="store_true", help="also those that `cotal down` or a crash stopped")
    parser.add_argument("--wide", action="store_true", help="also each agent's id, manager and folder")
    add_json(parser)
    add_target(parser)


async def ps(args: Namespace) -> None:
    """STATE is the process's, and STATUS is what the agent reports on the mesh.

    example: cotal ps --json
    """
    async with connect(login_for(args)) as client:
        managers = Managers(client)
        everyone = await managers.agents()
        agents = [agent for agent in everyone if args.all or agent.state != "stopped"]
        trees = {
            (instance, tree.name): tree
            for instance in {agent.manager for agent in agents if agent.worktree}
            for tree in (await managers.call(TREES, Nothing(), instance)).trees
        }
    rows = [(agent, trees.get((agent.manager, agent.worktree or ""))) for agent in agents]
    if args.json:
        return say_json([msgspec.to_builtins(agent) | _tree_json(tree) for agent, tree in rows])
    if cells := [_row(agent, tree, wide=args.wide) for agent, tree in rows]:
        heading = [title for title in cells[0] if title not in _IF_ANY or any(row[title] for row in cells)]
        say_table(heading, [[str(row[title] or "-") for title in heading] for row in cells])
    else:
        note("No managed agent is running: start one with `cotal start`.")
    if hidden := sum(agent.state == "stopped" and not args.all for agent in everyone):
        note(f"Not shown: {plural(hidden, 'stopped agent')}. See `cotal ps --all` and `cotal resume`.")
    return None


def _tree_json(tree: Tree | None) -> dict[str, object]:
    if tree is None:
        return {}
    facts = msgspec.to_builtins(tree)
    return {key: value for key, value in facts.items() if key not in ("name", "state")} | {"tree": tree.state}


def _row(agent: manager.AgentRow, tree: Tree | None, *, wide: bool) -> dict[str, object]:
    return {
        "NAME": agent.name,
        "ROLE": agent.role,
        "HOST": agent.agent,
        "MODEL": agent.model,
        "RUNTIME": agent.runtime,
        "PID": agent.pid,
        "STATE": f"up {time_since(agent.started_at)}" if agent.state == "running" else agent.state,
        "STATUS": "paused" if agent.paused else agent.status,
        "TOKENS": agent.tokens and f"{agent.tokens:,}",
        "BRANCH": tree and tree.branch,
        "WORKTREE": tree and f"{shortest(tree.path)} ({tree.state})",
        "WORK": tree and tree.work,
        "CONFLICTS": tree and tree.conflict_summary,
        **({"ID": agent.id, "MANAGER": agent.manager, "FOLDER": agent.cwd} if wide else {}),
    }


def stop_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("names", nargs="*", metavar="NAME", help="the agents to stop")
    parser.add_argument("--name", action="append", default=[], help="the same as NAME")
    parser.add_argument("--all", action="store_true", help="stop all your managed agents")
    parser.add_argument("--force", action="store_true", help="kill at once, without asking it to exit")
    parser.add_argument("--clean", action="store_true", help="also remove its worktree, if all its work is elsewhere")
    add_target(parser, acts=True)


async def stop(args: Namespace) -> int:
    """Its credential is revoked at once, and every process that it started ends with it.

    examples:
    cotal stop reviewer
    cotal stop fixer --clean
    """
    names = list(dict.fromkeys([*args.names, *args.name]))
    if bool(names) == args.all:
        raise CotalError("Name the agents to stop, or pass --all: see `cotal ps`.")
    async with connect(login_for(args)) as client:
        managers = Managers(client)
        targets = {agent.id: agent.manager for agent in await managers.own_agents()} if args.all else {}
        trees: set[tuple[str, str]] = set()
        for name in names:
            try:
                targets.update([await managers.locate(name)])
            except CotalError as error:
                if not (args.clean and error.code == "not-found"):
                    raise
                # It was stopped earlier, and its tree has its name.
                trees.add((name, manager_here(client.link.login.space)))

        async def stop_one(target: str) -> None:
            request = manager.Despawn(name=target, graceful=not args.force)
            agent = await managers.call(manager.DESPAWN, request, targets[target])
            if args.clean and agent.worktree:
                trees.add((agent.worktree, agent.manager))
            say(f"Stopped {agent.name}.{'' if args.clean else await _what_is_left(managers, agent)}")

        with progress("Stopping"):
            status = await each(map(stop_one, targets))
        status = await each(remove_tree(managers, *tree) for tree in sorted(trees)) or status
        if args.all and args.clean:
            for instance in [one.id for one in await managers.listings() if one.owner == owner_of(client.link.id)]:
                await prune(managers, instance, but={name for name, _ in trees})
        return status


async def _what_is_left(managers: Managers, agent: manager.AgentRow) -> str:
    """Says where a stopped agent's work is, in sentences that each have a leading space."""
    trees = (await managers.call(TREES, Nothing(), agent.manager)).trees if agent.worktree else ()
    if (tree := next((tree for tree in trees if tree.name == agent.worktree), None)) is None:
        return ""
    committed = f"on the branch {tree.branch}" if tree.branch else f"in {shortest(tree.path)}, on no branch"
    said = f" Its work is kept {committed}." if tree.ahead else ""
    if tree.uncommitted:
        said += f" It left {plural(tree.uncommitted, 'uncommitted file')} in {shortest(tree.path)}."
    return f" {tree.problem}" if tree.problem else said or " Its worktree has nothing to land."


async def remove_tree(managers: Managers, name: str, instance: str, *, force: bool = False) -> None:
    removed = await managers.call(REMOVE, RemoveRequest(name, force), instance)
    say(f"{removed.summary} `cotal worktrees --restore {removed.name}` undoes that.")


async def prune(managers: Managers, instance: str, but: Collection[str] = ()) -> int:
    """Removes each of a manager's trees that can go, and says why the others stay. Returns how many there were."""
    trees = [tree for tree in (await managers.call(TREES, Nothing(), instance)).trees if tree.name not in but]
    for tree in sorted(trees, key=lambda tree: tree.path, reverse=True):  # one that is inside another goes first
        try:
            await remove_tree(managers, tree.path, instance)
        except CotalError as error:
            if error.code not in ("failed-precondition", "conflict", "not-found"):
                raise
            note(str(error))
    return len(trees)
