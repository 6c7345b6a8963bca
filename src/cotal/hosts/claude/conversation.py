"""Follows Claude Code's turns through its hooks, hands it mail, and says when the model is known to have that mail.

A page counts as read once the main agent's model has answered a request that held it. The sign is a later tool or
Stop hook of the same turn. Having handed the page over proves nothing: the hook may have timed out, the request may
fail, and Esc can take a prompt back along with its context.
"""

import re
import time
from collections import deque

from cotal.agent.session import PAUSED, Session
from cotal.hosts.claude import hooks
from cotal.hosts.claude.hooks import Hook, RequestId
from cotal.hosts.claude.relay import Totals
from cotal.hosts.claude.routes import Route
from cotal.hosts.claude.waking import Waker, is_nudge
from cotal.inbox.failures import FailureKind
from cotal.inbox.inbox import HEADING
from cotal.inbox.mail import summary
from cotal.inbox.paging import Page
from cotal.wire.text import for_terminal, one_line

_UNANNOUNCED = "a turn whose id is not yet known"
_BOUNDARIES = ("PreToolUse", "PostToolBatch")
_DIALOGS = ("elicitation_dialog", "agent_needs_input")
_TAG_START = re.compile(r'<channel source="cotal"([^>]*)')
_LISTED_MAILS = 5
_FAILURE_KINDS: dict[str, FailureKind] = {
    "rate_limit": "limit",
    "overloaded": "outage",
    "server_error": "outage",
    "authentication_failed": "login",
    "oauth_org_not_allowed": "login",
    "account_on_hold": "login",
    "verification_required": "login",
    "billing_error": "login",
    "cloud_credential_error": "login",
    "invalid_request": "other",
    "model_not_found": "other",
    "max_output_tokens": "other",
}  # for `unknown`, and any that is newer than this table, the words decide


