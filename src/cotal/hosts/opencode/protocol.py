"""The records that both of OpenCode's APIs share."""

from typing import Any

from msgspec import Struct

from cotal.features.approvals.client import describe_arguments
from cotal.features.approvals.contract import Approval
from cotal.features.usage.contract import Spend


class OpenCodeRecord(Struct, frozen=True, kw_only=True, rename=lambda name: _wire_name(name)):
    """The base of OpenCode's records. It writes `session_id` as sessionID."""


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
    read: int = 0
    write: int = 0


class StepTokens(OpenCodeRecord, frozen=True):
    input: int = 0
    output: int = 0
    reasoning: int = 0
    cache: Cache = Cache()

    def spend(self, cost: float) -> Spend:
        """Returns what a step used. OpenCode gives a cost of 0 for a model whose price it does not know."""
        output, cache = self.output + self.reasoning, self.cache
        return Spend(
            input=self.input, output=output, cache_read=cache.read, cache_write=cache.write, cost_usd=cost or None
        )


class ModelLimit(OpenCodeRecord, frozen=True):
    context: int = 0


def permission_request(
    action: str, resources: tuple[str, ...], metadata: dict[str, Any], arguments: dict[str, Any]
) -> Approval:
    """Describes a request whole. Its resources are only patterns, so the rest comes from its metadata and its call."""
    if action == "edit":
        files = metadata.get("files", ())
        diff = metadata.get("diff") or "\n".join(file.get("patch", "") for file in files)
        moves = {f"moves {file.get('filePath')} to": file.get("movePath") for file in files}
        if diff:
            return Approval(tool=action, details=diff.rstrip("\n"), format="diff", note=describe_arguments(moves))
    facts = {"for": ", ".join(resources), **metadata, **arguments}
    if isinstance(command := facts.pop("command", None), str):
        note = describe_arguments(facts | {"for": facts["for"] != command and facts["for"]})
        return Approval(tool=action, details=command, format="command", note=note)
    return Approval(tool=action, details=describe_arguments(facts))
