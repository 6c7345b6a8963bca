"""The part of the Agent Client Protocol, version 1, that we read."""

from typing import Any

from msgspec import Struct, field

from cotal.features.usage.contract import Spend

VERSION = 1


class _Record(Struct, frozen=True, rename="camel", kw_only=True):
    pass


class Capabilities(_Record, frozen=True):
    load_session: bool = False


class McpServer(_Record, frozen=True):
    name: str
    command: str
    args: tuple[str, ...]
    env: tuple[()] = ()

    def entry(self, **settings: object) -> dict[str, object]:
        """Returns this server as an entry under `mcpServers` in a settings file."""
        return {self.name: {"command": self.command, "args": self.args, **settings}}


class Initialized(_Record, frozen=True):
    protocol_version: int
    agent_capabilities: Capabilities = Capabilities()


class Setting(_Record, frozen=True):
    id: str
    category: str | None = None
    current_value: Any = None


class SessionReply(_Record, frozen=True):
    session_id: str = ""  # absent when a session is loaded
    config_options: tuple[Setting, ...] | None = None
    models: dict[str, Any] | None = None

    @property
    def model(self) -> str | None:
        chosen = (setting.current_value for setting in self.config_options or () if setting.category == "model")
        return next((value for value in chosen if isinstance(value, str)), None) or (self.models or {}).get(
            "currentModelId"
        )

    def setting(self, category: str) -> str | None:
        return next((setting.id for setting in self.config_options or () if setting.category == category), None)


Loaded: Any = SessionReply | None


class PromptUsage(_Record, frozen=True):
    input_tokens: int = 0
    output_tokens: int = 0
    total_tokens: int = 0
    cached_read_tokens: int | None = None
    cached_write_tokens: int | None = None

    @property
    def spend(self) -> Spend:
        """Agents differ in whether the input holds what was cached, and the output the reasoning. The total has all."""
        read, written = self.cached_read_tokens or 0, self.cached_write_tokens or 0
        uncached = max(self.total_tokens, self.input_tokens + self.output_tokens) - read - written
        fresh = max(0, min(self.input_tokens, uncached - self.output_tokens))
        return Spend(
            input=fresh, output=max(self.output_tokens, uncached - fresh), cache_read=read, cache_write=written
        )


class SessionCost(_Record, frozen=True):
    amount: float
    currency: str


class UsageUpdate(_Record, frozen=True):
    used: int
    size: int
    cost: SessionCost | None = None


class AgentCommand(_Record, frozen=True):
    name: str


class AgentCommands(_Record, frozen=True):
    available_commands: tuple[AgentCommand, ...]


class PromptReply(_Record, frozen=True):
    stop_reason: str
    usage: PromptUsage | None = None


class Block(_Record, frozen=True):
    text: str = ""


class ToolContent(_Record, frozen=True):
    """What a tool call shows: text, or a change to a file."""

    content: Block = Block()
    path: str = ""
    old_text: str | None = None
    new_text: str = ""


class Location(_Record, frozen=True):
    path: str


class ToolCall(_Record, frozen=True):
    """An update to a call repeats only the fields that changed."""

    tool_call_id: str
    title: str | None = None
    kind: str | None = None
    status: str | None = None
    raw_input: Any = None
    content: tuple[ToolContent, ...] | None = None
    locations: tuple[Location, ...] | None = None
    meta: dict[str, Any] | None = field(default=None, name="_meta")


class ChunkMeta(_Record, frozen=True):
    usage: PromptUsage | None = None  # Qwen Code's, for one request


class Chunk(_Record, frozen=True):
    content: Block
    meta: ChunkMeta | None = field(default=None, name="_meta")


class Updated(_Record, frozen=True):
    update: dict[str, Any]  # its `sessionUpdate` names one of an open set of kinds


class Option(_Record, frozen=True):
    option_id: str
    name: str
    kind: str


class Permission(_Record, frozen=True):
    tool_call: ToolCall
    options: tuple[Option, ...]