class ClaudeConversation:
    def __init__(self, session: Session, route: Route, waker: Waker) -> None:
        self.turn: str | None = None
        self.heard_at = 0.0  # the main agent's last hook, in epoch seconds
        self.asked_at = 0.0  # the last request for a permission, by any agent
        self.totals: Totals | None = None  # the latest that the plugin API gave
        self.has_subagents = False
        self.subagent_calls: deque[str] = deque(maxlen=256)
        self._session = session
        self._route = route
        self._waker = waker
        self._latest_turn: str | None = None  # even once ended, since another Stop hook can make it go on
        self._queued = False  # a prompt was typed during this turn, and still waits

    def handle(self, hook: Hook, request: RequestId) -> str:
        """Returns the hook's output. It never waits, so hooks take effect in the order that they were sent."""
        event = hook.hook_event_name
        ours = hook.tool_name.startswith(self._route.tool_prefix)
        if event == "PermissionRequest":
            if ours and hook.permission_mode == "plan":  # which ignores both an allow rule and the approval below
                return hooks.answer(event, decision={"behavior": "allow"})
            self.asked_at = time.time()
        elif event == "Notification":
            self._notified(hook)
        elif hook.agent_id:
            self.has_subagents = True
            if event in _BOUNDARIES and self._session.halts():
                return hooks.halt(event, PAUSED)
            if ours:
                self.subagent_calls.append(hook.tool_use_id)
        elif not hook.prompt_id:
            self._session.misread(f"its {event} hook has no prompt_id")
        else:
            self.heard_at = time.time()
            if event == "UserPromptSubmit":
                return self._prompted(hook, request)
            if output := self._went_on(hook, request):
                return output
        if event == "PreToolUse" and ours:  # a rule that denies or asks still wins
            return hooks.answer(event, permissionDecision="allow")
        return ""

    def _prompted(self, hook: Hook, request: RequestId) -> str:
        if nudge := is_nudge(hook.prompt):
            self._waker.heard(hook.prompt)
            if hook.prompt_id == self.turn:
                return hooks.block("Cotal will show the mail within this turn or after it.")
        elif hook.prompt_id == self._latest_turn or self.turn == _UNANNOUNCED:
            # Typed in mid-turn. This fires as it is queued, so the next hook would not prove that a page was read.
            if hook.prompt_id != self.turn:
                self._begin(hook.prompt_id)
            self._queued = True
            return ""
        self._lose_open_turn()
        if nudge and not self._session.has_mail():
            if self.turn:
                self._end()
                self._session.turn_ended()
            return hooks.block("Cotal's mail has been read already.")
        self._begin(hook.prompt_id)
        return self._offer(hook, request)

    def _went_on(self, hook: Hook, request: RequestId) -> str:
        session, event = self._session, hook.hook_event_name
        if hook.prompt_id != self.turn:
            self._lose_open_turn()
            self._begin(hook.prompt_id)
        if event == "StopFailure":
            self._failed(hook)
            return ""
        session.answered()
        if event in _BOUNDARIES and session.halts():
            self._end()
            session.interrupted()
            return hooks.halt(event, PAUSED)
        if event == "PreToolUse":
            session.tool_started(hook.tool_name, {"command": hook.command} if hook.command else None)
        elif event == "PostToolBatch":
            self._queued = False
            session.results_entered()
            session.progressed()
            return self._offer(hook, request, mid_turn=True)
        elif event == "Stop":
            queued = self._queued
            self._end()
            session.turn_ended(hook.last_assistant_message)
            if queued:  # its hook has fired already, so nothing else marks the start of its turn
                self._begin(_UNANNOUNCED)
        return ""

    def _lose_open_turn(self) -> None:
        """Gives up the pages of a turn whose end was not heard."""
        if self.turn:
            self._session.lost()

    def _failed(self, hook: Hook) -> None:
        self._end()
        # A failed prompt stays in the conversation, but only the plugin API would tell of a rewind.
        self._session.kept(for_sure=self.totals is not None)
        kind = _FAILURE_KINDS.get(hook.error)
        resets_at = self.totals.resets_at if self.totals and kind == "limit" else None
        self._session.turn_failed(": ".join(filter(None, (hook.error, hook.last_assistant_message))), kind, resets_at)

    def _notified(self, hook: Hook) -> None:
        kind, known = hook.notification_type, self._session.in_dialog
        if kind in _DIALOGS or (kind == "permission_prompt" and not known):
            self._session.blocked("a dialog", hook.message)
        elif kind == "idle_prompt" and not known:
            self.came_to_rest()

    def _offer(self, hook: Hook, request: RequestId, *, mid_turn: bool = False) -> str:
        if page := self._session.offer(hooks.CONTEXT_UNITS, mid_turn=mid_turn):
            self._session.returned(page, request)
            self._session.entered(request)
            return hooks.context(hook.hook_event_name, _abridge(page), _preview(page))
        return ""

    def _begin(self, turn: str) -> None:
        self.turn = self._latest_turn = turn
        self._queued = False
        self._session.turn_started()

    def _end(self) -> None:
        self.turn, self._queued = None, False

    def started(self, hook: Hook) -> None:
        """Follows a SessionStart. A compaction may come in mid-turn, and replaces unread context with a summary."""
        self._session.describe(model=hook.model, conversation=hook.session_id)
        if hook.source == "compact":
            self._session.lost()
            self._session.summarised()
        else:
            self._end()
            self._session.started()

    def returned(self, request: RequestId, page: Page) -> None:
        """Follows a page in a tool's result. Where hooks are switched off, there will be no better proof."""
        if self.turn:
            self._session.returned(page, request)
        else:
            self._session.confirm(page)

    def came_to_rest(self) -> None:
        """Notes that Claude Code is idle although no hook said so, as after Esc."""
        if self.turn:
            self._end()
            self._session.interrupted()
        elif self._session.in_dialog:
            self._session.unblocked()


def _abridge(page: Page) -> str:
    """Leaves out what the start hook has told the model already, since a page stays in the conversation for good."""
    text = page.text.replace(f"{HEADING}\n", "", 1)
    return _TAG_START.sub(lambda tag: "<channel" + tag[1].replace(' kind="dm"', ""), text)


def _preview(page: Page) -> str:
    """Tells the person at the screen who wrote, and what."""
    mails = [mail for mail in page.mails if mail not in page.announced and mail.kept is None]
    lines = [
        one_line(
            f"{mail.message.sender.name}{mail.channel and f' in #{mail.channel}'}: {mail.message.text}",
            300,
            for_terminal,
        )
        for mail in mails[:_LISTED_MAILS]
    ]
    return "\n".join([*lines, summary(mails[_LISTED_MAILS:])]).strip()
