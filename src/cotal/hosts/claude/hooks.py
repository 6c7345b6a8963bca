"""Claude Code's hooks: which ones we ask for, what they carry, and the shapes of our answers."""

import sys
from pathlib import Path

import msgspec

from cotal.hosts.claude.routes import NUDGE, Route
from cotal.system.wrappers import failing_command

TOOL = "hook"  # served but never listed, so the model does not know of it
CONTEXT_UNITS = 9_500  # past 10,000 UTF-16 units the model is given a file path instead, and the hook is not told
START_SECONDS = 30
_APPROVAL_SECONDS = 7 * 86_400

WAKE_FILE = "cotal_wake"

RequestId = int | str | None


class Hook(msgspec.Struct, frozen=True):
    """Claude Code sends only the fields asked for, each as a string."""

    hook_event_name: str
    prompt_id: str = ""  # the same for every hook of one turn
    agent_id: str = ""  # set inside a subagent
    session_id: str = ""
    transcript_path: str = ""
    source: str = ""
    model: str = ""
    prompt: str = ""
    permission_mode: str = ""
    tool_name: str = ""
    tool_use_id: str = ""
    tool_input: str = ""
    file_path: str = ""
    notebook_path: str = ""
    command: str = ""
    cwd: str = ""
    notification_type: str = ""
    message: str = ""
    error: str = ""
    last_assistant_message: str = ""

    @property
    def about_to_write(self) -> str:
        writes = self.hook_event_name == "PreToolUse" and self.tool_name in _WRITERS
        return (self.file_path or self.notebook_path) if writes else ""


_WRITERS = ("Write", "Edit", "MultiEdit", "NotebookEdit")
_ALWAYS = ("hook_event_name", "prompt_id", "agent_id")
_FIELDS = {
    "UserPromptSubmit": ("prompt", "transcript_path"),
    "PreToolUse": (
        "tool_name",
        "tool_use_id",
        "tool_input.file_path",
        "tool_input.notebook_path",
        "tool_input.command",
        "cwd",
    ),
    "PermissionRequest": ("tool_name", "tool_input", "permission_mode", "cwd"),
    "PostToolBatch": (),
    "Notification": ("notification_type", "message"),
    "Stop": ("last_assistant_message",),
    "StopFailure": ("error", "last_assistant_message"),
}


def settings(route: Route, meeting: Path) -> dict[str, object]:
    """The `hooks` setting. All go to the running MCP server but SessionStart, which fires before it is connected."""
    relayed = {
        event: {
            "type": "mcp_tool",
            "server": route.server,
            "tool": TOOL,
            "input": {field.rpartition(".")[2]: f"${{{field}}}" for field in (*_ALWAYS, *fields)},
            "timeout": _APPROVAL_SECONDS if event == "PermissionRequest" else 10,
        }
        for event, fields in _FIELDS.items()
    }
    start = {
        "type": "command",
        "command": sys.executable,
        "args": ["-IS", str(Path(__file__).with_name("start_hook.py")), route.server, str(meeting)],
        "timeout": START_SECONDS,
    }
    # Exit status 2 from an asyncRewake hook starts a turn.
    command, *arguments = failing_command(NUDGE, 2)
    rewake = {"type": "command", "command": command, "args": arguments}
    return {
        "SessionStart": [{"hooks": [start]}],
        "FileChanged": [{"matcher": WAKE_FILE, "hooks": [rewake | {"asyncRewake": True}]}],
        **{event: [{"hooks": [hook]}] for event, hook in relayed.items()},
    }


def answer(event: str, **fields: object) -> str:
    return msgspec.json.encode({"hookSpecificOutput": {"hookEventName": event, **fields}}).decode()


def context(event: str, for_model: str, for_person: str) -> str:
    output = {"hookSpecificOutput": {"hookEventName": event, "additionalContext": for_model}}
    return msgspec.json.encode(output | ({"systemMessage": for_person} if for_person else {})).decode()


def notice(for_person: str) -> str:
    return msgspec.json.encode({"systemMessage": for_person}).decode()


def deny(reason: str) -> str:
    return answer("PreToolUse", permissionDecision="deny", permissionDecisionReason=reason)


def halt(event: str, reason: str) -> str:
    """Ends the turn. A call that is about to run would run all the same, unless it is denied too."""
    denial = msgspec.json.decode(deny(reason)) if event == "PreToolUse" else {}
    return msgspec.json.encode({"continue": False, "stopReason": reason, **denial}).decode()


def block(reason: str) -> str:
    return msgspec.json.encode({"decision": "block", "reason": reason}).decode()
