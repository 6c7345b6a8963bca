"""Drives the board: feeds it mail, receipts and presence, stores its tasks and sends its letters.

A task is stored before its letters are sent, and with them. So a crash at any point repeats at most a letter, which
the broker or its reader then drops by its id.
"""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable

import msgspec
from msgspec import Struct

from cotal.features.receipts.contract import Marks
from cotal.features.receipts.service import ReceiptsService
from cotal.features.tasks import contract
from cotal.features.tasks.board import Board
from cotal.features.tasks.contract import WATCH_SECONDS, Agenda, Task, Tasks
from cotal.features.tasks.guard import Guard
from cotal.features.tasks.requests import TaskRequests
from cotal.features.tasks.states import Letter, TaskRecord
from cotal.features.tasks.store import TaskStore
from cotal.features.tasks.team import TeamState
from cotal.mesh import streams
from cotal.mesh.directory import presence_of
from cotal.mesh.feed import watch_streams
from cotal.mesh.nursery import Changes, first_of, in_batches, log, wait_for
from cotal.mesh.services import Service
from cotal.mesh.tables import Table
from cotal.registry.service import Registry
from cotal.wire import control, limits
from cotal.wire.commands import Nothing
from cotal.wire.directory import Principal
from cotal.wire.durations import DAY_MS, now_ms
from cotal.wire.errors import CotalError
from cotal.wire.messages import admit
from cotal.wire.subjects import Stream, last_id

_FEEDS = (Stream.DM, Stream.ROLE, Stream.RECEIPT)
_PAUSE_SECONDS = 0.1  # between two looks, so that the daemon spends little on mail that is no task
_UNSAVED_RECORDS = 2_000  # that are read again after a restart, at most
_MARKS_PER_RECORD = 1 << 16
_LONGEST_ASK_SECONDS = 10
_POSITION = "position"


class Position(Struct, frozen=True):
    """How far the board has read. It is stored beside the tasks."""

    mail: int = 0
    receipts: int = 0
    last_number: int = 0


