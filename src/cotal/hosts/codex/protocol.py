"""The part of the app server's protocol that we use. `codex app-server generate-json-schema` prints all of it."""

import re
from typing import Any

from msgspec import Struct

from cotal.features.usage.contract import Spend
from cotal.inbox.failures import FailureKind, kind_of_status, kind_of_text

# Codex puts a skill, app or plugin into the prompt wherever one piece of input has "$name" or "[@name](...)".
_MENTION = re.compile(r"(?<=\$)(?=[\w:-])|(?<=\[@)")
_KINDS: dict[str, FailureKind | None] = {
    **dict.fromkeys(("usageLimitExceeded", "rateLimitExceeded"), "limit"),
    **dict.fromkeys(("serverOverloaded", "internalServerError"), "outage"),
    **dict.fromkeys(("flexUnavailable", "policyCapacityUnavailable"), "outage"),
    "unauthorized": "login",
    "other": None,
}


def literal(text: str) -> list[dict[str, str]]:
    """Splits a text so that Codex finds no mention in it. The model gets the same characters."""
    return [{"type": "text", "text": piece} for piece in _MENTION.split(text) if piece]


class CodexRecord(Struct, frozen=True, rename="camel"):
    pass


class ThreadStatus(CodexRecord, frozen=True):
    type: str
    active_flags: tuple[str, ...] = ()


class Thread(CodexRecord, frozen=True):
    id: str
    status: ThreadStatus
    ephemeral: bool = False
    parent_thread_id: str | None = None
    model: str | None = None


class ThreadReply(CodexRecord, frozen=True):
    thread: Thread


class CodexConfig(Struct, frozen=True):
    developer_instructions: str | None = None


class ConfigReply(CodexRecord, frozen=True):
    config: CodexConfig


class ThreadEvent(CodexRecord, frozen=True):
    thread_id: str


class StatusChanged(ThreadEvent, frozen=True):
    status: ThreadStatus


class TurnError(CodexRecord, frozen=True):
    message: str
    codex_error_info: Any = None  # a word, or one that is the key to more

    @property
    def kind(self) -> FailureKind:
        info = self.codex_error_info or "other"
        if isinstance(info, str):
            return _KINDS.get(info, "other") or kind_of_text(self.message)
        match next(iter(info.values())):
            case {"httpStatusCode": status}:
                return kind_of_status(status) if status else "outage"
        return "other"


class LimitWindow(CodexRecord, frozen=True):
    used_percent: float
    resets_at: int | None = None  # epoch seconds


class RateLimits(CodexRecord, frozen=True):
    primary: LimitWindow | None = None
    secondary: LimitWindow | None = None

    @property
    def resets_at(self) -> int | None:
        """When the last of the windows that are used up opens again, in epoch milliseconds."""
        full = [window for window in (self.primary, self.secondary) if window and window.used_percent >= 100]
        return max((window.resets_at * 1000 for window in full if window.resets_at), default=None)


class RateLimitsEvent(CodexRecord, frozen=True):
    rate_limits: RateLimits


class CodexTurn(CodexRecord, frozen=True):
    id: str
    status: str
    error: TurnError | None = None


class TurnEvent(ThreadEvent, frozen=True):
    turn: CodexTurn


class Change(CodexRecord, frozen=True):
    path: str
    kind: dict[str, Any] = {}
    diff: str = ""


class Item(CodexRecord, frozen=True):
    type: str
    id: str
    client_id: str | None = None
    text: str = ""
    status: str = ""
    command: str = ""
    aggregated_output: str | None = None
    changes: tuple[Change, ...] = ()
    server: str = ""
    tool: str = ""
    arguments: Any = None
    query: str = ""

    @property
    def call(self) -> tuple[str, object] | None:
        """The tool and its arguments, if this is a tool call."""
        match self.type:
            case "commandExecution":
                return "shell", {"command": self.command}
            case "fileChange":
                return "apply_patch", {"path": " ".join(change.path for change in self.changes)}
            case "webSearch":
                return "web_search", {"query": self.query}
            case "mcpToolCall" | "dynamicToolCall" | "collabAgentToolCall":
                return self.tool if self.server in ("", "cotal") else f"{self.server}.{self.tool}", self.arguments
        return None


class ItemEvent(ThreadEvent, frozen=True):
    item: Item


class TokenCount(CodexRecord, frozen=True):
    total_tokens: int
    input_tokens: int = 0  # with the next two
    cached_input_tokens: int = 0
    cache_write_input_tokens: int = 0
    output_tokens: int = 0

    @property
    def spend(self) -> Spend:
        read, written = self.cached_input_tokens, self.cache_write_input_tokens
        fresh = max(0, self.input_tokens - read - written)
        return Spend(input=fresh, output=self.output_tokens, cache_read=read, cache_write=written)


class ThreadUsage(CodexRecord, frozen=True):
    total: TokenCount
    last: TokenCount
    model_context_window: int | None = None


class UsageEvent(ThreadEvent, frozen=True):
    token_usage: ThreadUsage
