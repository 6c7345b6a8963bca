"""Drives one run: advances its execution, and acts on the outputs in their order."""

import asyncio
import collections
import time
from collections.abc import Sequence

from cotal.lang import limits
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
from cotal.wire.names import OPERATOR_ID, digest
from cotal.wire.runs import RunFailure, State

_KEPT_LINES = 50
_LOGGED_LINES = 1_000
_LONGEST_NAP_SECONDS = 60  # the loop's timers stand still while a laptop sleeps, and deadlines do not
_LONG_SLICE_SECONDS = 0.02


class Driver:
    def __init__(self, run: ActiveRun) -> None:
        self.run = run
        self.effects = Effects(run)
        self.log: collections.deque[str] = collections.deque(maxlen=_KEPT_LINES)
        self.lines = 0
        self.ready = asyncio.Event()  # it has taken back its agents and open steps

    async def drive(self, dropped: Sequence[JournalEntry] = ()) -> None:
        """Drives the run until it ends. If the journal refuses a write, the run is let go as it stands.

        `dropped` are the spawns that a retry has taken out of the journal.
        """
        run = self.run
        try:
            async with run.nursery:
                await asyncio.gather(*map(self.effects.agents.stop, dropped))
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
            run.changes.notify()

    async def _advance(self) -> Finished | None:
        """Advances the program to its end. Returns None if the run is cancelled."""
        run, execution = self.run, self.run.execution
        while not run.head.cancelling:
            run.wakeup.clear()
            run.advances += 1
            began = time.thread_time()
            try:
                outputs = execution.advance(now_ms())
            except Exception as error:
                log.exception("%s failed", run.id)
                return Finished(ProgramFailure("L4000", f"A fault in Cotal: {error!r}.", "host"))
            took = time.thread_time() - began
            if finished := await self._act(outputs):
                return finished
            if took > limits.SLICE_SECONDS:
                cause = f"One operation of the program computed for more than {limits.SLICE_SECONDS} seconds"
                return Finished(ProgramFailure("L4013", f"{cause}: work in smaller pieces, or leave it to a command."))
            if took > _LONG_SLICE_SECONDS:
                async with run.context.computing:  # the daemon gets as long for its other work, however many do this
                    await asyncio.sleep(took)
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
            self.run.changes.notify()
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
        run, outlast = self.run, self.run.context.outages.outlast
        failure = run_failure(finished.failure) if finished else None
        state: State = "cancelled" if finished is None else "failed" if failure else "completed"
        if state != "failed":  # a failed run's agents are left for a person to look at, and for a retry
            await outlast(lambda: self.effects.agents.stop_all(adopted_too=state == "cancelled"))
        await self._announce(state, failure)
        await outlast(lambda: self.effects.principal.release(for_good=state != "failed"))
        await run.save_head(state=state, ended_at=now_ms(), failure=failure, steps=len(run.stored), log=tuple(self.log))
        log.info("run %s: %s", run.id, state)

    async def _announce(self, state: State, failure: RunFailure | None) -> None:
        """Tells the agent that started the run how it ended. Without one, a failure goes to the operator."""
        run, starter = self.run, self.run.head.starter.id
        if not speaks_for_user(starter):
            await self._tell(starter, state, prompts.ended(run.id, state, failure))
            entry = await run.context.outages.outlast(lambda: run.client.directory.by_id(starter))
            if entry and entry.key and entry.has_mailbox:
                return
        if failure:
            await self._tell(
                starter if speaks_for_user(starter) else OPERATOR_ID, state, prompts.failed(run.head, failure)
            )

    async def _tell(self, reader: str, state: State, text: str) -> None:
        run = self.run
        message_id, parts = digest(f"{run.id} {run.head.retries} {state}", 16), (Part("text", text),)
        try:
            await run.context.outages.outlast(lambda: self.effects.principal.send(reader, message_id, parts, None))
        except CotalError as error:  # it may have left, and the run has ended all the same
            log.info("%s was not told of the end of %s: %s", reader, run.id, error)
