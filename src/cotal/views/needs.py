"""The rows of "Needs you": all that waits for a person, whatever its source."""

from pathlib import PureWindowsPath
from typing import Literal

from msgspec.structs import replace

from cotal.features.approvals.contract import Approval
from cotal.features.landing.contract import Landing
from cotal.features.needs.contract import UnreadMail
from cotal.features.receipts.contract import Stuck
from cotal.views.answers import AnswerField, fields_for
from cotal.views.rows import Row, Teammate, line, short, thread_key
from cotal.wire.names import digest
from cotal.wire.run_text import branch_of
from cotal.wire.runs import RunQuestion, RunRow
from cotal.wire.text import for_terminal, plural

# The most urgent first.
NeedKind = Literal[
    "blocked", "launch", "checkpoint", "landing", "mail", "notice", "failed", "run", "held", "stalled", "stuck"
]


class Need(Row, frozen=True, kw_only=True):
    """What a row offers never changes under its key: another request to approve is another row."""

    kind: NeedKind
    who: str
    what: str
    since: int
    agent: str | None = None  # an id
    place: str | None = None
    mail: tuple[str, ...] = ()  # ids
    approval: Approval | None = None
    run: str | None = None
    question: RunQuestion | None = None
    branch: str = ""  # of the run, in which the question is asked
    fields: tuple[AnswerField, ...] = ()  # of its answer
    landing: Landing | None = None
    manager: str | None = None  # whose queue the landing is in

    @property
    def dismissal(self) -> str:
        """What is stored when the row is dismissed. The same trouble at a later time is listed again."""
        return digest(f"{self.key} {self.kind} {self.since}", 12)


def of_teammate(who: Teammate) -> Need | None:
    key, since = f"agent {who.key}", who.since or 0
    if who.stuck:
        return Need(key=key, kind="launch", who=who.name, what=who.stuck, since=since, agent=who.key)
    match who.health:
        case "blocked" | "failed" | "held" | "stalled" as kind:
            what = (who.activity or "approval or input") if kind == "blocked" else who.cause or kind
            return Need(key=key, kind=kind, who=who.name, what=what, since=since, agent=who.key)
    return None


def of_approval(who: Teammate, approval: Approval) -> Need:
    tool, details, note = line(approval.tool), for_terminal(approval.details), for_terminal(approval.note)
    return Need(
        key=f"approval {who.key} {approval.id}",
        kind="blocked",
        who=who.name,
        what=line(approval.summary),
        since=who.since or 0,
        agent=who.key,
        approval=replace(approval, tool=tool, details=details, note=note, terminal_only=line(approval.terminal_only)),
    )


def of_question(run: RunRow, question: RunQuestion, since: int) -> Need:
    branch = line(branch_of(question.step), 80)
    return Need(
        key=f"run {run.run_id} {question.step}",
        kind="checkpoint",
        who=_program(run),
        what=line(f"[{branch}] {question.asks}" if branch else question.asks),
        since=since,
        run=run.run_id,
        question=replace(question, asks=for_terminal(question.asks)),
        branch=branch,
        fields=fields_for(question.schema),
    )


def of_failed_run(run: RunRow) -> Need:
    what, since = line(run.failure.message if run.failure else "It failed."), run.ended_at or 0
    return Need(key=f"failed {run.run_id}", kind="run", who=_program(run), what=what, since=since, run=run.run_id)


def _program(run: RunRow) -> str:
    return line(PureWindowsPath(run.file).name, 60)  # it knows the separators of every machine


def of_landing(landing: Landing, manager: str) -> Need:
    check = f", after the check `{landing.check}`" if landing.check else ", with no check"
    return Need(
        key=f"landing {manager} {landing.id}",
        kind="landing",
        who=landing.requester,
        what=line(f"Land {landing.branch} on {landing.into}{check}?", 2_000),
        since=landing.asked_at,
        landing=landing,
        manager=manager,
    )


def of_stuck(stuck: Stuck, reader: str | None) -> Need:
    return Need(
        key=f"stuck {stuck.sender}/{stuck.to}",
        kind="stuck",
        who=stuck.to,
        what=f"{plural(stuck.count, 'message')} from {short(stuck.sender)} unread: {line(stuck.cause)}",
        since=stuck.sent,
        agent=reader,
    )


def of_mail(mail: UnreadMail, me: str) -> Need:
    which = f" {mail.ids[0]}" if mail.question or mail.notice else f" #{mail.channel}" if mail.channel else ""
    return Need(
        key=f"mail {mail.sender.name}{which}",
        kind="notice" if mail.notice else "mail",
        who=short(mail.sender.name),
        what=mail.gist + (f" (and {mail.count - 1:,} earlier)" if mail.count > 1 else ""),
        since=mail.sent,
        place=f"#{mail.channel}" if mail.channel else thread_key(mail.sender.id, me),
        mail=mail.ids,
    )
