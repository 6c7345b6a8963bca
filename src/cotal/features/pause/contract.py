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


def summary(report: PauseReport, *, paused: bool) -> str:
    verb, already = ("Paused", "Paused already") if paused else ("Unpaused", "Not paused")
    groups = {
        verb: [row.name for row in report.agents if row.changed and row.heard],
        f"{verb} from when they are next on the mesh": [r.name for r in report.agents if r.changed and not r.heard],
        already: [row.name for row in report.agents if not row.changed],
    }
    return "\n".join(f"{what}: {', '.join(names)}." for what, names in groups.items() if names) or (
        "There is no agent to pause." if paused else "No agent is paused."
    )
