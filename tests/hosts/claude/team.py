"""A mesh with real Claude Code sessions on it."""

from dataclasses import replace

from tests.rig import claude
from tests.rig.team import team_on


def claude_team(version: str = "claude"):
    return team_on(replace(claude.VARIANTS[0], pin=version))