class TasksService(Service):
    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._link = registry.client.link
        self._receipts = registry.services.find(ReceiptsService)
        self._team = TeamState(registry.principals.by_id, registry.principals.by_name)
        self._tasks = Table(self._link, registry.admin, "tasks", TaskRecord)
        self._positions = Table(self._link, registry.admin, "board", Position)
        self._lock = asyncio.Lock()
        self._revision = now_ms()  # so that it differs from any before a restart
        self._revised = Changes()
        self._used = asyncio.Event()
        self._reconnected = asyncio.Event()
        self._moves: list[contract.Move | None] = []
        self._sessions: dict[str, str] = {}
        self._read = dict.fromkeys((Stream.ARCHIVE, Stream.RECEIPT, Stream.PRESENCE), 0)
        self._saved: Position | None = None
        self._tidied = 0
        registry.retention.on_clear.append(self._forget_ended)
        self.handlers = {
            contract.ADD_TASKS: self.add,
            contract.ADD_PROMPT: self.add_prompt,
            contract.CHANGE_TASK: self.change,
            contract.LIST_TASKS: self.list_tasks,
            contract.SHOW_TASK: self.show,
            contract.HANDOVER: self.handover,
            contract.AGENDA: self.agenda,
            contract.AWAIT_REPLY: self.await_reply,
        }

    async def load(self) -> None:
        tasks = (await self._tasks.load()).values()
        self._saved = (await self._positions.load()).get(_POSITION)
        position = self._saved or Position()
        self._read |= {Stream.ARCHIVE: position.mail, Stream.RECEIPT: position.receipts}
        self._link.on_change.append(self._reconnected.set)
        self._reconnected.set()
        self._store = TaskStore(tasks, position.last_number)
        self._board = Board(self._store, self._team)
        self._team.set_time(now_ms())
        self._board.release_all()
        self._guard = Guard(self._board)
        self._requests = TaskRequests(self._board, self._guard)

    async def run(self) -> None:
        """Reviews the board on every change. It watches presence and time only while a task is under way."""
        while True:
            watching, cost = self._guard.has_work, 0.0
            try:
                async with watch_streams(self._link, (*_FEEDS, Stream.PRESENCE) if watching else _FEEDS) as changed:
                    started = time.monotonic()
                    async with self._current():
                        self._used.clear()
                        if now_ms() - self._tidied > DAY_MS:
                            await self._forget(now_ms() - limits.HISTORY_DAYS * DAY_MS)
                    await self._save_all()
                    cost = time.monotonic() - started
                    if watching == self._guard.has_work:
                        tick = min(self._team.policy.stuck_ms / 4000, 1) if watching else None
                        await first_of(wait_for(changed, tick), self._used.wait())
            except CotalError as error:
                cost = 0.25
                log.warning("The board of tasks is behind: %s", error)
            await asyncio.sleep(max(_PAUSE_SECONDS, min(4 * cost, 5)))  # a flood must not take a whole core

    async def task_of(self, worker: str, since: int) -> str | None:
        """Returns the id of the task that an agent is working on, in a turn that began at `since`."""
        async with self._current():
            held = self._store.held_by(worker)
            active = sorted((task for task in held if task.state == "active"), key=lambda task: -task.began)
            unread = [task for task in held if task.stage == "sent"]  # its receipt follows the model's first answer
            left = [task for task in (*held, self._board.last_closed.get(worker)) if task and task.since >= since]
            return next((task.id for task in (*active, *unread, *left)), None)

    def title_of(self, id: str) -> str | None:
        """Returns a task's title, unless it has been forgotten."""
        task = self._store.find(id)
        return self._requests.row(task).title if task else None

    # Commands

    async def add(self, caller: str, plan: contract.Plan) -> Tasks:
        async with self._current():
            tasks = self._requests.add(self._caller(caller), plan)
        return Tasks(tasks=tuple(map(self._requests.row, tasks)), revision=self._revision)

    async def add_prompt(self, caller: str, prompt: contract.FirstPrompt) -> None:
        async with self._current():
            self._requests.add_prompt(self._caller(caller), prompt)

    async def change(self, caller: str, change: contract.TaskChange) -> Task:
        async with self._current():
            task = self._requests.change(self._caller(caller), change)
        return self._requests.row(task)

    async def list_tasks(self, caller: str, query: contract.TaskQuery) -> Tasks:
        await self._until(lambda: query.seen != self._revision, WATCH_SECONDS)
        return msgspec.structs.replace(self._requests.page(self._caller(caller), query), revision=self._revision)

    async def show(self, caller: str, wanted: contract.TaskRef) -> Task:
        def find() -> TaskRecord:
            return self._requests.find(self._caller(caller), wanted.id)

        await self._until(lambda: not wanted.wait or find().state in ("done", "cancelled", "blocked"), WATCH_SECONDS)
        return self._requests.details(self._caller(caller), find())

    async def handover(self, caller: str, wanted: contract.TaskRef) -> contract.Handover:
        def find() -> contract.Handover:
            return self._requests.handover(self._caller(caller), wanted.id)

        await self._until(lambda: not wanted.wait or find().state in ("active", "done", "cancelled"), WATCH_SECONDS)
        return find()

    async def agenda(self, caller: str, _: Nothing) -> Agenda:
        async with self._current():
            return self._requests.agenda(self._caller(caller))

    async def await_reply(self, caller: str, awaited: contract.AwaitedReply) -> contract.Reply:
        def answer() -> tuple[str, str] | None:
            task = self._store.by_message(caller, awaited.id, awaited.to)
            return task.answer if task and not task.letters else None

        await self._until(lambda: answer() is not None, min(awaited.seconds, _LONGEST_ASK_SECONDS))
        found = answer()
        return contract.Reply(message=found and await self._receipts.replies.find(caller, *found))

    def _caller(self, id: str) -> Principal:
        return self._registry.principals.get(id)

    async def _until(self, holds: Callable[[], bool], seconds: float) -> None:
        """Brings the board up to date, and then waits a while for something to hold."""
        deadline = time.monotonic() + seconds
        async with self._current():
            pass
        while not holds() and await self._revised.wait(deadline - time.monotonic()):
            pass

    # Reading

    @contextlib.asynccontextmanager
    async def _current(self) -> AsyncIterator[None]:
        """Gives the block a board that has taken in all that has happened, and then acts on what it has changed."""
        async with self._lock:
            await self._catch_up()
            yield
            self._guard.review()
            moves = [self._guard.move(task) for task in self._store.under_way]
            changed, self._moves = bool(self._store.unsaved or self._store.with_letters) or moves != self._moves, moves
            if changed:
                try:
                    await self._save_and_send()
                except CotalError as error:
                    error.outcome = "unknown"  # it is tried again
                    raise
                finally:
                    self._revision += 1
                    self._used.set()
                    self._revised.notify()

    async def _records(self, stream: Stream) -> AsyncIterator[streams.Record]:
        async for page in streams.pages(self._link, stream, after=self._read[stream]):
            for record in page:
                yield record

    async def _catch_up(self) -> None:
        """Reads presence, then receipts, then mail, since a peer writes them the other way round."""
        board, team, read = self._board, self._team, self._read
        if self._reconnected.is_set():  # a broker that crashed may have lost the end of a stream, and numbers it again
            for stream in (Stream.ARCHIVE, Stream.RECEIPT):
                read[stream] = min(read[stream], (await self._registry.admin.state(stream)).last_seq)
            read[Stream.PRESENCE] = 0
            self._reconnected.clear()
        async for record in self._records(Stream.PRESENCE):
            team.presences[last_id(record.subject)], read[Stream.PRESENCE] = presence_of(record), record.seq
        receipts = [record async for record in self._records(Stream.RECEIPT)]
        await streams.drain_archive(self._link)
        team.policy = self._receipts.reports.policy
        async for record in self._records(Stream.ARCHIVE):
            team.set_time(record.ms)
            read[Stream.ARCHIVE] = record.seq
            if (message := admit(record.subject, record.data)) and message.sender.id in team.by_id:
                board.stored(message, record.seq)
        for record in receipts:
            team.set_time(record.ms)
            read[Stream.RECEIPT] = record.seq
            self._take_marks(record)
        team.set_time(now_ms())
        if self._saved is None:
            await self._adopt_history()

    def _take_marks(self, record: streams.Record) -> None:
        try:
            said = msgspec.json.decode(record.data, type=Marks)
        except (ValueError, RecursionError):  # garbage says nothing about anyone's task
            return
        reader, first = last_id(record.subject), record.seq * _MARKS_PER_RECORD
        if said.session and said.session != self._sessions.get(reader):
            self._sessions[reader] = said.session
            self._board.restarted(reader, first)
        for place, mark in enumerate(said.marks[: _MARKS_PER_RECORD - 1], first + 1):
            self._board.marked(reader, mark, place)

    async def _adopt_history(self) -> None:
        """Keeps the open requests of a store that had no board. Their requesters have heard what there was to say."""
        for task in list(self._store.unsaved):
            task.letters, task.escalated = (), True
            if not task.is_open or self._team.has_left(task.requester):
                self._store.remove(task)
        await self._save_and_send()
        await self._save_position()

    # Writing

    async def _save_and_send(self) -> None:
        await self._save()
        while tasks := list(self._store.with_letters):
            await in_batches(self._send_letters, tasks)

    async def _save(self) -> None:
        await in_batches(lambda task: self._tasks.put(task.id, task), list(self._store.unsaved))
        self._store.unsaved.clear()

    async def _save_all(self) -> None:
        """Stores what can wait: that letters have been sent, and how far the board has read."""
        async with self._lock:
            await self._save()
            saved, now = self._saved or Position(), self._position()
            if now.mail + now.receipts - saved.mail - saved.receipts > _UNSAVED_RECORDS:
                await self._save_position()

    def _position(self) -> Position:
        return Position(self._read[Stream.ARCHIVE], self._read[Stream.RECEIPT], self._store.last_number)

    async def _save_position(self) -> None:
        position = self._position()
        await self._positions.put(_POSITION, position)
        self._saved = position

    async def _send_letters(self, task: TaskRecord) -> None:
        while task.letters:
            letter = task.letters[0]
            try:
                await (self._withdraw(letter) if letter.kind == "withdrawal" else self._send(task, letter))
            except CotalError as error:
                if error.code not in ("resource-exhausted", "bad-request"):  # these would hold up the board for good
                    raise
                if letter.kind == "request":
                    self._board.undelivered(task, str(error).rstrip("."))
            task.letters = task.letters[1:]
        del self._store.with_letters[task]
        self._store.unsaved[task] = None

    async def _send(self, task: TaskRecord, letter: Letter) -> None:
        await self._registry.outbox.forward(self._board.letters.message(task, letter))

    async def _withdraw(self, letter: Letter) -> None:
        """Deletes a request from its queue, and has the connectors that may hold it let go."""
        await self._receipts.replies.remove_from_queue(letter.to, letter.sender, None, {letter.id})
        for reader in self._team.members(letter.to):
            if reader.status != "offline":
                self._registry.nursery.start(self._tell_connector(reader.entry.id, letter))

    async def _tell_connector(self, reader: str, letter: Letter) -> None:
        with contextlib.suppress(CotalError):  # it has gone, and its successor reads the board
            withdrawal = control.Withdrawal(message=letter.id, sender=letter.sender)
            await self._registry.client.call(control.WITHDRAW, withdrawal, instance=reader)

    async def _forget_ended(self) -> None:
        async with self._current():
            await self._forget(now_ms() + 1)

    async def _forget(self, before: int) -> None:
        """Deletes the tasks that ended before a time, unless an open one still needs their result."""
        store, self._tidied = self._store, now_ms()
        ended = [task for task in store.by_number.values() if not task.is_open and task.since < before]
        if unneeded := [task for task in ended if not any(t.is_open for t in store.followers.get(task.number, ()))]:
            await self._save_and_send()
            await self._save_position()
            await in_batches(self._tasks.delete, [task.id for task in unneeded])
            for task in unneeded:
                store.remove(task)


SERVICE = TasksService
