"""Assembles the registry's side of receipts."""

import time

from cotal.features.needs.contract import LOOP_NOTICE
from cotal.features.receipts import contract
from cotal.features.receipts.delivery import DeliveryReports
from cotal.features.receipts.ledger import MailLedger
from cotal.features.receipts.replies import Replies
from cotal.mesh.services import Service
from cotal.registry.service import Registry
from cotal.system.quoting import shell_quote
from cotal.wire.messages import new_id
from cotal.wire.names import OPERATOR_ID
from cotal.wire.policy import SET_POLICY
from cotal.wire.subjects import Stream

_LOOP_NOTICE_SECONDS = 5


class ReceiptsService(Service):
    def __init__(self, registry: Registry) -> None:
        client, principals, index = registry.client, registry.principals, registry.index
        self._registry = registry
        self._loop_reported: dict[str, float] = {}
        ledger = MailLedger(principals)
        index.derived.append(ledger)
        index.takers[Stream.RECEIPT] = ledger.add_marks
        registry.retention.on_old_mail.append(ledger.add_old_mail)
        self.reports = reports = DeliveryReports(client, principals, index, ledger)
        self.replies = replies = Replies(client, registry.admin, reports, ledger)
        self.handlers = {
            SET_POLICY: reports.set_policy,
            contract.RECEIPTS: reports.receipts,
            contract.STUCK: reports.stuck,
            contract.COLLECT_REPLY: replies.collect_reply,
            contract.MARK_READ: replies.mark_read,
            contract.WITHDRAW_NOTICE: replies.withdraw_notice,
            contract.REPORT_LOOP: self.report_loop,
        }

    async def load(self) -> None:
        self.reports.policy = await self._registry.client.directory.policy()

    async def report_loop(self, caller: str, loop: contract.LoopReport) -> None:
        """Tells the operator that loop control holds an agent's wakes."""
        if time.monotonic() <= self._loop_reported.get(caller, 0):
            return
        self._loop_reported[caller] = time.monotonic() + _LOOP_NOTICE_SECONDS
        principals, name = self._registry.principals, self.reports.name(caller)
        peers = ", ".join(principals.by_id[peer].name for peer in loop.peers[:5] if peer in principals.by_id)
        await self._registry.outbox.dm(
            principals.get(OPERATOR_ID),
            f"{name} and {peers} have woken each other {loop.turns} times with no other work and no word from you. "
            f"Further wakes of {name} are held, and its mail is kept. "
            f"To let them go on: cotal wake {shell_quote(name)}",
            id=LOOP_NOTICE + new_id(),
        )


SERVICE = ReceiptsService
