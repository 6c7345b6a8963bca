"""What a host asks its person, and the answer. An answer names one request, and settles no other."""

from typing import Literal

from cotal.wire.commands import Command, Contract, Nothing
from cotal.wire.text import one_line

Format = Literal["command", "diff", "text"]


class Choice(Contract, frozen=True):
    label: str
    description: str = ""


class ChoiceQuestion(Contract, frozen=True):
    text: str
    choices: tuple[Choice, ...] = ()
    multiple: bool = False  # several choices may be picked
    free_text: bool = True  # an answer need not be one of the choices


class Approval(Contract, frozen=True, kw_only=True):
    """A host's request for permission or, if it has `questions`, its agent's request for answers.

    The model wrote its text, so escape that wherever it is shown.
    """

    tool: str  # such as "Bash". Every peer may see this much
    details: str = ""  # the whole command or edit
    format: Format = "text"  # of the details
    note: str = ""  # such as the model's reason, or the folder that a command runs in
    questions: tuple[ChoiceQuestion, ...] = ()
    # The connector fills in the rest.
    id: str = ""
    since: int = 0  # epoch milliseconds
    terminal_only: str = ""  # why it can be answered only in the agent's terminal, if that is so

    @property
    def summary(self) -> str:
        """The request in one line, such as "Bash: git push"."""
        about = self.questions[0].text if self.questions else self.details
        if self.format == "diff":
            about = ", ".join(line[4:] for line in about.split("\n") if line.startswith("+++ ")) or about
        return one_line(f"{self.tool}: {about}" if about else self.tool)


class Approvals(Contract, frozen=True):
    approvals: tuple[Approval, ...] = ()  # oldest first


class Decision(Contract, frozen=True, kw_only=True):
    agent: str  # a name or an id
    approval: str  # the id of the request that the person was shown
    allow: bool  # for questions, whether they are answered or declined
    reason: str = ""  # why it is denied; the model is told
    answers: tuple[tuple[str, ...], ...] = ()  # for each question, the labels picked or the person's own words


class DecisionRecord(Contract, frozen=True, kw_only=True, omit_defaults=False):
    ts: int
    agent: str  # a name
    by: str  # a name
    approval: Approval
    allow: bool
    reason: str = ""
    answers: tuple[tuple[str, ...], ...] = ()


class DecisionQuery(Contract, frozen=True, kw_only=True):
    agent: str | None = None
    limit: int = 50


class DecisionRecords(Contract, frozen=True):
    decisions: tuple[DecisionRecord, ...] = ()  # the latest ones, oldest first


# The instance is the agent's id. Ask when its status is `waiting`, and again whenever `status_since` changes.
# An agent that waits with no approval has some other dialog up.
LIST_APPROVALS = Command("agent", "approvals", Nothing, Approvals, "owner", "read", timeout=2)
# It fails with `not-found` if that request is no longer open, as when it was answered at the terminal.
DECIDE = Command("registry", "decide", Decision, DecisionRecord, "owner")
LIST_DECISIONS = Command("registry", "decisions", DecisionQuery, DecisionRecords, "owner", "read")
# A connector takes this from the registry alone, so that no answer is off the record.
APPLY_DECISION = Command("agent", "apply-decision", Decision, Approval, "admin", timeout=10)
