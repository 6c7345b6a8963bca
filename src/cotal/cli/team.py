"""Managed agents: starting, listing, watching and stopping them."""

import asyncio
import os
from argparse import ArgumentParser, Namespace
from dataclasses import dataclass

from cotal.cli.output import add_json, note, say, say_json, say_table
from cotal.cli.target import add_target, login_for
from cotal.manager.terminals import attach as attaching
from cotal.mesh.client import connect
from cotal.mesh.managers import Managers
from cotal.wire import manager
from cotal.wire.durations import age, now_ms
from cotal.wire.errors import CotalError
from cotal.wire.names import owner_of
from cotal.wire.terminal import Output, Size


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
        agents = [agent for agent in await Managers(client).agents() if args.all or agent.state != "stopped"]
    if args.json:
        return say_json(agents)
    if not agents:
        return note("No managed agent is running: start one with `cotal start`.")
    heading = ("NAME", "ROLE", "HOST", "MODEL", "RUNTIME", "PID", "STATE", "STATUS", "ID", "MANAGER", "FOLDER")
    columns = len(heading) if args.wide else heading.index("ID")
    return say_table(heading[:columns], [[str(cell or "-") for cell in _row(agent)[:columns]] for agent in agents])


def _row(agent: manager.Agent) -> tuple[object, ...]:
    state = f"up {age((now_ms() - agent.started_at) / 1000)}" if agent.state == "running" else agent.state
    process = (agent.runtime, agent.pid, state)
    return agent.name, agent.role, agent.agent, agent.model, *process, agent.status, agent.id, agent.manager, agent.cwd


def stop_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("names", nargs="*", metavar="NAME", help="the agents to stop")
    parser.add_argument("--name", action="append", default=[], help="the same as NAME")
    parser.add_argument("--all", action="store_true", help="stop all your managed agents")
    parser.add_argument("--force", action="store_true", help="kill at once, without asking it to exit")
    add_target(parser, acts=True)


async def stop(args: Namespace) -> None:
    """Its credential is revoked at once, and every process that it started ends with it.

    example: cotal stop reviewer
    """
    names = list(dict.fromkeys([*args.names, *args.name]))
    if bool(names) == args.all:
        raise CotalError("Name the agents to stop, or pass --all: see `cotal ps`.")
    async with connect(login_for(args)) as client:
        managers = Managers(client)
        if args.all:
            targets = {
                agent.id: agent.manager
                for agent in await managers.agents()
                if owner_of(agent.id) == owner_of(client.link.id)
            }
        else:
            targets = dict([await managers.locate(name) for name in names])

        async def stop_one(agent: str) -> None:
            request = manager.Despawn(name=agent, graceful=not args.force)
            say(f"Stopped {(await managers.call(manager.DESPAWN, request, targets[agent])).name}.")

        for outcome in await asyncio.gather(*map(stop_one, targets), return_exceptions=True):
            if outcome:
                raise outcome


@dataclass(frozen=True)
class MeshTerminal:
    """An agent's terminal, by way of its manager."""

    managers: Managers
    agent: str
    instance: str

    async def read(self, offset: int | None) -> Output:
        return await self.managers.call(
            manager.READ, manager.ReadTerminal(name=self.agent, offset=offset), self.instance
        )

    async def write(self, data: bytes) -> None:
        await self.managers.call(manager.INPUT, manager.TypeKeys(name=self.agent, data=data), self.instance)

    async def resize(self, size: Size) -> None:
        await self.managers.call(manager.RESIZE, manager.ResizeTerminal(name=self.agent, size=size), self.instance)


def attach_arguments(parser: ArgumentParser) -> None:
    who = parser.add_mutually_exclusive_group(required=True)
    who.add_argument("agent", nargs="?", metavar="NAME", help="the agent to watch")
    who.add_argument("--name", help="the same as NAME")
    parser.add_argument("--print", action="store_true", help="print what is on its screen, and do not attach")
    add_target(parser, acts=True)


async def attach(args: Namespace) -> None:
    """Ctrl-] detaches and leaves the agent running. COTAL_DETACH_KEY picks another key, such as ctrl-b.

    example: cotal attach reviewer
    """
    name = args.agent or args.name
    async with connect(login_for(args)) as client:
        managers = Managers(client)
        agent, instance = await managers.locate(name)
        if args.print:
            return say((await managers.call(manager.SCREEN, manager.Target(name=agent), instance)).text)
        return await watch(MeshTerminal(managers, agent, instance), name)


async def watch(terminal: MeshTerminal, name: str) -> None:
    detach = attaching.detach_key(os.environ.get("COTAL_DETACH_KEY") or "ctrl-]")
    if await attaching.attach(terminal, detach) is None:
        note(f"Detached from {name}, which is still running.")
    else:
        note(f"{name} has exited.")
