"""Every tool, command, API call and dashboard request, on a large mesh beside a small one."""

import statistics
from collections.abc import Iterator

from bench.populated_mesh import Size, populated_mesh
from bench.row import Row
from bench.scenarios import Clock, api, commands, dashboard, tools, upkeep

SMALL = Size(agents=4, messages=2_000, personas=2, runs=20, tasks=100, trees=1, files=100, days=1)
LARGE = Size(agents=200, messages=1_000_000, personas=100, runs=1_000, tasks=5_000, trees=10, files=5_000, days=30)
_SCENARIOS = {  # with their titles and rounds
    tools: ("tools", 5),
    api: ("Python API calls", 9),
    dashboard: ("dashboard calls", 3),
    commands: ("commands", 3),
    upkeep: ("commands on the whole store", 1),
}


def _rows(title: str, ours: Clock, reference: Clock, growth: float) -> Iterator[Row]:
    """Yields a row for the median call, and then one for each call."""
    medians = {name: [statistics.median(clock.ms[name]) for clock in (ours, reference)] for name in ours.ms}
    large, small = map(statistics.median, zip(*medians.values(), strict=True))
    yield Row(f"Median of {len(medians)} {title}", "ms", large, "small mesh", small)
    for name, (large, small) in medians.items():
        at_most = growth if name in ours.growing else 2
        yield Row(name, "ms", large, "small mesh", small, at_most=at_most, minor=large - small < 5_000)


async def measure(small):
    async with populated_mesh(SMALL) as few, populated_mesh(SMALL if small else LARGE) as many:
        for scenario, (title, rounds) in _SCENARIOS.items():
            ours, reference = Clock(), Clock()
            for _ in range(1 if small else rounds):
                await scenario.run(many, ours)
                await scenario.run(few, reference)
            growth = LARGE.messages / SMALL.messages if scenario is upkeep else LARGE.agents / SMALL.agents
            for row in _rows(title, ours, reference, growth):
                yield row
