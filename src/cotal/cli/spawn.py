"""Starting an agent in this terminal."""

import os
from argparse import ArgumentParser, Namespace
from pathlib import Path

from msgspec.structs import replace

from cotal.cli.foreground import run_in_foreground
from cotal.cli.launch import add_agent_options, add_manager_options, launch_from
from cotal.cli.output import note
from cotal.cli.start import start_detached
from cotal.cli.startup import add_mesh_options, bring_up, follow_move
from cotal.cli.stopped import check_drops_no_conversation, mention_stopped
from cotal.cli.target import add_space, check_is_operator
from cotal.hosts.spawning import LaunchPlan, plan_launch
from cotal.manager import runtimes
from cotal.manager.records import stopped_namesake
from cotal.manager.requests import last_conversation, launch_key
from cotal.mesh.client import connect
from cotal.wire.errors import CotalError
from cotal.workspace.meshes import Mesh, find_mesh, mesh_to_start


def spawn_arguments(parser: ArgumentParser) -> None:
    add_agent_options(parser)
    parser.add_argument("-d", "--detach", action="store_true", help="hand it to a manager, as `cotal start` does")
    add_manager_options(parser)
    add_space(parser)


async def spawn(args: Namespace) -> int:
    """The host takes over this terminal, and its exit status is this command's.
    An agent that could be resumed goes on with its conversation, unless you pass --fresh or --resume.

    example: cotal spawn reviewer --model opus --prompt "Review the open pull request"
    """
    if args.detach:
        return await start_detached(args)
    if args.runtime or args.on or args.json:
        raise CotalError("--runtime, --on and --json are for a managed agent: add --detach.")
    check_is_operator(args)
    mesh = find_mesh(args.space)
    plan = plan_launch(launch := launch_from(args, Path(mesh.root)), os.environ)
    if not (args.fresh or launch.resume) and stopped_namesake(mesh.space, launch):
        plan = await _in_last_conversation(mesh, plan)
    return await run_in_foreground(mesh, plan, args)


def go_arguments(parser: ArgumentParser) -> None:
    add_agent_options(parser)
    add_mesh_options(parser)


async def go(args: Namespace) -> int:
    """Without --agent it uses the first coding agent that is installed. The mesh stays up when the agent ends.
    It reopens the agent's last conversation, unless you pass --fresh or --resume.
    Inside tmux or cmux each teammate gets a window, Ctrl-] leaves the agent running, and `cotal go` returns to it.

    example: cotal go
    """
    check_is_operator(args)
    mesh = follow_move(mesh_to_start(args.space))
    launch = launch_from(args, Path(mesh.root), any_host=True)
    plan = plan_launch(launch, os.environ)
    if launch.default_host:  # so that its teammates run on a host that is installed, too
        os.environ["COTAL_DEFAULT_AGENT"] = launch.default_host
    mesh = await bring_up(mesh, args)
    if not (args.fresh or launch.resume):
        plan = await _in_last_conversation(mesh, plan)
    mention_stopped(mesh, other_than=launch.persona.name)
    if (runtime := runtimes.surrounding_runtime(os.environ)) == runtimes.DEFAULT:
        return await run_in_foreground(mesh, plan, args)
    from cotal.cli.multiplexer import go_in_multiplexer

    return await go_in_multiplexer(mesh, plan.request, runtime, launch_key(launch), exact_name=args.name is not None)


async def _in_last_conversation(mesh: Mesh, plan: LaunchPlan) -> LaunchPlan:
    """Returns the plan that reopens the agent's last conversation, or the same plan if there is none."""
    name = plan.request.persona.name
    async with connect(mesh.login("operator")) as client:
        resume = await last_conversation(client, mesh, plan.request, plan.spec.host)
    if resume:
        try:
            plan = plan_launch(replace(plan.request, resume=resume), os.environ)
            note(f"Reopening the last conversation of {name}. Add --fresh for a new one.")
        except CotalError as error:
            note(f"The last conversation of {name} is gone, so it begins a new one. {error}")
    else:
        check_drops_no_conversation(mesh.space, plan.request)
    return plan
