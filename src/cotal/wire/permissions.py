"""How much a host lets its agent do unasked, in words that mean the same on every host."""

from typing import Literal, get_args

Level = Literal["read", "ask", "edit", "full"]  # each allows more than the last
LEVELS: tuple[Level, ...] = get_args(Level)


def for_child(configured: Level | None, parent: Level | None) -> Level | None:
    """Gives the level of an agent that another starts: never above its parent's, nor above the operator's setting.

    None is the host's own setting. It could be anything, so it is compared with no level above `ask`.
    """
    if parent == "full":
        return configured
    if parent is None:
        return configured if configured in ("read", "ask") else None
    return min(parent, configured or "ask", key=LEVELS.index)
