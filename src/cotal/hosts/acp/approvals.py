"""Puts an agent's requests for permission to the person, one at a time."""

import asyncio
import difflib
from collections.abc import Iterator

import msgspec

from cotal.hosts.acp.console import BOLD, AcpConsole
from cotal.hosts.acp.protocol import Permission, ToolCall


class ApprovalPrompts:
    def __init__(self, console: AcpConsole) -> None:
        self._console = console
        self._turns = asyncio.Lock()
        self._choice: asyncio.Future[int | None] | None = None
        self._options = 0
        self._round = 0

    async def ask(self, request: Permission) -> str | None:
        """Asks the person. Returns the id of the chosen option, or None if the turn was stopped first."""
        asked_in = self._round
        async with self._turns:
            if asked_in != self._round:
                return None
            self._console.show(f"Approval needed: {request.tool_call.title or 'a tool call'}", BOLD)
            options = (f"  {number}. {option.name}" for number, option in enumerate(request.options, 1))
            self._console.show("\n".join([*_details(request.tool_call), *options]))
            self._options, self._choice = len(request.options), asyncio.get_running_loop().create_future()
            draft = self._console.prompt(f"Type 1 to {self._options} and Enter: ")  # a draft must not answer it
            try:
                chosen = await self._choice
            finally:
                self._choice = None
                self._console.prompt("> ", draft)
        return None if chosen is None else request.options[chosen].option_id

    def answer(self, line: str) -> bool:
        """Takes a typed line if a question is up, and returns whether one was."""
        if self._choice is None:
            return False
        numbers = [str(number) for number in range(1, self._options + 1)]
        if line.strip() in numbers and not self._choice.done():
            self._choice.set_result(numbers.index(line.strip()))
        return True

    def cancel(self) -> None:
        self._round += 1
        if self._choice and not self._choice.done():
            self._choice.set_result(None)


def _details(call: ToolCall) -> Iterator[str]:
    for detail in call.content or ():
        if detail.path:
            old, new = (detail.old_text or "").splitlines(), detail.new_text.splitlines()
            yield from difflib.unified_diff(old, new, detail.path, detail.path, lineterm="")
        elif detail.content.text:
            yield detail.content.text
    if call.raw_input and not call.content:
        yield msgspec.json.encode(call.raw_input).decode()
