"""Watching a managed agent's terminal, and typing into it."""

import os
from argparse import ArgumentParser, Namespace
from dataclasses import dataclass

from cotal.cli.output import note, say
from cotal.cli.target import add_target, login_for
from cotal.manager.terminals import attach as attaching
from cotal.mesh.client import connect
from cotal.mesh.managers import Managers
from cotal.wire import manager
from cotal.wire.terminal import Output, Size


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
    detach = attaching.parse_detach_key(os.environ.get("COTAL_DETACH_KEY") or "ctrl-]")
    if await attaching.attach(terminal, detach) is None:
        note(f"Detached from {name}, which is still running.")
    else:
        note(f"{name} has exited.")
