"""Starts a turn in an idle Claude Code, with no key pressed and no peer text."""

import logging
import re
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path

import msgspec

from cotal.hosts.claude.relay import ClaudeRelay
from cotal.hosts.claude.routes import NUDGE, SHORT_NUDGE
from cotal.system import sockets

log = logging.getLogger("cotal")

_ECHO = re.compile(
    rf'{re.escape(NUDGE)} \(wake \d+\)|<task-notification>.*"FileChanged": {re.escape(NUDGE)}.*', re.DOTALL
)


def is_nudge(prompt: str) -> bool:
    return prompt == SHORT_NUDGE or _ECHO.fullmatch(prompt) is not None


class Waker:
    """Submits a prompt through the plugin API, posts to the messaging socket, or changes a file that a hook watches.

    The first way costs the fewest bytes, but is closed from Esc until the person types again. The socket is ten times
    quicker than the file, but older versions lack it, a setting can refuse it, and it drops a flood. None of that is
    reported, so a nudge that was not heard is followed by one through the next way.
    """

    def __init__(self, environ: Mapping[str, str], file: Path, relay: ClaudeRelay) -> None:
        self.file = file
        self._relay = relay
        self._submitted = False  # the latest nudge went through the plugin API
        self._socket = environ.get("CLAUDE_CODE_MESSAGING_SOCKET")
        self._token = environ.get("CLAUDE_CODE_MESSAGING_TOKEN", "")
        self._count = 0
        self._by_socket = self._socket is not None
        self.unheard = False
        if not file.exists():  # touching one that a dead connector left would start a turn
            file.touch()

    def heard(self, prompt: str) -> None:
        """Keeps to the way that this nudge came by."""
        self.unheard = False
        if prompt != SHORT_NUDGE:
            self._by_socket = prompt.startswith(NUDGE)

    async def submit_refused(self) -> None:
        """Takes the next way at once, unless it was our own hook that refused the prompt."""
        if self.unheard and self._submitted:
            await self.wake()

    async def wake(self) -> None:
        if self.unheard and not self._submitted:
            self._by_socket = not self._by_socket
        self._submitted = not self.unheard and self._relay.submit(SHORT_NUDGE)
        self.unheard = True
        if self._submitted:
            return
        self._count += 1  # the socket drops a text that it has just seen
        if not (self._by_socket and await self._post(f"{NUDGE} (wake {self._count})")):
            self._by_socket = False
            self.file.write_text(str(self._count))

    async def _post(self, text: str) -> bool:
        if not self._socket:
            return False
        lines = [{"type": "auth", "token": self._token}, {"type": "user", "message": {"role": "user", "content": text}}]
        try:
            _, writer = await sockets.open_foreign_streams(Path(self._socket))
            with closing(writer):
                writer.write(msgspec.json.Encoder().encode_lines(lines))
                await writer.drain()
        except OSError as error:
            log.warning("Claude Code's messaging socket failed (%s), so its file watch wakes it instead.", error)
            return False
        return True
