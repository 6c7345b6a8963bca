"""Each module's `run(project, clock)` uses every part of one interface once, on a mesh from `populated_mesh`."""

import contextlib
from collections import defaultdict

from bench.row import now


class Clock:
    """`with clock(name)` takes one sample."""

    def __init__(self) -> None:
        self.ms: dict[str, list[float]] = defaultdict(list)
        self.growing: set[str] = set()

    @contextlib.contextmanager
    def __call__(self, name: str, *, grows: bool = False):
        """Times a job. `grows` is for one that is itself larger on a large mesh, such as listing everyone."""
        start = now()
        yield
        self.ms[name].append((now() - start) * 1000)
        if grows:
            self.growing.add(name)
