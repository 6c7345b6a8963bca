"""Handing a launch to a manager."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from msgspec.structs import replace

from cotal.agent.identity import project_root
from cotal.cli.launch import add_agent_options, add_manager_options, launch_from
from cotal.cli.output import note, progress, say, say_json
from cotal.cli.target import add_space, check_is_operator, login_for
from cotal.manager.local import manager_with_windows, send_spawn
from cotal.manager.requests import operator_spawn
from cotal.mesh.client import connect
from cotal.system.quoting import shell_join
from cotal.wire import manager
from cotal.wire.errors import CotalError
from cotal.wire.names import check_name
from cotal.workspace.personas import load_persona, persona_path

_UNCERTAIN = 3  # the exit status when it is not known whether a launch will work


def start_arguments(parser: ArgumentParser) -> None:
    add_agent_options(parser)
    add_manager_options(parser)
    add_space(parser)


async def start(args: Namespace) -> int:
    """Returns once the agent has joined. If it has neither joined nor exited, it is left running and the status is 3.

    examples:
    cotal start reviewer --prompt "Review the open pull request"
    cotal start default --name ann --agent codex --worktree
    """
    if args.name is not None and not (args.persona or args.config):
        args.persona = check_name(args.name)
    return await start_detached(args)


async def start_detached(args: Namespace) -> int:
    check_is_operator(args)
    login, root = login_for(args), project_root(args.space)
    if args.persona:
        _check_persona(root, args.persona)
    args.cwd = args.cwd or str(root)
    launch = launch_from(args, root)
    request = operator_spawn(launch, args.runtime, exact_name=args.name is not None)
    request = replace(request, wait=args.wait, fresh=args.fresh)
    with progress(f"Starting {launch.persona.name}"):
        async with connect(login) as client:
            spawned = await send_spawn(client, request, args.on or await manager_with_windows(client, args.runtime))
    if not args.json:
        return report_spawn(spawned, login.space)
    say_json(spawned)
    return 0 if spawned.agent.state == "running" else _UNCERTAIN


def _check_persona(root: Path, reference: str) -> None:
    """Refuses a name that has no agent file: nobody is watching, so a mistyped one must not start."""
    path = persona_path(root, reference)
    try:
        load_persona(path)
    except CotalError as error:
        if error.code != "not-found" or path.stem != reference:
            raise
        plain = shell_join(["cotal", "start", "default", "--name", reference])
        raise CotalError(f"{error} For an agent without one, run `{plain}`.", error.code) from None


def whereabouts(agent: manager.AgentRow, space: str) -> str:
    return f"It works in {agent.cwd}, in the space {space}."


def report_spawn(spawned: manager.Spawned, space: str) -> int:
    """Prints how a launch went, and returns the exit status for it."""
    summary = f"{spawned.summary} {whereabouts(spawned.agent, space)}"
    if spawned.agent.withheld and not spawned.repeated:
        note(spawned.agent.withheld)
    if spawned.agent.state == "running":
        say(f"✓ {summary}")
        return 0
    note("\n".join([f"✗ {summary}", *(f"| {line}" for line in spawned.screen.splitlines())]))
    note(f"Look with `cotal attach {spawned.agent.name}`, or give up with `cotal stop {spawned.agent.name}`.")
    return _UNCERTAIN
