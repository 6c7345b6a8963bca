"""Runs a persona that has a subagent's keys as `claude --agent` would, so that Claude Code itself enforces them."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from cotal.hosts.claude.folders import config_folder
from cotal.hosts.claude.routes import LAUNCHED
from cotal.hosts.host import LaunchSpec, Program
from cotal.workspace.files import read_text

_NAME = "cotal"
_EMPTY_PROMPT_SINCE = (2, 1, 358)  # an empty prompt keeps Claude Code's own, and an older version refuses it
_FRONTMATTER = re.compile(r"\A\s*---.*?^---", re.DOTALL | re.MULTILINE)


def subagent_flags(spec: LaunchSpec, program: Program) -> dict[str, str]:
    """Returns the flags that define the agent and select it. The persona's text goes in a file of its own."""
    if not spec.subagent:
        return {}
    agent: dict[str, Any] = spec.subagent | {
        "description": "A peer in Cotal",
        "prompt": "" if program.version >= _EMPTY_PROMPT_SINCE else "Follow the instructions below.",
    }
    own_servers = [name for servers in agent.pop("mcpServers", ()) for name in servers]  # mcp.json has them
    if "tools" in agent:
        agent["tools"] = [*agent["tools"], *(f"mcp__{name}" for name in (LAUNCHED.server, *own_servers))]
    if spec.resume:
        agent.pop("initialPrompt", None)
    never_asks = agent.pop("permissionMode", None) == "dontAsk" and spec.permission_mode == "default"
    flags = {"agents": msgspec.json.encode({_NAME: agent}).decode(), "agent": _NAME}
    return flags | ({"permission-mode": "dontAsk"} if never_asks else {})


def preloaded_skills(spec: LaunchSpec, environ: Mapping[str, str]) -> list[str]:
    """Reads the text of each listed skill. Claude Code preloads skills for a subagent, but not for `--agent`."""
    cwd, texts = Path(spec.cwd), []
    folders = [config_folder(environ), *(folder / ".claude" for folder in (cwd, *cwd.parents))]
    for name in spec.subagent.get("skills", ()):
        files = [file for folder in folders for file in folder.glob("skills/*/SKILL.md") if file.parent.name == name]
        if files:
            texts.append(f"The skill {name}, from {files[0].parent}:\n{_FRONTMATTER.sub('', read_text(files[0]))}")
    return texts
