"""Passes tool calls and the main agent's hooks to the connector, and its answers back."""

import functools
import os
import threading
import time
from collections.abc import Iterator
from typing import Any

from hermes_cli.config import load_config  # type: ignore[import-not-found]
from hermes_cli.plugins import get_plugin_manager  # type: ignore[import-not-found]
from tools.interrupt import is_interrupted  # type: ignore[import-not-found]

from .link import ConnectorLink

HOOKS = (
    *("pre_llm_call", "pre_api_request", "post_api_request", "api_request_error", "on_session_end"),
    *("pre_tool_call", "transform_tool_result", "pre_approval_request", "post_approval_response", "on_session_reset"),
)


@functools.cache
def connect() -> "Relay | None":
    # Taken out of the environment, so that a Hermes that this agent starts does not speak as this agent.
    path = os.environ.pop("COTAL_HERMES_SOCKET", None)
    return Relay(path) if path else None


class Relay:
    def __init__(self, path: str) -> None:
        self._cli: Any = None  # the terminal UI
        self._link = ConnectorLink(path, {"type": self._type, "watch": self._watch})
        self._turn: str | None = None
        self._outcome: dict[str, object] = {}
        self._pages: dict[int, str] = {}
        self._carried: list[int] = []
        self._tools = self._link.call("tools/list")["tools"]
        theirs = load_config()["agent"].get("system_prompt") or ""  # the variable would take its place
        os.environ["HERMES_EPHEMERAL_SYSTEM_PROMPT"] = f"{theirs}\n\n{self._link.call('system')}".strip()
        threading.Thread(target=self._await_terminal, daemon=True).start()

    def register(self, ctx: Any) -> None:
        for tool in self._tools:
            schema = {"name": tool["name"], "description": tool["description"], "parameters": tool["inputSchema"]}
            ctx.register_tool(tool["name"], "cotal", schema, functools.partial(self._run, tool["name"]))
        for hook in HOOKS:
            ctx.register_hook(hook, getattr(self, hook))

    def _await_terminal(self) -> None:
        while (cli := get_plugin_manager()._cli_ref) is None:  # no hook says when it is up
            time.sleep(0.05)
        self._cli = cli
        self._link.notify("ready", session=cli.session_id, model=cli.model or "", empty=not cli.conversation_history)

    def _run(self, name: str, arguments: object, **_: object) -> str:
        result = self._link.call("tools/call", unless=is_interrupted, name=name, arguments=arguments)
        return str(result["content"][0]["text"])

    def _type(self, text: str) -> None:
        # `ctx.inject_message` writes to this queue too, but interrupts a turn that the person has just begun.
        self._cli._pending_input.put(text)

    def _watch(self, key: int, text: str) -> None:
        """Notes a page, so as to tell the connector when the model has answered a request that held it."""
        self._pages[key] = text

    def pre_llm_call(self, session_id: str, turn_id: str, **_: object) -> Any:
        """Starts a turn. Subagents, background tasks and the self-review fire this too, and must not take mail."""
        agent, thread = getattr(self._cli, "agent", None), threading.current_thread()
        if agent is None or session_id != agent.session_id or thread.name == "bg-review":
            return None
        self._turn, self._outcome, self._pages = turn_id, {}, {}
        threading.Thread(target=self._await_end, args=(thread, turn_id), daemon=True).start()
        return self._link.call("turn/started", session=session_id, model=agent.model)

    def _await_end(self, thread: threading.Thread, turn: str) -> None:
        thread.join()  # a turn that fails or is interrupted may fire no closing hook, but its thread ends
        if turn == self._turn:
            self._link.notify("turn/ended", **self._outcome)

    def pre_api_request(self, turn_id: str, request_messages: object, **_: object) -> None:
        if turn_id == self._turn:
            pages = self._pages.copy().items()
            self._carried = [key for key, page in pages if any(page in text for text in _strings(request_messages))]

    def post_api_request(self, turn_id: str, assistant_message: Any, usage: Any, **_: object) -> None:
        if turn_id == self._turn:
            self._outcome = {}
            for key in self._carried:
                self._pages.pop(key, None)
            text = "\n".join(_strings(assistant_message.content))
            self._link.notify("model/answered", carried=self._carried, text=text, usage=usage or {})

    def api_request_error(self, turn_id: str, error: dict[str, str], **_: object) -> None:
        if turn_id == self._turn:
            self._outcome = {"error": error["message"]}

    def on_session_end(
        self, turn_id: str = "", completed: bool = False, interrupted: bool = False, **_: object
    ) -> None:
        if turn_id == self._turn:
            self._outcome |= {"completed": completed, "interrupted": interrupted}

    def pre_tool_call(self, tool_name: str, args: object, tool_call_id: str, turn_id: str, **_: object) -> Any:
        call = {"key": tool_call_id, "name": tool_name, "arguments": args, "own": turn_id == self._turn}
        stop = self._link.call("tool/started", unless=is_interrupted, **call)
        return {"action": "block", "message": stop} if stop else None

    def transform_tool_result(self, tool_call_id: str, result: object, status: str, turn_id: str, **_: object) -> Any:
        if turn_id != self._turn or not isinstance(result, str):
            return None
        page = self._link.call("tool/finished", key=tool_call_id, result=result[:4000], failed=status == "error")
        return f"{result}\n\n{page}" if page else None

    def pre_approval_request(self, command: str, surface: str, **_: object) -> None:
        if surface != "smart":  # that one asks a model
            self._link.notify("approval/asked", command=command)

    def post_approval_response(self, **_: object) -> None:
        self._link.notify("approval/answered")

    def on_session_reset(self, **_: object) -> None:
        self._link.notify("reset", session=self._cli.session_id, model=self._cli.model or "")


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)
