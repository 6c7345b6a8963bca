"""Assembles the registry's side of receipts."""

from cotal.features.receipts import contract
from cotal.features.receipts.delivery import DeliveryReports
from cotal.features.receipts.followup import FollowUp
from cotal.features.receipts.ledger import MailLedger
from cotal.features.receipts.replies import Replies
from cotal.mesh.services import Service
from cotal.registry.service import Registry
from cotal.wire.policy import SET_POLICY
from cotal.wire.subjects import Stream


class ReceiptsService(Service):
    def __init__(self, registry: Registry) -> None:
        client, principals, index, histories = registry.client, registry.principals, registry.index, registry.histories
        self._directory = client.directory
        self.ledger = ledger = MailLedger(principals)
        index.derived.append(ledger)
        index.takers[Stream.RECEIPT] = ledger.add_marks
        registry.retention.on_old_mail.append(ledger.add_old_mail)
        self.reports = reports = DeliveryReports(client, principals, index, ledger)
        self._follow_up = FollowUp(client, principals, index, histories, reports, ledger, registry.outbox)
        replies = Replies(client, registry.admin, histories, reports, ledger)
        self.handlers = {
            SET_POLICY: reports.set_policy,
            contract.RECEIPTS: reports.receipts,
            contract.STUCK: reports.stuck,
            contract.OPEN_QUESTIONS: replies.open_questions,
            contract.AWAIT_REPLY: replies.await_reply,
            contract.COLLECT_REPLY: replies.collect_reply,
            contract.MARK_READ: replies.mark_read,
            contract.REPORT_LOOP: self._follow_up.report_loop,
        }

    async def load(self) -> None:
        self.reports.policy = await self._directory.policy()

    async def run(self) -> None:
        await self._follow_up.run()


SERVICE = ReceiptsService
