"""An approval, from the call that the views and `cotal approve` make until the real host has it and it is on record."""

import asyncio
import statistics

from bench.row import Row, now
from cotal.features.approvals.contract import DECIDE, LIST_APPROVALS, Decision
from cotal.mesh.client import connect
from cotal.wire.commands import Nothing
from tests.rig import claude, codex, gemini, hermes, opencode
from tests.rig.script import say
from tests.rig.space import eventually
from tests.rig.team import team_on

HOSTS = {
    "Claude Code": claude.VARIANTS[0],
    "Codex": codex.VARIANTS[0],
    "OpenCode 2": opencode.VARIANTS[1],
    "Hermes": hermes.VARIANTS[0],
    "Gemini CLI": gemini.VARIANTS[0],
}
LIMIT_MS = 50
PAUSE = 0.3  # the person reads, and the processes go cold


async def approval_ms(operator, agent, host) -> float:
    entry = await operator.directory.addressee(agent.name)

    async def open_approvals():
        return (await operator.call(LIST_APPROVALS, Nothing(), instance=entry.id)).approvals

    agent.model.on(words := agent.space.unique("take risk"), host.risky, say("Done."))
    agent.dm(words)
    (approval,) = await eventually(open_approvals)
    await asyncio.sleep(PAUSE)
    start = now()
    await operator.call(DECIDE, Decision(agent=agent.name, approval=approval.id, allow=True))
    elapsed = (now() - start) * 1000
    await agent.rests()
    return elapsed


async def measure(small):
    medians = {}
    for title, host in HOSTS.items():
        with team_on(host) as team:
            agent = await team.spawn(*team.persona(agent=host.agent), *host.flags).started()
            async with connect(team.space.login()) as operator:
                samples = [await approval_ms(operator, agent, host) for _ in range(1 if small else 9)]
        medians[title] = statistics.median(samples)
    for title, took in medians.items():
        yield Row(title, "ms", took, "limit", LIMIT_MS, at_most=1, minor=took < max(medians.values()))
