"""The part of the app server's protocol that we use. `codex app-server generate-json-schema` prints all of it."""

import re
from typing import Any

from msgspec import Struct

# Codex puts a skill, app or plugin into the prompt wherever one piece of input has "$name" or "[@name](...)".
_MENTION = re.compile(r"(?<=\$)(?=[\w:-])|(?<=\[@)")


def literal(text: str) -> list[dict[str, str]]:
    """Input in which Codex finds no mention. The model gets the same characters, in several pieces."""
    return [{"type": "text", "text": piece} for piece in _MENTION.split(text) if piece]


class Record(Struct, frozen=True, rename="camel"):
    pass


class Status(Record, frozen=True):
    type: str
    active_flags: tuple[str, ...] = ()


class Thread(Record, frozen=True):
    id: str
    status: Status
    ephemeral: bool = False
    parent_thread_id: str | None = None
    model: str | None = None


class Opened(Record, frozen=True):
    thread: Thread


class Config(Struct, frozen=True):
    developer_instructions: str | None = None


class Configured(Record, frozen=True):
    config: Config


class Event(Record, frozen=True):
    thread_id: str


class StatusChanged(Event, frozen=True):
    status: Status


class Failure(Record, frozen=True):
    message: str


class Turn(Record, frozen=True):
    id: str
    status: str
    error: Failure | None = None


class TurnEvent(Event, frozen=True):
    turn: Turn


class Change(Record, frozen=True):
    path: str


class Item(Record, frozen=True):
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


class ItemEvent(Event, frozen=True):
    item: Item


class Tokens(Record, frozen=True):
    total_tokens: int
    cached_input_tokens: int = 0


class Usage(Record, frozen=True):
    total: Tokens
    last: Tokens


class UsageEvent(Event, frozen=True):
    token_usage: Usage
