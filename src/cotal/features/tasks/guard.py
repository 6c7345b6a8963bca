"""Keeps every open task somebody's move, and speaks up when that party cannot make it. It does no I/O.

The requester hears first, and the operator if the requester then does nothing. Each new trouble is told anew.
"""

from cotal.features.receipts.contract import ENDED_TURN
from cotal.features.tasks.board import Board
from cotal.features.tasks.contract import Move
from cotal.features.tasks.states import TaskRecord
from cotal.wire.authority import speaks_for_user
from cotal.wire.health import TURN_FAILED
from cotal.wire.names import OPERATOR, OPERATOR_ID
from cotal.wire.presence import LATE_SECONDS

_MOVING = ("sent", "active", "replied")  # their end will wake the requester
_RECONNECT_MS = 2_000  # a worker that has lost its link has this long to come back before its task is taken from it


def _why_stuck(task: TaskRecord) -> str | None:
    return task.cause or task.trouble or ("it has no assignee" if task.target is None else None)


def _is_guarded(task: TaskRecord) -> bool:
    """Returns whether the operator may yet have to be told of it."""
    return not (task.escalated or speaks_for_user(task.requester))


class Guard:
    def __init__(self, board: Board) -> None:
        self._board = board
        self._store = board.store
        self._team = board.team
        self._absent: dict[str, int] = {}  # workers, and when they were first found offline

    @property
    def has_work(self) -> bool:
        """Whether the mere passing of time can call for another review."""
        return any(task.stage not in ("blocked", "ready") or task.role or _is_guarded(task) for task in self._watched())

    def _watched(self) -> list[TaskRecord]:
        """Returns the tasks that are under way, and one for each requester that has left some unassigned."""
        return [*self._store.under_way, *(next(iter(tasks)) for tasks in self._store.unassigned.values() if tasks)]

    def review(self) -> None:
        """Acts on the time and on presence, and then sends what is ready."""
        absent = {task.worker for task in self._store.under_way if task.worker}
        absent = {worker for worker in absent if self._team.health(worker).state == "offline"}
        self._absent = {worker: self._absent.get(worker, self._team.now) for worker in absent}
        for task in list(self._store.under_way):
            self._check_worker(task)
        self._board.dispatch()
        moving = {task.requester for task in self._store.under_way if task.stage in _MOVING and not task.trouble}
        neglected: dict[str, list[TaskRecord]] = {}
        for task in self._watched():
            if _is_guarded(task) and task.requester not in moving and self._is_neglected(task):
                neglected.setdefault(task.requester, []).append(task)
        for requester, tasks in neglected.items():
            self._board.letters.escalate(tasks, _why_stuck(tasks[0]) or "", self._whereabouts(requester))

    def _overdue(self, *moments: int | None) -> bool:
        return self._team.now - max(moment or 0 for moment in moments) >= self._team.policy.stuck_ms

    # The worker's move

    def _check_worker(self, task: TaskRecord) -> None:
        worker = task.worker
        if task.stage == "sent":
            self._check_unread(task)
        elif worker and self._is_gone(worker):
            cause = f"exited, {self._team.health(worker).cause}"
            if task.stage == "blocked":
                if task.role and not task.origin and len(task.earlier) < 2:
                    self._board.lose(task, cause)
            elif task.stage == "delegated" and not (task.role or self._team.has_left(worker)):
                self._check_health(task, worker)  # what it waits for will wake it, once it is back
            else:
                self._board.lose(task, cause)
        elif worker and task.stage != "blocked" and worker not in self._absent and not self._team.is_person(worker):
            self._check_health(task, worker)

    def _is_gone(self, worker: str) -> bool:
        if self._team.has_left(worker):
            return True
        if worker not in self._absent or self._team.is_person(worker) or not self._team.gets_mail(worker):
            return False
        presence = self._team.presences.get(worker)
        # After a sleep or a restart of this machine, everybody's heartbeat is old until their next one.
        grace = _RECONNECT_MS if presence and presence.status == "offline" else LATE_SECONDS * 1000
        return self._team.by_id[worker].key is None or self._team.now - self._absent[worker] >= grace

    def _check_unread(self, task: TaskRecord) -> None:
        team, target = self._team, task.target or ""
        if task.origin and task.origin.expires and task.origin.expires <= team.now:
            return self._board.undelivered(task, None)
        if task.prompt and (team.has_left(target) or team.by_id[target].key is None):
            return self._board.cancel(task, "its agent ended before it had begun")  # which its launcher reports
        if task.prompt and team.now - task.since < self._longest_silence:
            return None
        if not task.role and team.has_left(target):
            return self._board.undelivered(task, "its reader has left the mesh for good")
        if team.is_person(target):
            return None
        state, since, cause = team.health(target)
        if cause:
            # An exit or a failed turn since the request is the end of it. Anything else may yet pass.
            ended = (since or 0) > task.since and (state == "offline" or cause.startswith(TURN_FAILED))
            cause = f"exited, {cause}" if ended and state == "offline" else cause
            if ended or self._overdue(since, task.since):
                self._report(task, f"{cause}; it is unread, and stays queued")
        elif self._overdue(task.since) and not team.can_be_woken(target):
            self._report(task, "online, but cannot be woken; it is unread, and stays queued")
        elif state != "progressing" and team.now - max(since or 0, task.since) >= self._longest_silence:
            self._report(task, "online, but has not read it")
        else:
            self._report(task, None)
        return None

    @property
    def _longest_silence(self) -> int:
        return max(self._team.policy.stalled_ms, 10 * self._team.policy.stuck_ms)

    def _check_health(self, task: TaskRecord, worker: str) -> None:
        team = self._team
        _, since, cause = team.health(worker)
        idle_since = team.idle_since(worker)
        if cause:
            if self._overdue(since, task.since):
                self._report(task, f"{cause}; it was read")
        elif idle_since is None:
            self._report(task, None)
        elif task.stage == "delegated":
            self._check_third_peer(task, idle_since)
        elif team.reports_turns(worker):  # the end of its turn was never reported, as after /clear
            if self._overdue(idle_since + _RECONNECT_MS, task.since + _RECONNECT_MS):
                self._board.went_idle(task)
        elif team.now - max(idle_since, task.since) >= self._longest_silence:
            self._report(task, "has read it, and gives no sign of work")

    def _check_third_peer(self, task: TaskRecord, idle_since: int) -> None:
        peer, team = task.waits_on, self._team
        if self._board.subtasks(task):
            return self._report(task, None)
        peer_idle_since = team.idle_since(peer) if peer else 0
        if peer and peer_idle_since is None and not team.health(peer).cause:
            return self._report(task, None)
        if self._overdue(idle_since, peer_idle_since, task.since, self._board.last_result.get(task.worker or "")):
            cause = f"waits for {team.name(peer)}, who has not answered" if peer else ENDED_TURN
            self._board.stopped(task, cause, task.result if task.private else None)
        return None

    def _report(self, task: TaskRecord, trouble: str | None) -> None:
        """Tells the requester of a trouble that may pass, once for as long as it lasts."""
        if trouble != task.trouble:
            task.trouble, task.escalated = trouble, False
            self._store.unsaved[task] = None
            if trouble is None:
                task.answer = task.told_at = None
            elif task.answer and task.told_at is None:  # it was told when the last attempt's worker left
                task.told_at = self._team.now
            else:
                self._board.letters.no_answer(task, trouble)

    # The requester's move

    def _is_neglected(self, task: TaskRecord) -> bool:
        """Returns whether a task is its requester's move, and the requester has gone or has long been idle."""
        requester, team = task.requester, self._team
        if _why_stuck(task) is None:
            return False
        _, since, hindrance = team.health(requester)
        idle_since = (since or 0) if hindrance else team.idle_since(requester)
        return team.has_left(requester) or (
            idle_since is not None and self._overdue(idle_since, task.since, task.told_at)
        )

    def _whereabouts(self, requester: str) -> str:
        if not self._team.gets_mail(requester):
            return "has left" if self._team.has_left(requester) else "has not acted"
        state, _, hindrance = self._team.health(requester)
        return f"is {state if hindrance else 'idle'}"

    # Whose move it is

    def move(self, task: TaskRecord) -> Move | None:
        """Returns who has to act next. Only a task that has ended is nobody's move."""
        team, since = self._team, task.since
        if not task.is_open:
            return None
        if task.stage == "waiting":
            return Move(party="task", who=next(t.id for t in self._store.before(task) if t.is_open), since=since)
        why = _why_stuck(task)
        if task.worker and task.stage != "blocked":
            state, began, cause = team.health(task.worker)
            if state in ("blocked", "paused", "held"):
                return Move(party="operator", who=OPERATOR, since=max(since, began or 0), why=cause)
        if why and (task.escalated or speaks_for_user(task.requester)):
            return Move(party="operator", who=OPERATOR, since=since, why=why)
        if why or task.target is None:
            return Move(party="requester", who=team.name(task.requester), since=task.told_at or since, why=why)
        if task.stage == "delegated" and team.idle_since(task.worker or "") is not None:
            subtask = next(iter(self._board.subtasks(task)), None)
            if peer := (subtask.worker or subtask.target) if subtask else task.waits_on:
                return Move(party="peer", who=team.name(peer), since=since, why=f"on {subtask.id}" if subtask else None)
        who = task.worker or task.target
        why = {"ready": "its turn has not come", "sent": "not read yet"}.get(task.stage)
        return Move(party="operator" if who == OPERATOR_ID else "worker", who=team.name(who), since=since, why=why)
