"""Claude Code's subagent files: where they are, and how Claude Code reads the keys that it defines."""

import contextlib
import json
import os
import re
from pathlib import Path
from typing import Any

from cotal.wire import limits
from cotal.wire.errors import CotalError
from cotal.wire.names import name_key
from cotal.wire.rights import Level

FOLDER = Path(".claude", "agents")
PRIVILEGED_KEYS = ("hooks", "mcpServers", "initialPrompt")  # each can run a command without asking
_EFFORTS = ("low", "medium", "high", "xhigh", "max")
_LEVELS: dict[str, Level] = {
    "plan": "read",
    "default": "ask",
    "manual": "ask",
    "dontAsk": "ask",
    "acceptEdits": "edit",
    "auto": "edit",
    "bypassPermissions": "full",
}
_MAX_REPAIRED_KEYS = 200  # each is parsed on its own, and peers can supply the text
_TOOL = re.compile(r"(?:\([^)]*\)|[^\s,])+")  # as in `Read, Bash(git log:*)`
_FRONTMATTER = re.compile(r"\s*---[ \t]*\n(.*?)^---", re.DOTALL | re.MULTILINE)
_NAME = re.compile(r"""^name:[ \t]*["']?(.+?)["']?(?:[ \t]+#.*)?[ \t]*$""", re.MULTILINE)
_DESCRIPTION = re.compile(r"^description:", re.MULTILINE)


def find_subagents(root: Path) -> dict[str, Path]:
    """Finds the user's and the project's subagents. Each goes by the `name` in it, and the project's win."""
    found = {}
    for folder in (_user_folder(), root / FOLDER):
        for file in sorted(folder.rglob("*.md")):
            with contextlib.suppress(OSError), file.open(encoding="utf-8-sig", errors="replace") as stream:
                match = _FRONTMATTER.match(stream.read(limits.FRONTMATTER_CHARS))
                if match and is_subagent(match[1]) and (names := _NAME.findall(match[1])):
                    found[catalog_name(persona_name(names[-1]))] = file
    return found


def in_subagent_folder(file: Path) -> bool:
    return any(folder.match(str(FOLDER)) or folder == _user_folder() for folder in file.parents)


def _user_folder() -> Path:
    return Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / FOLDER.parent, FOLDER.name)


def is_subagent(frontmatter: str) -> bool:
    """Says whether Claude Code would take a file with this frontmatter for a subagent."""
    return bool(_DESCRIPTION.search(frontmatter))


def persona_name(name: str) -> str:
    """Turns a subagent's name, which may be nearly anything, into one that a peer can have."""
    return re.sub(r"[/\\]", "-", name).lstrip("#@ ")[: limits.NAME_CHARS].strip()


def catalog_name(name: str) -> str:
    """Turns a peer's name into a persona's, which is one token."""
    return re.sub(r"[^A-Za-z0-9_-]+", "-", name).strip("-") or name_key(name)


def repair_yaml(frontmatter: str, strict_keys: frozenset[str]) -> str:
    """Rewrites what Claude Code accepts and YAML does not: tabs, a repeated key, and unquoted text with a colon.

    Every line keeps its number, and the values of `strict_keys` stay as they are.
    """
    from cotal.workspace.yaml_text import parse_yaml

    preamble, *entries = re.split(r"^(?=[\w-]+:)", frontmatter, maxsplit=_MAX_REPAIRED_KEYS, flags=re.MULTILINE)
    keys = [entry.partition(":")[0] for entry in entries]

    def repaired(index: int, entry: str) -> str:
        key, _, value = entry.partition(":")
        line_breaks = "\n" * entry.count("\n")
        if key in strict_keys or index == _MAX_REPAIRED_KEYS - 1:
            return entry
        if key in keys[index + 1 :]:
            return line_breaks
        entry = re.sub(r"^[ \t]+", lambda indent: indent[0].replace("\t", "  "), entry, flags=re.MULTILINE)
        try:
            parse_yaml(entry, key)
        except CotalError:
            if value.partition("\n")[0].strip():
                return f"{key}: {json.dumps(value.strip(), ensure_ascii=False)}{line_breaks}"
        return entry

    return preamble + "".join(repaired(index, entry) for index, entry in enumerate(entries))


def read_key(key: str, value: object) -> dict[str, Any] | None:
    """Translates one of Claude Code's keys into persona fields. Returns None for a value that Claude Code ignores."""
    match key, value:
        case "tools", _:
            tools = _names(value)  # with none, the agent has none
            return {} if "*" in tools else {"subagent": {key: tools}}
        case "disallowedTools" | "skills", _ if names := _names(value):
            return {"subagent": {key: names}}
        case "hooks", dict(events) if hooks := {name: it for name, it in events.items() if isinstance(it, list)}:
            return {"subagent": {key: hooks}}
        case "mcpServers", list(items) if servers := [item for item in items if isinstance(item, dict)]:
            return {"subagent": {key: servers}}  # an item that is only a name refers to a server of the session
        case ("memory", "user" | "project" | "local") | ("initialPrompt", str()):
            return {"subagent": {key: value}}
        case "maxTurns", str(number) if number.isascii() and number.isdigit() and len(number) < 10 and int(number):
            return {"subagent": {key: int(number)}}
        case "permissionMode", str(mode) if mode in _LEVELS:
            return {"permissions": _LEVELS[mode], "subagent": {key: mode} if mode == "dontAsk" else {}}
        case "effort", _ if value in _EFFORTS:
            return {"variant": value}
        case "isolation", "worktree":
            return {"isolation": value}
    return None


def _names(value: object) -> list[str]:
    items = value if isinstance(value, list) else [value]
    return [name for item in items if isinstance(item, str) for name in _TOOL.findall(item)]
