"""What a host adapter drives. The adapter reports events and shows pages; presence and wakes follow from them."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable, Iterable
from typing import NamedTuple, Self

from cotal.agent.mirror import Mirror
from cotal.agent.peer import Peer
from cotal.features.claims.client import WriteGuard
from cotal.inbox.loops import is_work
from cotal.inbox.mail import Mail
from cotal.inbox.notices import carry_on, is_carry_on
from cotal.inbox.paging import Page
from cotal.inbox.wakes import WakePolicy, is_outage
from cotal.mesh.tasks import Tasks, log, wait_for
from cotal.wire import limits
from cotal.wire.durations import now_ms
from cotal.wire.errors import CotalError
from cotal.wire.health import TURN_FAILED
from cotal.wire.presence import Status
from cotal.wire.text import one_line

WAKE_NOT_CONFIRMED = "wake not confirmed"
PAUSED = "The operator has paused this agent, so end the turn now. It is woken when they run `cotal unpause`."
_BRAKE = "paused"
_VISIBLE_AFTER_ATTEMPTS = 4


class Wake(NamedTuple):
    text: str  # numbered, because hosts drop repeats; it holds nothing that a peer wrote
    mail: Mail  # the first of the mail that it is for


Waker = Callable[[Wake], Awaitable[None]]


class Session:
    """Use it in `async with`, inside its peer's block.

    `wake` asks the host to start a turn; an OSError or CotalError from it counts as a lost wake. With `steers` it is
    also called at once for each new directed message in the middle of a turn, for hosts that have no hook there.
    """

    def __init__(self, peer: Peer, wake: Waker | None = None, *, steers: bool = False, mirrors: bool = False) -> None:
        self.peer = peer
        self.tasks = Tasks()
        self.busy = False
        self.holds: set[str] = set()  # reasons not to wake
        self._wake = wake
        self._steers = steers
        self._mirror = Mirror(peer, self.tasks) if mirrors else None
        self._policy = WakePolicy()
        self._wakes = self._woke_at = 0
        self._reports_turns = False
        self._failure: str | None = None
        self._activity: str | None = None
        self._tool: str | None = None
        self._stirred = asyncio.Event()
        peer.on_change.append(self._stirred.set)
        peer.free = self._is_free
        peer.loops.on_release.append(self._try_afresh)
        peer.brake.on_change.append(self._follow_brake)
        peer.beacon.set(wakeable=wake is not None)
        peer.marker.begin()
        self._writes = WriteGuard(peer)
        self._summoned = False  # the next turn will be one that we asked for
        self._halted = False  # this turn is ending because of a pause

    async def __aenter__(self) -> Self:
        await self.tasks.__aenter__()
        self._follow_brake()
        if self._wake:
            self.tasks.start(self._keep_waking(self._wake))
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        await self.tasks.__aexit__(kind, error, traceback)

    # Events from the host

    def started(self, *, model: str | None = None, conversation: str | None = None, fresh: bool = True) -> None:
        """A conversation began, or was cleared. After a compaction it is not `fresh`, and the task goes on."""
        if model and not self.peer.identity.persona.model:
            self.peer.set_meta(model=one_line(model))
        if conversation:
            self.peer.beacon.set(conversation=conversation)
        if fresh:
            self.peer.reset_attention()
            self.peer.drop(is_carry_on)
            self.peer.beacon.set(blank=True, unfinished=False)
            self._activity = self._failure = None
            self._policy.succeeded()
            self._enter("idle")

    def turn_started(self) -> None:
        if not self.busy:
            if not self._summoned:  # so a person began it
                self.peer.loops.chain.break_off()
            self._summoned = self._halted = False
        self._tool = None
        self.peer.beacon.set(blank=False, unfinished=True)
        self._enter("working")

    def tool_started(self, what: str) -> None:
        """`what` is one line, such as "Bash: git push". A later `blocked` names it."""
        self._tool = what
        if is_work(what):
            self.peer.marker.worked()
            self.peer.loops.chain.break_off()
        self.progressed()

    async def before_write(self, paths: Iterable[str], cwd: str | None = None, *, stops: bool = True) -> str | None:
        """Call before a tool writes files. Gives the text to stop the write with, or None. It never raises.

        A host that cannot hold the write back passes `stops=False`, and gets a warning for its model.
        """
        return await self._writes.check(paths, cwd, stops=stops)

    def progressed(self) -> None:
        """Any sign that the turn is going on, such as a finished tool call or an answered dialog."""
        if self.busy and self.peer.beacon.presence.status != "waiting":
            self.peer.beacon.note(active_at=now_ms())
        else:
            self._enter("working")

    def blocked(self, what: str | None = None) -> None:
        """The host waits for a person. Without `what`, it is about the tool that started last."""
        self._enter("waiting", what or self._tool)

    def unblocked(self, *, in_turn: bool) -> None:
        """The dialog has closed. It may have been up with no turn going on, as a background subagent's can."""
        if in_turn:
            self.progressed()
        else:
            self.turn_ended()

    def turn_ended(self, closing_words: str = "") -> None:
        self._failure = self._tool = None
        if not self._halted:
            self.peer.turns.end("done")
            hope = "; it waits on a request of its own, and may answer later" if self.peer.marker.awaited else ""
            self._turn_over(f"ended its turn without answering{hope}", closing_words)
            self.peer.beacon.set(unfinished=False)
        self._enter("idle")

    def turn_failed(self, reason: str) -> None:
        self._failure, self._tool = f"{TURN_FAILED}: {one_line(reason, 120)}", None
        if self._wake and is_outage(reason):
            self._failure += " (it will be retried)"
            self._carry_on("a rate limit or a network fault")
            self._policy.met_outage(time.monotonic(), random.random())
        else:
            self.peer.turns.end("blocked", self._failure)
            self._policy.failed(time.monotonic())
        self._turn_over(self._failure)
        self.peer.beacon.note(fault_since=now_ms())  # also when it fails again in the same words
        self._enter("idle")

    def interrupted(self) -> None:
        """The person stopped the turn, or the adapter did as `halts` told it to."""
        self._tool = None
        if not self._halted:
            self._turn_over("its turn was interrupted")
            self._policy.failed(time.monotonic())
            self.peer.beacon.set(unfinished=False)
        self._enter("idle")

    def _turn_over(self, cause: str, closing_words: str = "") -> None:
        self.peer.marker.turn_over(cause, closing_words)
        self.peer.loops.turn_ended()

    def _enter(self, status: Status, activity: str | None = None) -> None:
        self._reports_turns = True
        self.busy = status != "idle"
        shown = one_line(activity, limits.ACTIVITY_CHARS) if activity else self._activity
        self.peer.beacon.note(active_at=now_ms())
        self.peer.beacon.set(status=status, activity=shown)
        self._reconsider()

    def declare(self, status: Status | None, activity: str | None) -> None:
        """What the agent says of itself. It stands until the host's next event."""
        if activity is not None:
            self._activity = one_line(activity, limits.ACTIVITY_CHARS) or None
            self.peer.beacon.set(activity=self._activity)
        if status:
            self.busy = self.busy if self._reports_turns else status == "working"
            self.peer.beacon.set(status=status)
        self._reconsider()

    def mirror(self, entry: str) -> None:
        """Adds to the agent's transcript, if it has one. Leave out mail and what the cotal tools carry."""
        if self._mirror and entry.strip():
            self._mirror.add(entry)

    # The brake. At each tool boundary an adapter calls whichever of these two its host allows.

    def halts(self) -> bool:
        """Whether to end the turn here. If so, the model is told to carry on once the pause is over."""
        if self.peer.brake.applied:
            self._halted = True
            self._carry_on("a pause, which is now over")
        return self.peer.brake.applied

    async def wait_out_pause(self) -> None:
        """For a host that waits for our answer as long as it takes. The model never learns of the pause."""
        if self.peer.brake.applied:
            self.peer.beacon.set(status="idle")
            await self.peer.brake.released.wait()
            self.peer.beacon.set(status="working" if self.busy else "idle", active_at=now_ms())

    def _follow_brake(self) -> None:
        if self.peer.brake.applied:
            self.hold(_BRAKE)
        else:
            self.lift(_BRAKE)

    def _carry_on(self, cause: str) -> None:
        self.peer.drop(is_carry_on)
        self.peer.inbox.add(carry_on(self.peer.beacon.presence.card.id, cause, now_ms()))
        self.peer.changed()

    # Mail for the host to show

    def offer(self, size: int, *, mid_turn: bool = False) -> Page | None:
        """Leases a page of at most `size` bytes. Every page must be confirmed or released."""
        if self.peer.brake.applied:
            return None
        joined = self.peer.joined
        page = self.peer.inbox.inject(
            size, beyond=joined.mailbox.backlog if joined and not mid_turn else 0, mid_turn=mid_turn
        )
        if page:
            self.peer.inbox.lease(page)
        return page

    def confirm(self, page: Page) -> None:
        """The host has proved that the agent's own model got the page."""
        inbox = self.peer.inbox
        head = next(iter(inbox.automatic()), None)
        self._policy.succeeded()
        self._failure = None
        self.peer.shown(inbox.confirm(page), head)
        self._reconsider()

    def release(self, page: Page) -> None:
        """The page did not reach the model, or may not have. Its mail will be offered again."""
        self.peer.inbox.release(page)
        self._reconsider()

    # Wakes

    def hold(self, reason: str) -> None:
        """Nothing wakes the host, and it takes no role request, until each reason has been lifted."""
        self.holds.add(reason)
        self._reconsider()

    def lift(self, reason: str) -> None:
        self.holds.discard(reason)
        self._reconsider()

    @property
    def fault(self) -> str | None:
        unconfirmed = self._policy.attempts >= _VISIBLE_AFTER_ATTEMPTS and not self.busy
        return self._failure or (WAKE_NOT_CONFIRMED if unconfirmed else None)

    def _is_free(self) -> bool:
        """An agent that cannot be woken takes a role request only when it asks for mail."""
        return self._wake is not None and not self.busy and not self.holds and self.fault is None

    def _try_afresh(self) -> None:
        if self._failure and not self.busy:
            self._carry_on("a failure")
        self._policy.succeeded()
        self._reconsider()

    def _reconsider(self) -> None:
        self.peer.beacon.set(fault=self.fault)
        self._stirred.set()
        if joined := self.peer.joined:
            joined.mailbox.reconsider()
            if self.holds or self.fault:
                self.tasks.start(joined.mailbox.give_back())

    async def _keep_waking(self, wake: Waker) -> None:
        """Wakes follow from unread mail and not from its arrival, so one that is lost is simply tried again."""
        policy = self._policy
        while True:
            self._stirred.clear()
            self.peer.loops.check(busy=self.busy)
            asleep = self.holds or (self.busy and not self._steers)
            waking = [] if asleep else self.peer.inbox.waking(busy=self.busy)
            fresh = [mail for mail in waking if not mail.nudged]
            wait = policy.due() - time.monotonic()
            if self.busy or (self._steers and not self._reports_turns and fresh and fresh[-1].arrival != "chatter"):
                waking, wait = fresh, 0
            elif policy.exhausted and not any(mail.received > self._woke_at for mail in waking):
                waking = []
            if not waking or wait > 0:
                await wait_for(self._stirred, wait if waking else None)
                continue
            for mail in waking:
                mail.nudged = True
            if not self.busy:
                policy.woke(time.monotonic())
            self._wakes, self._woke_at = self._wakes + 1, now_ms()
            self._summoned = True
            try:
                await wake(Wake(f"cotal: new mail (wake {self._wakes})", waking[0]))
            except (OSError, CotalError) as error:
                log.info("A wake was lost, and is tried again: %s", error)
            self._reconsider()
