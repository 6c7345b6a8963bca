"""An agent's side of approvals: it keeps the host's open requests, and hands the operator's answers to the host."""

import difflib
from collections.abc import Awaitable, Callable, Hashable, Mapping
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from cotal.agent.peer import Peer
from cotal.features.approvals.contract import APPLY_DECISION, LIST_APPROVALS, Approval, Approvals, Decision
from cotal.inbox.presence import Activity
from cotal.inbox.state import PeerState
from cotal.mesh.endpoints import Handlers
from cotal.wire.authority import is_registry, may_steer
from cotal.wire.commands import Nothing
from cotal.wire.durations import now_ms
from cotal.wire.errors import CotalError
from cotal.wire.messages import new_id
from cotal.wire.text import one_line, plural

# Gives a decision to the host. It raises a CotalError with the code `not-found` if the host has had its answer.
AnswerHost = Callable[[Decision], Awaitable[object]]

_LONGEST_CHARS = 200_000


class _OpenApproval(NamedTuple):
    approval: Approval
    answer: AnswerHost | None


def unified_diff(path: str, old: str, new: str) -> str:
    """Returns an edit as the details of an approval."""
    before, after = (text.removesuffix("\n").split("\n") if text else [] for text in (old, new))
    return "\n".join(difflib.unified_diff(before, after, path, path, lineterm="")) or f"--- {path}\n+++ {path}"


def describe_arguments(arguments: Mapping[str, object]) -> str:
    """Returns each argument that has a value, whole and on a line of its own."""
    given = {name: value for name, value in arguments.items() if value not in (None, "") and value is not False}
    return "\n".join(
        f"{name}: {value if isinstance(value, str) else msgspec.json.encode(value).decode()}"
        for name, value in given.items()
    )


def denial(decision: Decision) -> str:
    """Returns what the model is told when a request is denied."""
    return f"The operator denied this: {decision.reason}" if decision.reason else "The operator denied this."


class OpenApprovals:
    """The requests that one host has up. While there are any the agent shows as blocked, whatever else goes on."""

    def __init__(self, peer: Peer, state: PeerState) -> None:
        self.handlers: Handlers = {LIST_APPROVALS: self._list, APPLY_DECISION: self._apply}
        self._peer = peer
        self._state = state
        self._open: dict[Hashable, _OpenApproval] = {}
        self._answering: set[str] = set()

    def __contains__(self, key: Hashable) -> bool:
        return key in self._open

    def opened(self, key: Hashable, approval: Approval, answer: AnswerHost | None) -> None:
        """Reports a request under a key of the host's. Without `answer` it can be read, but not answered from afar."""
        approval = replace(approval, id=new_id(), since=now_ms())
        if len(approval.details) + len(approval.note) > _LONGEST_CHARS:
            details, note = approval.details[:_LONGEST_CHARS], approval.note[:1_000]
            approval = replace(approval, details=details, note=note, terminal_only="it is too long to show whole")
        elif answer is None:
            approval = replace(approval, terminal_only="its host takes no answer from elsewhere")
        self._open[key] = _OpenApproval(approval, answer)
        self._publish()

    def closed(self, key: Hashable) -> None:
        """Reports that a request is no longer up, whoever answered it. An unknown key is ignored."""
        if self._open.pop(key, None):
            self._publish()

    def clear(self) -> None:
        """Reports that no request is up. The end of a turn does this too."""
        if self._open:
            self._open.clear()
            self._publish()

    def _publish(self) -> None:
        oldest = next((entry.approval for entry in self._open.values()), None)
        self._state.approvals_changed(Activity(one_line(oldest.tool), oldest.summary) if oldest else None)

    async def _list(self, caller: str, _: Nothing) -> Approvals:
        reader, me = await (await self._peer.client()).directory.by_id(caller), await self._peer.me()
        if not (reader and may_steer(reader, me)):
            raise CotalError(f"Only {me.name}'s own operator sees its approvals.", "permission-denied")
        return Approvals(approvals=tuple(entry.approval for entry in self._open.values()))

    async def _apply(self, caller: str, decision: Decision) -> Approval:
        name = self._peer.name
        if not is_registry(caller):
            raise CotalError("An approval is answered through the registry: use `cotal approve`.", "permission-denied")
        key = next((key for key, entry in self._open.items() if entry.approval.id == decision.approval), None)
        if key is None or decision.approval in self._answering:
            raise CotalError(f"{name} no longer waits for that: it was answered or withdrawn.", "not-found")
        approval, answer = self._open[key]
        if answer is None or approval.terminal_only:
            why = approval.terminal_only
            raise CotalError(f"Answer this in {name}'s terminal, because {why}.", "failed-precondition")
        if decision.allow:
            _check_answers(approval, decision)
        self._answering.add(approval.id)
        try:
            await answer(decision)
        except OSError as error:
            raise CotalError(f"{name}'s host did not take the answer ({error}): try again.", "unavailable") from None
        finally:
            self._answering.discard(approval.id)
        if key in self._open and self._open[key].approval is approval:  # the host may have used the key again
            self.closed(key)
        return approval


def _check_answers(approval: Approval, decision: Decision) -> None:
    if len(decision.answers) != len(approval.questions):
        asked, given = plural(len(approval.questions), "question"), plural(len(decision.answers), "answer")
        raise CotalError(f"The agent asks {asked}, and got {given}: give one for each.")
    for question, picked in zip(approval.questions, decision.answers, strict=True):
        labels = [choice.label for choice in question.choices]
        if not picked or not all(text.strip() for text in picked):
            raise CotalError(f'"{one_line(question.text)}" has no answer: give one.')
        if len(picked) > 1 and not question.multiple:
            raise CotalError(f'"{one_line(question.text)}" takes one answer: pick one.')
        if not question.free_text and not set(picked) <= set(labels):
            raise CotalError(f'"{one_line(question.text)}" takes only these answers: {one_line(", ".join(labels))}.')
