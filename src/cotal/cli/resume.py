"""Bringing agents back: after a reboot or `cotal down`, or on a newer version."""

import asyncio
from argparse import ArgumentParser, Namespace

from cotal.cli.output import each, note, progress, say
from cotal.cli.start import report_spawn, whereabouts
from cotal.cli.target import add_names, add_wait, login_for, names_from
from cotal.daemon.lifecycle import renew_daemon
from cotal.mesh.client import Client, connect
from cotal.mesh.feed import watch_subjects
from cotal.mesh.managers import Managers
from cotal.mesh.nursery import wait_for
from cotal.wire import manager
from cotal.wire.authority import is_operator
from cotal.wire.errors import CotalError
from cotal.wire.manager import State
from cotal.wire.presence import HEARTBEAT_SECONDS
from cotal.workspace.meshes import load_mesh
from cotal.workspace.shared_shells import share_shell


def resume_arguments(parser: ArgumentParser, verb: str = "resume") -> None:
    add_names(parser, verb)
    parser.add_argument("--fresh", action="store_true", help="begin a new conversation, and keep the rest")
    add_wait(parser)


async def resume(args: Namespace) -> int:
    """Each gets its name, launch settings, worktree and unread mail, and its conversation if the host can reopen one.

    example: cotal resume --all
    """
    names = names_from(args, "resume")
    async with connect(login_for(args)) as client:
        if not (names := names or await _names_in_state(client, "stopped")):
            note("There is no agent to resume.")
        with progress("Resuming"):
            return await each(_resume(client, name, args) for name in names)


def restart_arguments(parser: ArgumentParser) -> None:
    resume_arguments(parser, "restart")


async def restart(args: Namespace) -> int:
    """The daemon is renewed first if it is outdated. To hurry a busy agent, pause it.

    example: cotal restart --all
    """
    names, login = names_from(args, "restart"), login_for(args)
    async with connect(login) as client:
        mesh = load_mesh(login.space)
        if mesh and mesh.url in login.servers and is_operator(await client.directory.me()):
            renew_daemon(mesh, note)
        if not (names := names or await _names_in_state(client, "running")):
            note("No managed agent is running.")
        with progress("Restarting"):
            return await each(_restart(client, name, args) for name in names)


async def _names_in_state(client: Client, state: State) -> tuple[str, ...]:
    agents = await Managers(client).own_agents()
    return tuple(agent.name for agent in agents if agent.state == state)


async def _request_for(client: Client, name: str, args: Namespace) -> tuple[manager.ResumeRequest, str]:
    """Returns the request that brings an agent back, and the id of its manager."""
    agent, instance = await Managers(client).locate(name)
    shell = await share_shell(client.link.login.space)
    return manager.ResumeRequest(name=agent, fresh=args.fresh, wait=args.wait, shell=shell), instance


async def _resume(client: Client, name: str, args: Namespace) -> int:
    request, instance = await _request_for(client, name, args)
    return _report("Resumed", client, await Managers(client).call(manager.RESUME, request, instance))


async def _restart(client: Client, name: str, args: Namespace) -> int:
    """Restarts an agent as soon as it is idle."""
    managers, told = Managers(client), False
    request, instance = await _request_for(client, name, args)
    async with watch_subjects(client.link, [client.link.subjects.presence(request.name)]) as changed:
        while True:
            changed.clear()
            try:
                return _report("Restarted", client, await managers.call(manager.RESTART, request, instance))
            except CotalError as error:
                if error.details != manager.BUSY:
                    raise
            if not told:
                note(f"Waiting for {name} to be idle.")
            told = True
            await wait_for(changed, HEARTBEAT_SECONDS)
            await asyncio.sleep(0.2)  # a busy agent's presence changes at every step


def _report(verb: str, client: Client, spawned: manager.Spawned) -> int:
    name, space = spawned.agent.name, client.link.login.space
    if spawned.repeated:
        say(f"{name} is {spawned.agent.state} already.")
    elif spawned.agent.state == "running":
        where = whereabouts(spawned.agent, space)
        say(f"{verb} {name}, {'with its' if spawned.reopened else 'in a new'} conversation. {where}")
    else:
        return report_spawn(spawned, space)
    return 0
