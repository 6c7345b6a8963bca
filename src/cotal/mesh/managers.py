"""Reaching the right manager. A space may have several, and the directory says which one holds an agent."""

import asyncio

from cotal.mesh.client import Client
from cotal.mesh.endpoints import check_may_call
from cotal.mesh.nursery import log
from cotal.wire import manager
from cotal.wire.authority import belongs_to_guest, is_manager
from cotal.wire.commands import A, Command, Nothing, R
from cotal.wire.directory import Principal
from cotal.wire.errors import CotalError
from cotal.wire.manager import AgentRow
from cotal.wire.names import did_you_mean, name_key, owner_of, quote
from cotal.wire.subjects import ANY_INSTANCE


class Managers:
    def __init__(self, client: Client) -> None:
        self._client = client

    async def call(self, command: Command[A, R], args: A, instance: str = ANY_INSTANCE) -> R:
        try:
            return await self._client.call(command, args, instance=instance)
        except CotalError as error:
            # The broker says "nobody listens" to a caller without the grant, too.
            if not error.nobody_listens:
                raise
            check_may_call((await self._client.directory.me()).rights, command)
            if instance == ANY_INSTANCE:
                raise
            raise CotalError(f"Could not use the manager {instance}. {error}", "unavailable") from None

    async def call_nearest(self, command: Command[A, R], args: A, me: Principal, pin: str | None = None) -> R:
        """Calls the manager `pin` and no other.

        Without a pin it tries the caller's own, whose personas it knows, or one that opens windows, and then any.
        """
        if pin is not None:
            return await self.call(command, args, await self._pinned(pin))
        if me.held_by and me.kind != "person":
            nearest = [me.held_by]
        else:
            nearest = [entry.id for entry in await self.with_windows(me)]
        if belongs_to_guest(me):  # "any" means the first owner's managers
            nearest += [entry.id for entry in await self.instances() if entry.owner == me.owner]
        for instance in nearest:
            try:
                return await self._client.call(command, args, instance=instance)
            except CotalError as error:
                if not error.nobody_listens:
                    raise
        if belongs_to_guest(me):
            raise CotalError("None of your managers is running: start one with `cotal supervise`.", "unavailable")
        return await self.call(command, args)

    async def instances(self) -> list[Principal]:
        return [entry for entry in await self._client.directory.entries() if is_manager(entry)]

    async def with_windows(self, me: Principal) -> list[Principal]:
        """Lists the managers on `me`'s machine that show agents in windows, newest first. Some may have ended."""
        here = [e for e in await self.instances() if (e.owner, e.machine) == (me.owner, me.machine) and e.key]
        return sorted((e for e in here if manager.WINDOWS in e.tags), key=lambda entry: -entry.enrolled_at)

    async def listings(self) -> dict[Principal, manager.AgentList]:
        """Asks every running manager for its agents."""

        async def ask(instance: Principal) -> manager.AgentList | None:
            try:
                return await self._client.call(manager.PS, Nothing(), instance=instance.id)
            except CotalError as error:
                if instance.machine and not error.nobody_listens:  # that machine may be asleep
                    log.warning("The agents of %s are left out: %s", instance.name, error)
                elif not error.nobody_listens:
                    raise
                return None

        instances = await self.instances()
        answers = zip(instances, await asyncio.gather(*map(ask, instances)), strict=True)
        return {instance: listing for instance, listing in answers if listing}

    async def agents(self) -> list[AgentRow]:
        """Lists the agents of every manager that is running, stopped ones included."""
        listings = list((await self.listings()).values()) or [await self.call(manager.PS, Nothing())]
        return sorted((agent for listing in listings for agent in listing.agents), key=lambda agent: agent.started_at)

    async def survey(self) -> tuple[list[AgentRow], bool]:
        """Lists the running managers' agents, and says whether one is about to change with no word in the directory."""
        listings = await self.listings()
        agents = [agent for listing in listings.values() for agent in listing.agents]
        managers, running = {entry.id for entry in listings}, {a.id for a in agents if a.state == "running"}
        launched = (e for e in await self._client.directory.entries() if e.held_by in managers and e.parent and e.key)
        enrolled = {entry.id for entry in launched if entry.has_mailbox}
        starting = not listings  # a daemon's manager answers a moment later than its registry
        return agents, starting or enrolled != running or any(agent.state == "stopping" for agent in agents)

    async def own_agents(self) -> list[AgentRow]:
        """Lists the agents that have the caller's owner."""
        return [agent for agent in await self.agents() if owner_of(agent.id) == owner_of(self._client.link.id)]

    async def locate(self, name: str) -> tuple[str, str]:
        """Returns the id of the managed agent with this name or id, and its manager's."""
        entry = await self._client.directory.by_name(name)
        if entry and entry.held_by and entry.parent:
            return entry.id, entry.held_by
        agents = await self.agents()
        if found := next((a for a in agents if a.id == name or name_key(a.name) == name_key(name)), None):
            return found.id, found.manager
        if entry and entry.key:
            raise CotalError(f"{entry.name} was not started by a manager: use the terminal it runs in.", "not-found")
        hint = did_you_mean(name, [agent.name for agent in agents]) or " See `cotal ps`."
        raise CotalError(f"No managed agent is named {quote(name)}.{hint}", "not-found")

    async def despawn(self, name: str, *, graceful: bool = True) -> AgentRow:
        agent, instance = await self.locate(name)
        return await self.call(manager.DESPAWN, manager.Despawn(name=agent, graceful=graceful), instance)

    async def _pinned(self, pin: str) -> str:
        entry = await self._client.directory.by_name(pin)
        if entry is None or not is_manager(entry):
            known = ", ".join(instance.id for instance in await self.instances()) or "none"
            raise CotalError(f"There is no manager {quote(pin)}; this space has {known}.", "not-found")
        return entry.id
