"""Writes the mail that a task owes to its worker, its requester and the operator. It does no I/O."""

from msgspec.structs import replace

from cotal.features.tasks.states import Letter, TaskRecord
from cotal.features.tasks.store import TaskStore
from cotal.features.tasks.team import TeamState
from cotal.wire.authority import may_read_closing_words
from cotal.wire.messages import BACKGROUND, Message, Part
from cotal.wire.names import OPERATOR_ID, REGISTRY_ID
from cotal.wire.text import one_line, quoted

_BACKGROUND_CHARS = 12_000  # shared among the results that go with a task


def title(task: TaskRecord, most: int = 80) -> str:
    return one_line(task.text, most, escape=str)


class Letters:
    def __init__(self, store: TaskStore, team: TeamState) -> None:
        self._store = store
        self._team = team

    def _add(self, task: TaskRecord, letter: Letter) -> Letter:
        task.written += 1
        letter = replace(letter, id=letter.id or f"{task.id}-{task.written}")
        task.letters += (letter,)
        self._store.unsaved[task] = self._store.with_letters[task] = None
        return letter

    def may_read_result(self, task: TaskRecord, reader: str) -> bool:
        peers = self._team.by_id
        return not task.private or may_read_closing_words(peers[reader], peers.get(task.worker or ""))

    # To the worker

    def request(self, task: TaskRecord) -> None:
        assert task.message and task.target
        self._add(task, Letter("request", task.message, task.requester, task.target))

    def withdraw(self, task: TaskRecord, why: str | None, *, wake: bool = True) -> None:
        """Takes back the present attempt's request. A worker that has read it is told why, if there is a reason."""
        if task.message and task.target:
            task.letters = tuple(letter for letter in task.letters if letter.kind != "request")
            reader = task.target if task.stage == "sent" else task.worker or task.target
            self._add(task, Letter("withdrawal", task.message, task.requester, reader))
            if why and task.worker and task.stage != "sent":
                self.call_off(task, task.worker, why, wake=wake and task.stage != "blocked")

    def call_off(self, task: TaskRecord, worker: str, why: str, *, wake: bool = True) -> None:
        text = f'Stop work on {task.id} ("{title(task, 60)}"): {why}. This needs no reply.'
        self._aside(task, worker, text, wake=wake)

    def call_off_latecomer(self, task: TaskRecord, reader: str) -> None:
        """Stops a peer that read an attempt which was over. It gives no title, since anyone may claim that."""
        text = f"Stop work on {task.id}: it had been taken back when it reached you. This needs no reply."
        self._aside(task, reader, text, wake=True)

    # To the requester

    def reply(self, task: TaskRecord, text: str) -> None:
        """Passes on the worker's own words, as its DM."""
        if task.worker and task.worker != task.requester and self._team.gets_mail(task.requester):
            wake = task.is_open or not (task.batch and any(t.batch for t in self._store.requested[task.requester]))
            letter = Letter("reply", "", task.worker, task.requester, text, wake, final=not task.is_open)
            task.answer, task.told_at = (task.worker, self._add(task, letter).id), self._team.now

    def no_answer(self, task: TaskRecord, cause: str, worker: str | None = None) -> None:
        """Tells the requester why no result is coming as things stand."""
        who = self._team.name(worker or task.worker or task.target or "anyone")
        text = f'No answer from {who} to your request "{title(task, 60)}": {cause}.'
        words = task.stage == "blocked" and task.private and task.result
        if words and self._team.gets_mail(task.requester) and self.may_read_result(task, task.requester):
            text += f"\nThe closing words of {who}:\n{quoted(words)}"
        if task.stage == "blocked":
            how = "`cotal tasks`" if task.requester == OPERATOR_ID else "cotal_task"
            text += f"\n{task.id} is your move: DM its worker to go on, or use {how} (done, reassign or cancel)."
        self.notice(task, text)

    def notice(self, task: TaskRecord, text: str) -> None:
        task.told_at = self._team.now
        self._store.unsaved[task] = None
        if self._team.gets_mail(task.requester):
            task.answer = (REGISTRY_ID, self._add(task, Letter("notice", "", REGISTRY_ID, task.requester, text)).id)

    # To the operator

    def escalate(self, tasks: list[TaskRecord], cause: str, whereabouts: str) -> None:
        """Tells the operator, in one notice, of the stuck tasks of one requester."""
        for stuck in tasks:
            stuck.escalated = True
            self._store.unsaved[stuck] = None
        task, more = tasks[0], f" and {len(tasks) - 1:,} more" if len(tasks) > 1 else ""
        text = (
            f'{task.id} ("{title(task, 60)}") is stuck: {cause}. {self._team.name(task.requester)} asked for it{more}, '
            f"and {whereabouts}. See `cotal tasks show {task.id}`, then reassign, close or cancel it."
        )
        self._add(task, Letter("notice", "", REGISTRY_ID, OPERATOR_ID, text))

    def _aside(self, task: TaskRecord, to: str, text: str, *, wake: bool) -> None:
        if self._team.gets_mail(to):
            self._add(task, Letter("aside", "", REGISTRY_ID, to, text, wake))

    # On the wire

    def message(self, task: TaskRecord, letter: Letter) -> Message:
        """Makes the message for any letter but a withdrawal."""
        to_role, origin = letter.to.startswith("@"), task.origin
        message = Message(
            id=letter.id,
            ts=self._team.now,
            sender=self._team.by_id[letter.sender].sender,
            parts=(Part("text", letter.text),),
            to=None if to_role else letter.to,
            to_service=letter.to[1:] if to_role else None,
            wake=letter.wake,
            task=task.id,
            hops=task.hops + 1,  # asking again can be a loop
        )
        context = (origin and origin.context) or task.request
        if letter.kind == "request":
            background = (Part(BACKGROUND, text),) if (text := self.background(task)) else ()
            parts, expires = (Part("text", task.text), *background), origin and origin.expires
            return replace(
                message, parts=parts, wants_reply=True, context_id=context, expires_at=expires, hops=task.hops
            )
        if letter.kind == "aside":
            return message
        if letter.kind == "reply" and task.work and letter.final:
            message = replace(message, parts=(*message.parts, task.work.part))
        return replace(message, reply_to=task.request, context_id=context, interim=None if letter.final else "question")

    def background(self, task: TaskRecord) -> str:
        """Quotes the results of the tasks that it comes after, and what is known of earlier attempts."""
        before, lines = self._store.before(task), []
        room = _BACKGROUND_CHARS // max(len(before), 1)
        for earlier in before:
            by = f", by {self._team.name(earlier.worker)}" if earlier.worker else ""
            result, work = earlier.result or "", f" ({earlier.work})" if earlier.work else ""
            rest = f"\nThe rest: cotal_task show {earlier.id}." if len(result) > room else ""
            lines.append(f'Result of {earlier.id} "{title(earlier, 60)}"{by}{work}:\n{quoted(result[:room])}{rest}')
        return "\n".join([*lines, *(f"Earlier attempt: {attempt}" for attempt in task.earlier)])
