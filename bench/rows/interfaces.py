"""Every tool, command, API call and dashboard request, on a large mesh beside a small one."""

import statistics

from bench.populated_mesh import Size, populated_mesh
from bench.row import Row
from bench.scenarios import Clock, api, commands, dashboard, tools, upkeep

SMALL, LARGE = Size(4, 2_000, 2, 20), Size(200, 1_000_000, 100, 1_000)
_ROUNDS = {tools: 5, api: 9, dashboard: 3, commands: 3, upkeep: 1}


async def measure(small):
    async with populated_mesh(SMALL) as few, populated_mesh(Size(8, 4_000, 4, 40) if small else LARGE) as many:
        for interface, rounds in _ROUNDS.items():
            ours, reference = Clock(), Clock()
            for _ in range(1 if small else rounds):
                await interface.run(many, ours)
                await interface.run(few, reference)
            growth = LARGE.messages / SMALL.messages if interface is upkeep else LARGE.agents / SMALL.agents
            for name, samples in ours.ms.items():
                medians = statistics.median(samples), statistics.median(reference.ms[name])
                at_most = growth if name in ours.growing else 2
                yield Row(name, "ms", medians[0], "small mesh", medians[1], at_most=at_most)
