"""Passes tool calls and the main agent's hooks to the connector, and its answers back."""

import functools
import os
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from hermes_cli.config import load_config  # type: ignore[import-not-found]
from hermes_cli.plugins import get_plugin_manager  # type: ignore[import-not-found]
from tools.interrupt import is_interrupted  # type: ignore[import-not-found]

from .dialogs import TerminalDialogs
from .link import ConnectorLink

HOOKS = (
    *("pre_llm_call", "pre_api_request", "post_api_request", "api_request_error", "on_session_end"),
    *("pre_tool_call", "transform_tool_result", "on_session_reset"),
)


@functools.cache
def connect() -> "Relay | None":
    # Taken out of the environment, so that a Hermes that this agent starts does not speak as this agent.
    path = os.environ.pop("COTAL_HERMES_SOCKET", None)
    return Relay(path) if path else None


class Relay:
    def __init__(self, path: str) -> None:
        self._cli: Any = None  # the terminal UI
        self._link = ConnectorLink(path, {"type": self._type, "watch": self._watch, "answer": self._answer})
        self._cost_before = 0.0  # the session's, when its latest request was sent
        self._turn: str | None = None
        self._outcome: dict[str, object] = {}
        self._pages: dict[int, str] = {}
        self._carried: list[int] = []
        self._missing: list[int] = []  # pages that Hermes cut, or left out of the request
        self._kept: list[str] = []  # pages of earlier turns that the model has not answered
        self._has_kept = True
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
        ctx.register_middleware("tool_execution", self._wait_out_pause)

    def _await_terminal(self) -> None:
        while (cli := get_plugin_manager()._cli_ref) is None:  # no hook says when it is up
            time.sleep(0.05)
        self._cli = cli
        self._dialogs = TerminalDialogs(cli, self._link)
        cli.chat = functools.partial(self._chat, cli.chat)
        cli._manual_compress = functools.partial(self._compress, cli._manual_compress)
        self._link.notify("ready", session=cli.session_id, model=cli.model or "", empty=not cli.conversation_history)

    def _chat(self, chat: Callable[..., object], *arguments: object, **keywords: object) -> object:
        """Runs one of the terminal's turns and reports its end. One that fails may fire no closing hook."""
        try:
            return chat(*arguments, **keywords)
        finally:
            if self._turn:
                self._turn = None
                kept = _held(self._pages, self._cli.conversation_history)
                self._kept += [self._pages[key] for key in kept]
                self._link.notify("turn/ended", kept=kept, **self._outcome)

    def _compress(self, compress: Callable[..., object], *arguments: object, **keywords: object) -> object:
        """Runs /compress and reports its end, for which there is no hook."""
        before = list(self._cli.conversation_history)
        try:
            return compress(*arguments, **keywords)
        finally:
            self._link.notify("compressed", changed=self._cli.conversation_history != before)

    def _answer(self, key: int, text: str) -> bool:
        return self._dialogs.answer(key, text)

    def _wait_out_pause(self, args: object, next_call: Callable[[object], object], **_: object) -> object:
        """Runs a tool once the agent is not paused. A hook could not wait that long, since Hermes times those out."""
        try:
            self._link.call("tool/may-run", unless=is_interrupted)
        except InterruptedError as error:
            return str(error)
        return next_call(args)

    def _run(self, name: str, arguments: object, **_: object) -> str:
        result = self._link.call("tools/call", unless=is_interrupted, name=name, arguments=arguments)
        return str(result["content"][0]["text"])

    def _type(self, text: str) -> None:
        # `ctx.inject_message` writes to this queue too, but interrupts a turn that the person has just begun.
        self._cli._pending_input.put(text)

    def _watch(self, key: int, text: str) -> None:
        """Notes a page, so as to tell the connector when the model has answered a request that held it."""
        self._pages[key] = text

    def pre_llm_call(self, session_id: str, task_id: str, turn_id: str, **_: object) -> Any:
        """Starts a turn. Subagents, background tasks and the self-review fire this too, and must not take mail."""
        agent = getattr(self._cli, "agent", None)
        if agent is None or session_id != agent.session_id or task_id != self._cli.session_id:
            return None
        self._turn, self._outcome, self._pages = turn_id, {}, {}
        return self._link.call("turn/started", session=session_id, model=agent.model)

    def pre_api_request(self, turn_id: str, request_messages: object, **_: object) -> None:
        if turn_id == self._turn:
            self._cost_before = self._cli.agent.session_estimated_cost_usd
            pages = self._pages.copy()
            self._carried = _held(pages, request_messages)
            self._missing = [key for key in pages if key not in self._carried]
            self._has_kept = len(_held(dict(enumerate(self._kept)), request_messages)) == len(self._kept)

    def post_api_request(self, turn_id: str, assistant_message: Any, usage: Any, model: str, **_: object) -> None:
        spent = {**(usage or {}), "model": model}
        if turn_id != self._turn:  # a subagent, or the self-review
            self._link.notify("model/used", **spent)
        else:
            agent = self._cli.agent
            spent["cost"] = agent.session_estimated_cost_usd - self._cost_before
            spent["window"] = agent.context_compressor.context_length
            self._outcome, self._kept = {}, []
            for key in (*self._carried, *self._missing):
                self._pages.pop(key, None)
            pages = {"carried": self._carried, "missing": self._missing, "has_kept": self._has_kept}
            text = "\n".join(_strings(assistant_message.content))
            self._link.notify("model/answered", text=text, usage=spent, **pages)

    def api_request_error(self, turn_id: str, error: dict[str, str], reason: str | None = None, **_: object) -> None:
        if turn_id == self._turn:
            self._outcome = {"error": error["message"], "reason": reason or ""}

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

    def on_session_reset(self, **_: object) -> None:
        self._kept = []
        self._link.notify("reset", session=self._cli.session_id, model=self._cli.model or "")


def _held(pages: dict[int, str], messages: object) -> list[int]:
    """Returns the keys of the pages whose whole text is in these messages."""
    return [key for key, page in pages.copy().items() if any(page in text for text in _strings(messages))]


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)
