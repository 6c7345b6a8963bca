"""Reads Claude Code's transcript for the tokens used, and condenses it for the mirror.

It goes by an allow-list, since other lines hold injected mail.
"""

import asyncio
import time
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from cotal.agent.session import Session
from cotal.agent.transcript import ToolLines

_FLUSH_SECONDS = 0.3  # Claude Code writes a line up to 150 ms after the hook that follows it


class _Block(Struct, frozen=True):
    type: str
    text: str = ""
    id: str = ""
    name: str = ""
    input: Any = None
    tool_use_id: str = ""
    content: "str | list[_Block]" = ""
    is_error: bool = False


class _Usage(Struct, frozen=True):
    """Reads from the prompt cache are left out: they count the whole conversation again at every step."""

    input_tokens: int | None = None
    cache_creation_input_tokens: int | None = None
    output_tokens: int | None = None


class _Message(Struct, frozen=True):
    content: list[_Block]
    id: str = ""
    usage: _Usage | None = None


class _Line(Struct, frozen=True, rename="camel"):
    type: str
    timestamp: datetime
    message: _Message
    is_sidechain: bool = False


_decode = msgspec.json.Decoder(_Line).decode


class ClaudeTranscript:
    """Without `payloads` it gives tools' names only."""

    def __init__(self, *, payloads: bool) -> None:
        self._tool_lines = ToolLines(payloads=payloads)
        self.tokens = 0
        self._counted = ("", 0)  # the latest reply, whose every block is a line that repeats its usage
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

    async def follow(self, session: Session) -> None:
        while True:
            await self._grown.wait()
            self._grown.clear()
            for pause in (_FLUSH_SECONDS, 5 * _FLUSH_SECONDS):  # the second look is for a slow machine
                await asyncio.sleep(pause)
                counted = self.tokens
                for entry in await asyncio.to_thread(self.read):
                    session.mirror(entry)
                session.used(self.tokens - counted)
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
                if line.endswith(b"\n"):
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
        if usage := line.message.usage:
            used = sum(filter(None, msgspec.structs.astuple(usage)))
            self.tokens += used - (self._counted[1] if self._counted[0] == line.message.id else 0)
            self._counted = (line.message.id, used)
        for block in line.message.content:
            if line.type == "assistant" and block.type == "text":
                yield block.text
            elif line.type == "assistant" and block.type == "tool_use":
                yield self._tool_lines.call(block.id, block.name, block.input)
            elif block.type == "tool_result":
                output = block.content if isinstance(block.content, str) else " ".join(b.text for b in block.content)
                if entry := self._tool_lines.result(block.tool_use_id, output, failed=block.is_error):
                    yield entry
