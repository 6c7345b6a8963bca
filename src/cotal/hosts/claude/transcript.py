"""Reads Claude Code's transcript for the tokens used, and condenses it for the mirror.

It goes by an allow-list, since other lines hold injected mail.
"""

import asyncio
import time
from collections.abc import Callable, Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from cotal.agent.transcript import ToolLines
from cotal.features.usage.contract import Spend

_FLUSH_SECONDS = 0.3  # Claude Code writes a line up to 150 ms after the hook that follows it
_NOTHING = Spend()


class _Block(Struct, frozen=True):
    type: str
    text: str = ""
    id: str = ""
    name: str = ""
    input: Any = None
    tool_use_id: str = ""
    content: "str | list[_Block]" = ""
    is_error: bool = False


class TokenCounts(Struct, frozen=True):
    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_input_tokens: int | None = None
    cache_creation_input_tokens: int | None = None
    model: str | None = None

    def spend(self, counted: Spend = _NOTHING) -> Spend:
        """Returns these counts, less those that were counted before."""
        return Spend(
            input=(self.input_tokens or 0) - counted.input,
            output=(self.output_tokens or 0) - counted.output,
            cache_read=(self.cache_read_input_tokens or 0) - counted.cache_read,
            cache_write=(self.cache_creation_input_tokens or 0) - counted.cache_write,
            model=self.model,
        )


class _Message(Struct, frozen=True):
    content: list[_Block]
    id: str = ""
    model: str | None = None
    usage: TokenCounts | None = None


class _Line(Struct, frozen=True, rename="camel"):
    type: str
    timestamp: datetime
    message: _Message
    is_sidechain: bool = False


_decode = msgspec.json.Decoder(_Line).decode


class ClaudeTranscript:
    """Turns Claude Code's own transcript into ours. Without `payloads` it gives tools' names only."""

    def __init__(self, *, payloads: bool) -> None:
        self._tool_lines = ToolLines(payloads=payloads)
        self._spends: list[tuple[Spend, int]] = []  # each with the size of the conversation after it
        self._counted = ("", _NOTHING)  # the latest reply, whose every block is a line that repeats its usage
        # By time and not by offset: a fork's copied history reaches the file after the session has started.
        self._since = time.time()
        self._offsets: dict[str, int] = {}
        self._file = ""
        self._grown = asyncio.Event()

    def started(self, file: str) -> None:
        """Notes the start of a session. What a resumed or forked session already holds is not mirrored."""
        if file != self._file:
            self._file, self._since = file, time.time()

    def grew(self, file: str) -> None:
        """Has the file read again. Call it at each hook, with the transcript's path where the hook names it."""
        self._file = file or self._file
        self._grown.set()

    async def follow(self, mirror: Callable[[str], None], count: Callable[[Spend, int], None]) -> None:
        while True:
            await self._grown.wait()
            self._grown.clear()
            for pause in (_FLUSH_SECONDS, 5 * _FLUSH_SECONDS):  # the second look is for a slow machine
                await asyncio.sleep(pause)
                for entry in await asyncio.to_thread(self.read):
                    mirror(entry)
                while self._spends:
                    count(*self._spends.pop(0))
                if self._grown.is_set():
                    break

    def read(self) -> list[str]:
        """Returns the entries that are new since the last call."""
        file, entries = self._file, list[str]()
        if not Path(file).is_file():
            return []
        with Path(file).open("rb") as lines:
            lines.seek(self._offsets.setdefault(file, 0))
            for line in lines:
                if not line.endswith(b"\n"):  # it is being written, and reading on would take its rest for a line
                    break
                self._offsets[file] += len(line)
                entries += self._condense(line)
        return entries

    def _condense(self, text: bytes) -> Iterator[str]:
        try:
            line = _decode(text)
        except (ValueError, RecursionError):  # most lines are bookkeeping, in shapes of their own
            return
        if line.is_sidechain or line.timestamp.timestamp() < self._since:
            return
        if (usage := line.message.usage) and (whole := usage.spend()).tokens:
            new = usage.spend(self._counted[1]) if self._counted[0] == line.message.id else whole
            self._spends.append((replace(new, model=line.message.model), whole.tokens + whole.cache_read))
            self._counted = (line.message.id, whole)
        for block in line.message.content:
            if line.type == "assistant" and block.type == "text":
                yield block.text
            elif line.type == "assistant" and block.type == "tool_use":
                yield self._tool_lines.call(block.id, block.name, block.input)
            elif block.type == "tool_result":
                output = block.content if isinstance(block.content, str) else " ".join(b.text for b in block.content)
                if entry := self._tool_lines.result(block.tool_use_id, output, failed=block.is_error):
                    yield entry
