"""Pauses and unpauses for the operator. The registry holds the agents, and the manager the workflow runs."""

import asyncio

from cotal.features.pause.contract import PAUSE, UNPAUSE, PauseReport, PauseRequest
from cotal.mesh.client import Client
from cotal.wire import runs
from cotal.wire.errors import CotalError
from cotal.wire.text import plural


async def set_paused(client: Client, request: PauseRequest, *, paused: bool) -> tuple[PauseReport, str]:
    """Returns what became of each agent, and a summary for a person. A request for all includes the runs."""
    for_agents = client.call(PAUSE if paused else UNPAUSE, request)
    if not request.all or request.names:
        report, about_runs = await for_agents, ""
    else:
        report, about_runs = await asyncio.gather(for_agents, _set_runs_paused(client, paused=paused))
    nobody = "There is no agent to pause." if paused else "No agent is paused."
    return report, "\n".join(filter(None, [*_about_agents(report, paused=paused), about_runs])) or nobody


async def _set_runs_paused(client: Client, *, paused: bool) -> str:
    verb = "paused" if paused else "unpaused"
    try:
        changed = (await client.call(runs.PAUSE, runs.PauseRuns(paused))).runs
    except CotalError as error:  # the agents must stop all the same
        return f"Workflow runs may not be {verb}. {error}"
    return f"{verb.capitalize()} {plural(changed, 'workflow run')}." if changed else ""


def _about_agents(report: PauseReport, *, paused: bool) -> list[str]:
    verb, already = ("Paused", "Paused already") if paused else ("Unpaused", "Not paused")
    groups = {
        verb: [row.name for row in report.agents if row.changed and row.heard],
        f"{verb} from when they are next on the mesh": [r.name for r in report.agents if r.changed and not r.heard],
        already: [row.name for row in report.agents if not row.changed],
    }
    return [f"{what}: {', '.join(names)}." for what, names in groups.items() if names]
