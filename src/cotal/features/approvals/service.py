"""Passes the operator's decision to an agent's connector, and keeps the record of it."""

from cotal.features.approvals.contract import (
    APPLY_DECISION,
    DECIDE,
    LIST_DECISIONS,
    Decision,
    DecisionQuery,
    DecisionRecord,
    DecisionRecords,
)
from cotal.mesh.services import Service
from cotal.mesh.tables import Table
from cotal.registry.service import Registry
from cotal.wire import limits
from cotal.wire.authority import may_steer
from cotal.wire.durations import now_ms
from cotal.wire.errors import CotalError
from cotal.wire.messages import new_id
from cotal.wire.names import name_key

_REPLY_CHARS = 400_000  # of details in one reply, which must fit in a message


class ApprovalsService(Service):
    def __init__(self, registry: Registry) -> None:
        self.handlers = {DECIDE: self.decide, LIST_DECISIONS: self.list_decisions}
        self._client = registry.client
        self._principals = registry.principals
        link, days = registry.client.link, limits.HISTORY_DAYS
        self._records = Table(link, registry.admin, "decisions", DecisionRecord, days=days)

    async def decide(self, caller: str, decision: Decision) -> DecisionRecord:
        person, agent = self._principals.get(caller), self._principals.named(decision.agent)
        if not may_steer(person, agent):
            raise CotalError(f"Only {agent.name}'s own operator answers its approvals.", "permission-denied")
        if decision.allow and decision.reason:
            raise CotalError("A reason goes only with a denial: send the agent a message instead.")
        try:
            approval = await self._client.call(APPLY_DECISION, decision, instance=agent.id)
        except CotalError as error:
            if error.nobody_listens:
                raise CotalError(
                    f"{agent.name} cannot be reached: see `cotal doctor {agent.name}`.", error.code
                ) from None
            raise
        record = DecisionRecord(
            ts=now_ms(),
            agent=agent.name,
            by=person.name,
            approval=approval,
            allow=decision.allow,
            reason=decision.reason,
            answers=decision.answers,
        )
        try:
            await self._records.put(f"{agent.owner}.{new_id()}", record)
        except CotalError as error:
            raise CotalError(
                f"{agent.name} has the answer, but it is not on record. {error}", error.code, "executed"
            ) from None
        return record

    async def list_decisions(self, caller: str, query: DecisionQuery) -> DecisionRecords:
        owner, room = self._principals.get(caller).owner, _REPLY_CHARS
        newest_first: list[DecisionRecord] = []
        for key, record in reversed((await self._records.load()).items()):
            if key.startswith(f"{owner}.") and name_key(query.agent or record.agent) == name_key(record.agent):
                if len(newest_first) >= query.limit or (room := room - len(record.approval.details)) < 0:
                    break
                newest_first.append(record)
        return DecisionRecords(decisions=tuple(reversed(newest_first)))


SERVICE = ApprovalsService
