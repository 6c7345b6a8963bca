"""The board as a state machine with no I/O: what its users, their mail and their receipts do to tasks.

Events go in as method calls. What comes out is in the store: the tasks to save, and then the letters to send.
`guard.py` adds what follows from time and presence, and `states.py` has the table of stages.
"""

import heapq
from collections import Counter

from cotal.features.receipts.contract import CLOSING_CHARS, ENDED_TURN, Mark
from cotal.features.tasks.letters import Letters, title
from cotal.features.tasks.states import Event, Origin, TaskRecord
from cotal.features.tasks.store import TaskStore
from cotal.features.tasks.team import TeamState
from cotal.wire import limits
from cotal.wire.answers import is_question
from cotal.wire.authority import is_from_cotal, speaks_for_user
from cotal.wire.messages import Message, Work, bounded_hops
from cotal.wire.text import one_line, quoted

_RESULT_CHARS = 40_000  # that are kept of a DM, which itself stays whole
# How often a requester that stays silent hears again that the worker has stopped. Without a bound, two peers that owe
# each other a task would wake each other with these notices for ever.
_RETOLD = 2
_REPLY_EVENTS: dict[str | None, Event] = {None: "reply", "early": "early_reply", "question": "block"}


class Board:
    def __init__(self, store: TaskStore, team: TeamState) -> None:
        self.store = store
        self.team = team
        self.letters = Letters(store, team)
        self.last_closed: dict[str, TaskRecord] = {}  # by worker
        self.last_result: dict[str, int] = {}  # when a task of each requester last ended, which is about to wake it

    def advance(self, task: TaskRecord, event: Event) -> bool:
        return self.store.advance(task, event, self.team.now)

    # Dispatch

    def add(self, task: TaskRecord) -> None:
        for earlier in self.store.held_by(task.target) if task.prompt and task.target else ():
            if earlier.prompt and earlier.stage == "sent":
                self.cancel(earlier, "its agent ended before it had begun")
        self.store.insert(task)
        self._release(task)

    def release_all(self) -> None:
        """Moves on the waiting tasks that a crash left behind: a task's end is stored before its followers' release."""
        for task in self.store.by_number.values():
            self._release(task)

    def _release(self, task: TaskRecord) -> None:
        """Moves a waiting task on, if the tasks that it comes after have decided its way."""
        if task.stage != "waiting":
            return
        before = self.store.before(task)
        if cancelled := next((earlier for earlier in before if earlier.stage == "cancelled"), None):
            self.block(task, f"it comes after {cancelled.id}, which was cancelled")
        elif not any(earlier.is_open for earlier in before):
            self.advance(task, "release")
            if task.target and (task.prompt or self._is_service(task.target)):
                self._begin(task)

    def _is_service(self, target: str) -> bool:
        return not (target.startswith("@") or self.team.has_left(target) or self.team.gets_mail(target))

    def _begin(self, task: TaskRecord, message: str | None = None) -> None:
        """Opens an attempt. A service gets no mail, and has its task in hand at once."""
        self.advance(task, "send")
        task.attempt, task.began = task.attempt + 1, self.team.now
        task.message = message or (task.id if task.attempt == 1 else f"{task.id}.{task.attempt}")
        task.worker = None if task.role else task.target
        if task.target and self._is_service(task.target):
            self.advance(task, "show")

    def dispatch(self) -> None:
        """Sends ready tasks, by priority: one at a time to an assignee, and to a role one for each free holder."""
        if not any(self.store.ready.values()):
            return
        busy = {task.worker for task in self.store.under_way if task.stage == "active" and not task.origin}
        queued = Counter(task.target for task in self.store.under_way if task.stage == "sent" and not task.origin)
        for target, ready in list(self.store.ready.items()):
            if not ready:
                continue
            members = self.team.members(target)
            free = [row for row in members if row.entry.id not in busy and row.status != "offline"]
            room = len(free) or (0 if any(row.entry.id in busy for row in members) else 1)
            for task in heapq.nsmallest(room - queued[target], ready, key=lambda task: (-task.priority, task.number)):
                self._begin(task)
                self.letters.request(task)

    # How an attempt ends

    def finish(self, task: TaskRecord, result: str, event: Event = "finish", *, private: bool = False) -> None:
        if self.advance(task, event):
            task.result, task.private = result, private
            self._ended(task)

    def cancel(self, task: TaskRecord, cause: str) -> None:
        self.letters.withdraw(task, cause)
        self.advance(task, "cancel")
        task.cause = cause
        self._ended(task)

    def _ended(self, task: TaskRecord) -> None:
        self.last_result[task.requester] = self.team.now
        if task.worker:
            self.last_closed[task.worker] = task
        for follower in self.store.followers.get(task.number, ()):
            self._release(follower)

    def block(self, task: TaskRecord, cause: str) -> None:
        """Hands a task back to its requester, and says why."""
        self._hand_back(task, cause)
        self.letters.no_answer(task, cause)

    def _hand_back(self, task: TaskRecord, cause: str, closing_words: str | None = None) -> None:
        self.advance(task, "block")
        task.cause, task.result, task.private = cause, closing_words, bool(closing_words)

    def report(self, task: TaskRecord, worker: str, text: str, work: Work | None, *, done: bool) -> None:
        """Closes or blocks a task on its worker's own word, and passes that word on."""
        if task.stage == "answered":  # its DM has told the requester already
            task.result, task.private, task.work = text, False, work or task.work
            self.advance(task, "finish")
            return
        if done or task.stage == "sent":
            self.letters.withdraw(task, None)
        task.worker, task.work = worker, work or task.work
        if done:
            self.finish(task, text)
        else:
            self.advance(task, "block")
            task.cause, task.result, task.private = f"{self.team.name(worker)} is blocked", text, False
            task.progress = text[:1_000]
        self.letters.reply(task, text if done else f"Blocked: {text}")

    def overrule(self, task: TaskRecord, text: str, cause: str, done: bool) -> None:
        """Closes or blocks a task on the word of its requester or the operator."""
        if not done:
            self._give_up_attempt(task, cause, wake=True)
            self.advance(task, "block")
            task.cause, task.told_at = cause, self.team.now
            return
        self.letters.withdraw(task, cause)
        if text or task.stage != "blocked":
            self.finish(task, text)
        else:  # it takes the worker's last words for the result
            self.finish(task, task.result or "", private=task.private)

    def reassign(self, task: TaskRecord, target: str, cause: str) -> None:
        self._give_up_attempt(task, cause, wake=True)
        self.advance(task, "reassign")
        task.target = target
        task.after = tuple(earlier.number for earlier in self.store.before(task) if earlier.stage != "cancelled")
        self._release(task)

    def lose(self, task: TaskRecord, cause: str, *, back: bool = False) -> None:
        """Deals with a task whose worker has gone, or is `back` without it.

        A role's task goes to another holder, and a planned one is sent again. The requester hears only if that leaves
        nobody to do it.
        """
        assert task.worker and task.target
        if task.stage == "replied":
            return self._conclude(task)
        if task.origin:  # a reader that reports no turns may well have dealt with it, and just not replied
            again = bool(task.role) and self.team.reports_turns(task.worker)
        else:
            again = bool(task.role) or not (task.prompt or self.team.has_left(task.worker))
        if not again or len(task.earlier) + 1 >= limits.TASK_ATTEMPTS:
            return self.block(task, cause)
        stranded = not back and self.team.health(task.target).state == "offline"
        worker = task.worker
        self._give_up_attempt(task, cause, wake=False)
        self.advance(task, "lose")
        if stranded:
            next_worker = f"another holder of {task.target}" if task.role else "it to come back"
            self.letters.no_answer(task, f"{cause}; {task.id} waits for {next_worker}", worker)
        return None

    def _give_up_attempt(self, task: TaskRecord, cause: str, *, wake: bool) -> None:
        self.letters.withdraw(task, "it was taken back, and comes again if it is still yours", wake=wake)
        if task.worker and task.stage != "sent":
            presence = self.team.presences.get(task.worker)
            branch = presence and presence.card.meta.get("branch")
            note = f"{self.team.name(task.worker)} had it, and {cause}. Check what is done already"
            note += f", on the branch {one_line(branch)}." if branch else "."
            note += f" Its last message:\n{quoted(task.progress)}" if task.progress else ""
            task.earlier = (*task.earlier[1 - limits.TASK_ATTEMPTS :], note)
        task.message = task.worker = task.waits_on = task.last_reply = task.progress = task.result = task.work = None
        task.prompt, task.private, task.reopenings = False, False, 0

    def _conclude(self, task: TaskRecord) -> None:
        """Takes the worker's early reply for its result."""
        worker, reply = task.worker, task.last_reply
        self.finish(task, task.result or "", "reply")
        task.answer = (worker, reply) if worker and reply else None

    # Mail

    def stored(self, message: Message, seq: int) -> None:
        """Takes in a DM or a role request. A request becomes a task, and its worker's reply moves it on."""
        sender = message.sender.id
        if not message.id or is_from_cotal(message) or self._is_own_letter(message):
            return
        if message.to and message.reply_to:
            task = self.store.by_message(message.to, message.reply_to, *self.team.addresses(sender))
            if task and seq > task.mail_seq and self._is_attempt_of(task, message.reply_to, sender):
                task.mail_seq = seq
                self._replied(task, message)
        elif message.to and not message.wants_reply:
            self._note_progress(message)
        if message.wants_reply and not self.store.by_message(sender, message.id, message.target):
            self._requested(message, seq)

    def _note_progress(self, note: Message) -> None:
        """Keeps a worker's last DM to a requester, for the next attempt. It can overtake the receipt that names it."""
        addresses = self.team.addresses(note.sender.id)
        theirs = self.store.requested.get(note.to or "", {}).keys() & self.store.under_way.keys()
        untaken = [task for task in theirs if task.worker is None and task.target in addresses]
        for task in [task for task in theirs if task.worker == note.sender.id] or (
            untaken if len(untaken) == 1 else []
        ):
            task.progress = note.text[:1_000]
            self.store.unsaved[task] = None

    def _is_own_letter(self, message: Message) -> bool:
        task = self.store.find(message.task or "")
        return task is not None and message.id.startswith(f"{task.id}-")

    def _is_attempt_of(self, task: TaskRecord, request: str, reader: str) -> bool:
        if task.message != request:
            return False
        return task.worker == reader if task.worker else task.target in self.team.addresses(reader)

    def _requested(self, message: Message, seq: int) -> None:
        now = self.team.now
        task = TaskRecord(
            number=self.store.last_number + 1,
            requester=message.sender.id,
            text=message.text,
            created=now,
            since=now,
            stage="ready",
            target=message.target,
            hops=bounded_hops(message.hops),
            origin=Origin(message.id, message.target, message.context_id, message.expires_at),
            mail_seq=seq,
        )
        self.store.insert(task)
        self._begin(task, message.id)

    def _replied(self, task: TaskRecord, reply: Message) -> None:
        if not task.is_open:  # the work that a follow-up began may have ended before its receipt was written
            task.last_reply = reply.id
            self.store.unsaved[task] = None
            return
        text = reply.own_text[:_RESULT_CHARS]
        task.worker, task.last_reply, task.progress = reply.sender.id, reply.id, text[:1_000]
        task.work = reply.work or task.work
        self.store.unsaved[task] = None
        if reply.interim == "acknowledgement":
            self.advance(task, "show")
            return
        event = _REPLY_EVENTS[reply.interim]
        if event == "reply":
            self.finish(task, text, event)
        else:
            self.advance(task, event)
            task.result, task.private = text, False
        if event == "block":
            task.cause, task.told_at = f"{self.team.name(task.worker)} asked a question", self.team.now
        if event != "early_reply":
            task.answer = (reply.sender.id, reply.id)

    # Receipts

    def marked(self, reader: str, mark: Mark, place: int) -> None:
        """Takes in a reader's word on a request. `place` rises from each mark to the next."""
        task = self.store.by_message(mark.sender, mark.id, *self.team.addresses(reader))
        if task is None or place <= task.mark_seq:
            return
        task.mark_seq = place
        if not self._is_attempt_of(task, mark.id, reader):
            if mark.state == "shown" and reader not in (task.worker, task.target):
                self.letters.call_off_latecomer(task, reader)
        elif mark.state == "shown":
            if self.advance(task, "show"):
                task.worker = reader
            elif task.stage == "cancelled":  # while this receipt was on its way
                self.letters.call_off(task, reader, "it was cancelled")
        elif mark.state in ("expired", "undeliverable"):
            self.undelivered(task, None if mark.state == "expired" else one_line(mark.cause or "refused"))
        elif task.worker and mark.last_reply in (task.last_reply or "", None):  # else a later reply has overtaken it
            self._turn_reported(task, mark)

    def undelivered(self, task: TaskRecord, cause: str | None) -> None:
        """Notes that a request will never be read: for this cause, or else because it has expired."""
        if task.stage == "sent" and cause:
            self.block(task, f"undeliverable, {cause}")
        elif task.stage == "sent":
            self.cancel(task, "it expired")
            self.letters.no_answer(task, "expired, not read in time")

    def _turn_reported(self, task: TaskRecord, mark: Mark) -> None:
        if mark.state == "reopened" and (task.is_open or (task.origin and not self.store.followers.get(task.number))):
            task.reopenings = task.reopenings + (task.stage == "blocked") if mark.unprompted else 0
            self.advance(task, "resume")
        elif mark.state == "concluded" and task.is_open:
            self._conclude(task)
        elif mark.state == "unanswered" and task.stage == "active":
            cause, words = one_line(mark.cause or ENDED_TURN), (mark.closing_words or "")[-CLOSING_CHARS:] or None
            task.work = mark.work or task.work
            if cause == ENDED_TURN and (mark.waits_on or self.subtasks(task)):
                self.advance(task, "delegate")
                task.waits_on, task.result, task.private = one_line(mark.waits_on or "") or None, words, bool(words)
            else:
                self.stopped(task, cause, words)

    def stopped(self, task: TaskRecord, cause: str, words: str | None) -> None:
        """Deals with a worker that is idle and has not answered. To the operator, its closing words are the answer."""
        answer = words if speaks_for_user(task.requester) else None
        is_planned = not (task.origin or task.prompt)
        if answer and not (is_planned or is_question(answer)):
            self.letters.withdraw(task, None)
            self.finish(task, answer, private=True)
            self.letters.reply(task, answer)
            return
        self._hand_back(task, cause, words)
        if task.reopenings > _RETOLD:
            return
        if answer:
            still_open = f'\n({task.id}, "{title(task, 40)}", is still open: `cotal tasks done {task.id}` closes it.)'
            self.letters.reply(task, answer + still_open if is_planned else answer)
        else:
            self.letters.no_answer(task, cause)

    def went_idle(self, task: TaskRecord) -> None:
        """Deals with a worker that is idle, although no receipt has said how its turn ended."""
        self._conclude(task) if task.stage == "replied" else self.block(task, ENDED_TURN)

    def restarted(self, worker: str, place: int) -> None:
        """Notes that a worker's connector is a new one, whose host is not in the turn that read its tasks.

        Only an earlier receipt shows that the old one read a task. Mail is taken in first, and may be the new one's.
        """
        for task in self.store.held_by(worker):
            if task.stage in ("active", "replied") and 0 < task.mark_seq < place:
                task.mark_seq = place
                self.lose(task, "was restarted before it answered", back=True)

    def subtasks(self, task: TaskRecord) -> list[TaskRecord]:
        """Returns the later tasks that its worker asked for and that are moving, so that their end will wake it."""
        return [
            later
            for later in self.store.requested.get(task.worker or "", ())
            if later.number > task.number
            and later.created >= task.began
            and later.target
            and later.stage not in ("waiting", "blocked")
            and not later.escalated
        ]
