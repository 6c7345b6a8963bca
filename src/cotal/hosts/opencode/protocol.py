"""The records that both of OpenCode's APIs share."""

from msgspec import Struct


class OpenCodeRecord(Struct, frozen=True, kw_only=True, rename=lambda name: _wire_name(name)):
    """OpenCode writes `session_id` as sessionID."""


def _wire_name(name: str) -> str:
    first, *rest = name.split("_")
    return first + "".join("ID" if word == "id" else word.title() for word in rest)


class ModelChoice(OpenCodeRecord, frozen=True, omit_defaults=True):
    provider_id: str
    id: str
    variant: str | None = None

    @classmethod
    def named(cls, name: str, variant: str | None) -> "ModelChoice":
        provider, _, model = name.partition("/")
        return cls(provider_id=provider, id=model, variant=variant)

    def __str__(self) -> str:
        return f"{self.provider_id}/{self.id}"


class SessionInfo(OpenCodeRecord, frozen=True):
    id: str
    parent_id: str | None = None  # a subagent's has one
    agent: str | None = None
    model: ModelChoice | None = None


class Cache(OpenCodeRecord, frozen=True):
    write: int = 0


class StepTokens(OpenCodeRecord, frozen=True):
    input: int = 0
    output: int = 0
    reasoning: int = 0
    cache: Cache = Cache()

    @property
    def spent(self) -> int:
        return self.input + self.cache.write + self.output + self.reasoning
