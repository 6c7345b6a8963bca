"""Where Claude Code keeps its own state."""

from collections.abc import Mapping
from pathlib import Path

from cotal.system.programs import HOME_VARIABLE


def config_folder(environ: Mapping[str, str]) -> Path:
    return Path(environ.get("CLAUDE_CONFIG_DIR") or Path(environ.get(HOME_VARIABLE) or Path.home(), ".claude"))


def is_saved(session: str, environ: Mapping[str, str]) -> bool:
    """Says whether Claude Code has a transcript of this session, which it needs to resume it."""
    return any(config_folder(environ).glob(f"projects/*/{session}.jsonl"))
