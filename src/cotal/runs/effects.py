"""Performs a run's effects on the mesh. Each can be started again after a crash without being done twice."""

import asyncio
import contextlib
from typing import Any

from cotal.lang import requests
from cotal.lang.errors import Fault, ProgramFailure
from cotal.lang.journal import JournalEntry, StepOutcome
from cotal.mesh.nursery import log
from cotal.runs import channels, features
from cotal.runs.agents import RunAgents
from cotal.runs.commands import RunCommands
from cotal.runs.events import ChannelWait, agent_event
from cotal.runs.principal import RunPrincipal
from cotal.runs.run import ActiveRun
from cotal.runs.turns import RunTurns
from cotal.wire.durations import now_ms
from cotal.wire.errors import CotalError


class Effects:
    def __init__(self, run: ActiveRun) -> None:
        self.principal = RunPrincipal(run)
        self.agents = RunAgents(run, self.principal)
        self.turns = RunTurns(run, self.principal, self.agents)
        self._commands = RunCommands(run, self.agents)
        self._run = run
        self._working: dict[str, asyncio.Task[None]] = {}
        self._withdrawing: set[asyncio.Task[None]] = set()

    async def recover(self) -> None:
        """Picks up the open steps. Posts made meanwhile count first, so they can beat a deadline that has passed."""
        run = self._run
        self.agents.recover()
        if run.head.cancelling:
            return
        for entry in run.execution.unsettled():
            if isinstance(entry.request, requests.WaitStep) and isinstance(entry.request.event, _OnChannel):
                with contextlib.suppress(Fault, CotalError):  # `start` meets the same trouble, and deals with it
                    if outcome := await ChannelWait(run, self.agents, entry, entry.request.event).look():
                        run.settle(entry.key, outcome)
        for entry in run.execution.unsettled():
            self.start(entry)

    def start(self, entry: JournalEntry) -> None:
        only_waits = isinstance(entry.request, requests.SleepStep | requests.CheckpointStep) and not entry.attempt
        if not only_waits and not entry.hold and self._run.is_open(entry.key):
            self._working[entry.key] = self._run.nursery.start(self._perform(entry))

    def stop(self, key: str) -> bool:
        """Says whether the step was being worked on."""
        task = self._working.pop(key, None)
        if task:
            task.cancel()
        return task is not None

    def ended(self, entry: JournalEntry) -> None:
        """Stops the work on a step. Call it once the step's end has been stored."""
        self.agents.note_reply(entry)
        self._run.obstacles.pop(entry.key, None)
        if self.stop(entry.key) and not (isinstance(entry.request, requests.TurnStep) and entry.status == "ok"):
            self._withdrawing.add(task := self._run.nursery.start(self._take_back(entry)))
            task.add_done_callback(self._withdrawing.discard)

    async def close(self) -> None:
        """Undoes the steps that a cancellation or a halt leaves open."""
        left = [entry for entry in self._run.execution.entries.values() if entry.status == "pending"]
        for entry in left:
            self.stop(entry.key)
        await asyncio.gather(*self._withdrawing, *map(self._take_back, left))
        await self.withdraw(left)

    async def withdraw(self, entries: list[JournalEntry]) -> None:
        for entry in reversed(entries):
            if isinstance(entry.request, requests.ConclaveStep):
                await channels.close_conclave(self._run, entry)
        await asyncio.gather(*(self.agents.stop(e) for e in entries if isinstance(e.request, requests.SpawnStep)))

    async def _take_back(self, entry: JournalEntry) -> None:
        """Ends what a step that is no longer open had set going."""
        if isinstance(entry.request, requests.ExecStep):
            await self._commands.discard(entry)
        elif isinstance(entry.request, requests.LandStep):
            await features.withdraw_landing(self._run, self.principal, entry)
        else:
            await self.turns.withdraw(entry)

    async def _perform(self, entry: JournalEntry) -> None:
        run, key = self._run, entry.key
        try:
            return run.settle(key, await run.through_outages(key, lambda: self._outcome(run.execution.entries[key])))
        except Fault as fault:
            failure = fault.failure()
        except CotalError as error:
            failure = ProgramFailure("L4000", str(error), "host")
        except Exception as error:
            log.exception("%s failed at %s", run.id, key)
            failure = ProgramFailure("L4000", f"A fault in Cotal: {error!r}.", "handler-fault")
        return run.settle(key, StepOutcome(now_ms(), error=failure))

    async def _outcome(self, entry: JournalEntry) -> StepOutcome:
        run, result = self._run, None
        if isinstance(entry.request, _StartsWork) and entry.external is None:
            await run.wait_out_pause(entry.key)
        match request := entry.request:
            case requests.SpawnStep():
                result = await self.agents.spawn(entry, request)
            case requests.TurnStep():
                await self.turns.turn(entry, request)
            case requests.AskStep():
                await self.turns.ask(entry, request)
            case requests.CheckpointStep():
                await self.turns.escalate(entry, request)
            case requests.WaitStep(event=requests.MessageEvent() | requests.IdleEvent() as event):
                return await ChannelWait(run, self.agents, entry, event).wait()
            case requests.WaitStep(event=requests.RepliedEvent() | requests.DownEvent() as about):
                result = await agent_event(run, self.agents, about)
            case requests.WaitStep(event=requests.TaskClosedEvent(task=task)):
                result = await features.task_closed(run, task)
            case requests.ExecStep():
                result = await self._commands.execute(entry, request)
            case requests.LandStep():
                result = await features.land(run, self.principal, self.agents.get(request.agent), entry, request)
            case requests.AddTaskStep():
                result = await features.add_task(run, self.agents, entry, request)
            case requests.ConclaveStep():
                result = await self._open_conclave(entry, request)
            case requests.NotifyStep():  # the journal is the queue that the next turn reads
                for handle in request.agents:
                    self.agents.get(handle)
            case requests.MonitorStep():
                self.agents.get(request.agent)
        return StepOutcome(now_ms(), result)

    async def _open_conclave(self, entry: JournalEntry, request: requests.ConclaveStep) -> Any:
        run, channel = self._run, entry.conclave_channel(self._run.id)
        channels.check_may_use(run, channel)
        members = [await self.agents.current_id(handle) for handle in dict.fromkeys(request.members)]
        await channels.join_conclave(run, entry, members)
        return {"channel": channel}


_OnChannel = requests.MessageEvent | requests.IdleEvent
# A command is not among these, as it waits out a pause itself, once its turn has come.
_StartsWork = requests.SpawnStep | requests.TurnStep | requests.AskStep | requests.LandStep | requests.AddTaskStep
