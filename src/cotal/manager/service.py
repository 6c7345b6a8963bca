"""Serves the `manager` endpoint. It holds no signing key, so it can run on any machine that reaches the broker."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from cotal import __version__
from cotal.manager import personas
from cotal.manager.managed import ManagedAgent
from cotal.manager.runtimes import DEFAULT
from cotal.manager.team import Team
from cotal.manager.terminals.client import Terminals
from cotal.manager.terminals.screen import screen_text
from cotal.mesh.client import Client, connect
from cotal.mesh.endpoints import Handler, check_may_call, serve
from cotal.mesh.feed import follow
from cotal.mesh.nursery import Nursery
from cotal.mesh.services import Services
from cotal.runs.service import host_runs
from cotal.system.locks import pid_file
from cotal.wire import manager
from cotal.wire.authority import may_call_manager
from cotal.wire.commands import Command, Nothing
from cotal.wire.directory import Principal
from cotal.wire.durations import now_ms
from cotal.wire.errors import CotalError
from cotal.wire.login import Login
from cotal.wire.subjects import Stream
from cotal.wire.terminal import Output
from cotal.workspace.files import make_private_folder
from cotal.workspace.meshes import managers_folder
from cotal.workspace.pinning import pin_code
from cotal.workspace.shared_shells import receive_shells

_LAST_WORD_SECONDS = 0.5  # revoking cuts the link, and an agent that stops itself should get its answer first


class Manager:
    """Handles the commands. Each handler gets the directory entry of a caller whose rights have been checked."""

    def __init__(self, client: Client, nursery: Nursery, team: Team) -> None:
        self.client = client
        self.nursery = nursery
        self.team = team
        self.services = Services()
        self.services.create("manager_service", self)
        self.commands: dict[Command[Any, Any], Callable[[Principal, Any], Awaitable[Any]]] = {
            manager.SPAWN: team.spawn,
            manager.DESPAWN: self._despawn,
            manager.RESUME: team.resume,
            manager.RESTART: team.restart,
            manager.QUIT: self._quit,
            manager.PS: self._ps,
            manager.SCREEN: self._screen,
            manager.READ: self._read,
            manager.INPUT: self._input,
            manager.RESIZE: self._resize,
            manager.DEFINE: self._define,
            manager.PERSONAS: self._personas,
            manager.SHOW_PERSONA: self._show_persona,
            **self.services.handlers,
        }

    def checked(self, command: Command[Any, Any]) -> Handler[Any, Any]:
        """Wraps a command's handler in the checks on its caller."""

        async def handle(caller_id: str, args: Any) -> Any:
            caller = await self.client.directory.by_id(caller_id)
            if caller is None or caller.key is None:
                raise CotalError("This credential has been revoked.", "unauthenticated")
            check_may_call(caller.rights, command)
            if not may_call_manager(caller, self.client.link.id, command.access):
                raise CotalError(
                    "That manager has another owner, who alone can start, stop or watch agents on it.",
                    "permission-denied",
                )
            return await self.commands[command](caller, args)

        return handle

    async def _despawn(self, caller: Principal, request: manager.Despawn) -> manager.AgentRow:
        member = self.team.find(request.name)
        if member.record.id == caller.id:
            return await self._quit(caller, manager.Quit(graceful=request.graceful))
        if member.record.parent != caller.id:
            _check_can_spawn(caller, "Stopping another's agent")
        async with self.team.locked(member.record.id) as member:
            await self.team.stop(member, graceful=request.graceful)
        return replace(member.describe(), state="stopped", pid=None)

    async def _quit(self, caller: Principal, request: manager.Quit) -> manager.AgentRow:
        async def leave() -> None:
            await asyncio.sleep(_LAST_WORD_SECONDS)
            await member.stop(graceful=request.graceful)

        member = self.team.find(caller.id)
        self.nursery.start(leave())
        return replace(member.describe(), state="stopping")

    async def _ps(self, caller: Principal, _: Nothing) -> manager.AgentList:
        agents = await asyncio.gather(*map(self._row, self.team.members.values()))
        return manager.AgentList(agents=tuple(agents), version=__version__)

    async def _row(self, member: ManagedAgent) -> manager.AgentRow:
        presence = await member.presence()
        agent = member.describe()
        if presence is None or agent.state != "running":
            return agent
        entry = await self.client.directory.by_id(agent.id)
        paused = bool(entry and entry.paused_at)
        return replace(agent, status=presence.status_at(now_ms()), paused=paused, pid=presence.host_pid or agent.pid)

    async def _screen(self, caller: Principal, target: manager.Target) -> manager.ScreenText:
        snapshot = await self.team.find(target.name).snapshot()
        return manager.ScreenText(text=await asyncio.to_thread(screen_text, snapshot), size=snapshot.size)

    async def _read(self, caller: Principal, request: manager.ReadTerminal) -> Output:
        return await self.team.find(request.name).terminal.read(request.offset)

    async def _input(self, caller: Principal, keys: manager.TypeKeys) -> None:
        await self.team.find(keys.name).terminal.write(keys.data)

    async def _resize(self, caller: Principal, request: manager.ResizeTerminal) -> None:
        await self.team.find(request.name).terminal.resize(request.size)

    async def _define(self, caller: Principal, definition: manager.Definition) -> manager.PersonaRow:
        _check_can_spawn(caller, "Saving a persona")
        return await asyncio.to_thread(personas.define, self.team.root, caller, definition)

    async def _personas(self, caller: Principal, _: Nothing) -> manager.Personas:
        return manager.Personas(personas=await asyncio.to_thread(personas.listing, self.team.root, caller))

    async def _show_persona(self, caller: Principal, target: manager.Target) -> manager.PersonaFile:
        return manager.PersonaFile(text=await asyncio.to_thread(personas.show, self.team.root, caller, target.name))


def _check_can_spawn(caller: Principal, act: str) -> None:
    """Refuses a workflow whose starter has only `run`. The broker lets it through, so that it can start agents."""
    if not caller.rights.can("spawn"):
        raise CotalError(
            f"{act} needs the spawn capability, which the operator grants in the agent file.", "permission-denied"
        )


@contextlib.asynccontextmanager
async def run_manager(login: Login, root: Path, runtime: str = DEFAULT) -> AsyncIterator[Manager]:
    """Runs a manager. Leaving the block leaves its agents running, for the next one with this id to take back."""
    pin_code()
    folder = managers_folder(login.space) / login.id
    make_private_folder(folder)
    with pid_file(folder / "manager.pid"):
        async with (
            connect(login) as client,
            Terminals(folder) as terminals,
            receive_shells(folder) as shells,
            Nursery() as nursery,
        ):
            service = Manager(client, nursery, Team(client, nursery, terminals, shells, root, runtime))
            await service.team.recover()
            await service.services.load()
            handlers = {command: service.checked(command) for command in service.commands}
            async with follow(client.link, [Stream.PRESENCE], service.team.on_presence), serve(client.link, handlers):
                service.services.start(nursery)
                yield service


@contextlib.asynccontextmanager
async def serve_runs(service: Manager) -> AsyncIterator[None]:
    """Adds workflows to a manager that is serving. Only the daemon's own may reach their journals."""
    async with host_runs(service.client, service.team.root, service.team.command_environment) as runs:
        service.commands |= runs.commands
        async with serve(service.client.link, {command: service.checked(command) for command in runs.commands}):
            yield
