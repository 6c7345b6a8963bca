"""Loop control in a running peer: it stamps what the peer sends, and tells the operator when wakes are held."""

import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from msgspec.structs import replace

from cotal.features.receipts import contract as receipts
from cotal.inbox.loops import Chain
from cotal.inbox.mail import Mail
from cotal.mesh.tasks import log
from cotal.wire import control
from cotal.wire.commands import Nothing
from cotal.wire.durations import now_ms
from cotal.wire.errors import CotalError
from cotal.wire.health import TURN_FAILED

if TYPE_CHECKING:
    from cotal.agent.peer import Peer

_COLD_SECONDS = 600  # what a peer says this long after it last read mail is no answer to it


class LoopGuard:
    def __init__(self, peer: "Peer") -> None:
        self.chain = Chain()
        self.counts = True  # False for a peer that has no model, and so no turns
        self.on_release: list[Callable[[], None]] = []
        self._peer = peer
        self._heard_at = 0.0
        self._heard_early: set[Mail] = set()

    def heard(self, mail: Mail) -> None:
        if mail in self._heard_early:
            self._heard_early.remove(mail)
        elif self.counts and mail.arrival != "history" and not mail.recalled:
            self._heard_at = time.monotonic()
            self.chain.heard(mail.message)

    def hops(self) -> int:
        """Mail that the host was given counts, although the host may not vouch for it until after the answer."""
        for mail in self._peer.inbox.held.values():
            if mail.leased and mail not in self._heard_early:
                self.heard(mail)
                self._heard_early.add(mail)
        return self.chain.hops if time.monotonic() - self._heard_at < _COLD_SECONDS else 0

    def turn_ended(self) -> None:
        self._heard_early.clear()
        self.chain.turn_ended()

    def check(self, *, busy: bool) -> None:
        """Call whenever the inbox or the host's state has changed. A host in a turn is not waiting for a wake."""
        peer = self._peer
        held = [mail for mail in peer.inbox.looping() if not mail.leased]
        if not held:
            peer.beacon.set(held_since=None)
        elif not busy and peer.beacon.presence.held_since is None:
            peer.beacon.set(held_since=now_ms())
            senders = tuple(dict.fromkeys(mail.message.sender.id for mail in held))
            peer.tasks.start(self._report(receipts.Loop(peers=senders, turns=peer.inbox.loop_limit)))

    async def _report(self, loop: receipts.Loop) -> None:
        try:
            await (await self._peer.ready()).client.call(receipts.REPORT_LOOP, loop)
        except CotalError as error:
            log.warning("Wakes are held by loop control, and only the roster shows it: %s", error)

    async def release(self, caller: str, _: Nothing) -> control.Woken:
        held, fault = self._peer.inbox.looping(), self._peer.beacon.presence.fault or ""
        for mail in held:
            mail.message = replace(mail.message, hops=0)
        self.chain.break_off()
        for callback in self.on_release:
            callback()
        return control.Woken(released=len(held), unread=self._peer.unread, continued=fault.startswith(TURN_FAILED))
