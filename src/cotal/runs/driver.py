"""Drives one run: advances its execution, and acts on the outputs in their order."""

import asyncio
import collections

from cotal.lang.errors import ProgramFailure
from cotal.lang.journal import Finished, JournalEntry, Logged, Output, Perform, StoreEntry, Withdraw
from cotal.mesh.nursery import log, wait_for
from cotal.runs import prompts
from cotal.runs.effects import Effects
from cotal.runs.report import log_line, run_failure
from cotal.runs.run import ActiveRun
from cotal.wire.authority import speaks_for_user
from cotal.wire.durations import now_ms
from cotal.wire.errors import CotalError
from cotal.wire.messages import Part
from cotal.wire.names import digest
from cotal.wire.runs import State

_KEPT_LINES = 50
_LOGGED_LINES = 1_000
_LONGEST_NAP_SECONDS = 60  # the loop's timers stand still while a laptop sleeps, and deadlines do not


class Driver:
    def __init__(self, run: ActiveRun) -> None:
        self.run = run
        self.effects = Effects(run)
        self.log: collections.deque[str] = collections.deque(maxlen=_KEPT_LINES)
        self.lines = 0
        self.ready = asyncio.Event()  # it has taken back its agents and open steps

    async def drive(self) -> None:
        """Drives the run until it ends. If the journal refuses a write, the run is let go as it stands."""
        run = self.run
        try:
            async with run.nursery:
                await self.effects.recover()
                self.ready.set()
                finished = await self._advance()
                await self.effects.close()
            await self._end(finished)
        except CotalError as error:
            log.error("%s is released: %s", run.id, error)
        except Exception:  # one run's trouble must not take down the daemon and every other run
            log.exception("%s is released", run.id)
        finally:
            run.over = True
            self.ready.set()
            run.changed()

    async def _advance(self) -> Finished | None:
        """Advances the program to its end. Returns None if the run is cancelled."""
        run, execution = self.run, self.run.execution
        while not run.head.cancelling:
            run.wakeup.clear()
            run.advances += 1
            try:
                outputs = execution.advance(now_ms())
            except Exception as error:
                log.exception("%s failed", run.id)
                return Finished(ProgramFailure("L4000", f"A fault in Cotal: {error!r}.", "host"))
            if finished := await self._act(outputs):
                return finished
            wake = execution.next_wake()
            if wake is not None and wake <= max(now_ms(), execution.now):
                await asyncio.sleep(0)
            else:
                await wait_for(run.wakeup, wake and min((wake - now_ms()) / 1000, _LONGEST_NAP_SECONDS))
        return None

    async def _act(self, outputs: list[Output]) -> Finished | None:
        """Acts on outputs. Entries are written together, up to the next output that may not run ahead of them."""
        entries: list[JournalEntry] = []
        to_perform: list[JournalEntry] = []
        finished = None
        for output in outputs:
            match output:
                case StoreEntry(entry):
                    entries.append(entry)
                case Perform(entry):
                    to_perform.append(entry)
                case Logged():
                    self._log(output)
                case Withdraw(withdrawn):
                    await self._store(entries)
                    await self.effects.withdraw(withdrawn)
                    entries = []
                case Finished():
                    finished = output
        await self._store(entries)
        self.run.stored_advances = self.run.advances
        if outputs:
            self.run.changed()
        for entry in [] if finished else to_perform:
            self.effects.start(entry)
        return finished

    async def _store(self, entries: list[JournalEntry]) -> None:
        await self.run.store(entries)
        for entry in entries:
            if entry.status != "pending":
                self.effects.ended(entry)

    def _log(self, logged: Logged) -> None:
        self.log.append(line := log_line(logged))
        self.lines += 1
        if self.lines <= _LOGGED_LINES:
            log.info("run %s: log %s", self.run.id, line)

    async def _end(self, finished: Finished | None) -> None:
        """Ends the run. The head is written last, so after a crash on the way all this is done again."""
        run, failure = self.run, finished.failure if finished else None
        state: State = "cancelled" if finished is None else "failed" if failure else "completed"
        if state != "failed":  # a failed run's agents are left for a person to look at
            await self.effects.agents.stop_all(adopted_too=state == "cancelled")
        if not speaks_for_user(run.head.starter.id):
            await self._tell_starter(prompts.ended(run.id, state, run_failure(failure)))
        await self.effects.principal.release()
        await run.save_head(
            state=state, ended_at=now_ms(), failure=run_failure(failure), steps=len(run.stored), log=tuple(self.log)
        )
        log.info("run %s: %s", run.id, state)

    async def _tell_starter(self, text: str) -> None:
        """Sends the starter a DM, so that it need not poll."""
        run = self.run
        try:
            await self.effects.principal.send(run.head.starter.id, digest(run.id, 16), (Part("text", text),), None)
        except CotalError as error:  # it may have left, and the run has ended all the same
            log.info("The starter of %s was not told of its end: %s", run.id, error)
