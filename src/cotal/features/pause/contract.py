"""Pausing agents. A pause is kept in the directory, so it outlasts the agent's process."""

from cotal.wire.commands import Command, Contract


class PauseRequest(Contract, frozen=True):
    names: tuple[str, ...] = ()  # or ids
    all: bool = False


class PauseOutcome(Contract, frozen=True):
    id: str
    name: str
    changed: bool
    heard: bool  # else it finds out when it next reaches the mesh


class PauseReport(Contract, frozen=True):
    agents: tuple[PauseOutcome, ...] = ()


PAUSE = Command("registry", "pause", PauseRequest, PauseReport, "admin")
UNPAUSE = Command("registry", "unpause", PauseRequest, PauseReport, "admin")
