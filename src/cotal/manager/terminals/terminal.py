"""One agent's terminal, inside the holder."""

import asyncio
from contextlib import suppress
from time import monotonic

from cotal.manager.terminals.protocol import READ_SECONDS, Snapshot, Start
from cotal.manager.terminals.screen import Scrollback, answer_queries
from cotal.mesh.nursery import Changes, log, wait_for
from cotal.system.process_tree import MARK, end_tree, find_tree
from cotal.system.pseudo_terminal import PseudoTerminal
from cotal.wire import limits
from cotal.wire.errors import CotalError
from cotal.wire.terminal import Output, Size

_WATCHED_SECONDS = 1.0  # the gap between two reads of one viewer
_INPUT_SECONDS = 3.0
_QUIT_SECONDS = 15.0  # the longest that a host takes from the person's last key to its exit


class Terminal:
    """Runs a program, keeps its output for viewers, and ends its processes with it."""

    def __init__(self, start: Start) -> None:
        self.id = start.terminal
        self.exit: int | None = None
        self._scrollback = Scrollback()
        self._changes = Changes()
        self._ending = asyncio.Event()  # the program was asked to stop, or has exited
        self._exited = asyncio.Event()
        self._closed = asyncio.Event()  # its other processes are gone too
        self._graceful = True
        self._typing = asyncio.Lock()
        self._readers = 0
        self._last_read = -_WATCHED_SECONDS
        self._last_write = -_QUIT_SECONDS
        self._typed_before_exit = False
        self._size = size = Size()
        env = {"TERM": "xterm-256color", **start.env, MARK: self.id}
        try:
            self._pty = PseudoTerminal(
                start.argv, env, start.cwd, (size.rows, size.columns), self._on_output, self._on_exit
            )
        except (OSError, ValueError) as error:
            raise CotalError(f"Could not run {start.argv[0]}: {error}.", "failed-precondition") from error
        self.pid = self._pty.process.pid

    async def run(self) -> None:
        """Waits for the program's end, and cleans up after it. An error here must not end the other agents."""
        await self._ending.wait()
        try:
            await self._end_processes()
        except Exception:
            log.exception("Could not end all the processes of %s", self.id)
            self._pty.process.kill()
        await self._exited.wait()
        with suppress(Exception):  # at worst its last words are lost
            self._pty.close()
        self.exit = self._pty.process.returncode
        self._closed.set()
        self._changes.notify()

    def stop(self, graceful: bool) -> None:
        """Begins to end the program. A hard stop cuts short a graceful one that is under way."""
        if not graceful and self._ending.is_set():
            self._pty.process.kill()
        self._graceful &= graceful
        self._ending.set()

    async def wait(self) -> Snapshot:
        await self._closed.wait()
        return self.snapshot()

    def snapshot(self) -> Snapshot:
        return Snapshot(self._scrollback.since(None), self._size, self.exit, self._typed_before_exit)

    async def read(self, offset: int | None) -> Output:
        self._readers += 1
        try:
            if offset == self._scrollback.end and self.exit is None:
                await self._changes.wait(READ_SECONDS)
        finally:
            self._readers -= 1
            self._last_read = monotonic()
        return Output(self._scrollback.since(offset), self._scrollback.end, self.exit)

    async def write(self, data: bytes) -> None:
        async with self._typing:
            self._last_write = monotonic()
            deadline = monotonic() + _INPUT_SECONDS
            while data:
                if self.exit is not None:
                    raise CotalError("The agent has exited, so its terminal takes no input.", "failed-precondition")
                if written := self._pty.write(data):
                    data, deadline = data[written:], monotonic() + _INPUT_SECONDS
                elif monotonic() < deadline:
                    await asyncio.sleep(0.01)  # macOS cannot wait for a terminal to become writable
                else:
                    raise CotalError(
                        f"The agent is not reading its terminal, so {len(data)} bytes of input were not "
                        "delivered; wait for it, or stop it.",
                        "resource-exhausted",
                    )

    async def resize(self, size: Size) -> None:
        """Sets the size. It makes the program redraw even if that stays the same, which a new viewer needs."""
        unchanged, self._size = size == self._size, size
        try:
            if unchanged:
                self._pty.resize(size.rows, size.columns - 1)
                await asyncio.sleep(0.05)  # programs ignore a signal after which the size is what it was
        finally:
            self._pty.resize(self._size.rows, self._size.columns)

    async def _end_processes(self) -> None:
        known = set()
        if not self._exited.is_set():
            # Noted first, because the program's children lose their parent when it exits.
            known = await asyncio.to_thread(find_tree, self.pid, self.id)
            if self._graceful:
                self._pty.ask_to_exit()
                await wait_for(self._exited, limits.STOP_SECONDS)
        await asyncio.to_thread(end_tree, self.pid, self.id, known, graceful=self._graceful)

    def _on_exit(self) -> None:
        self._typed_before_exit = monotonic() - self._last_write < _QUIT_SECONDS
        self._exited.set()
        self._ending.set()

    def _on_output(self, output: bytes) -> None:
        if not self._readers and monotonic() - self._last_read > _WATCHED_SECONDS:
            output, answers = answer_queries(output)
            if answers:
                with suppress(OSError):  # it has hung up, so it is not waiting for an answer
                    self._pty.write(answers)
        self._scrollback.append(output)
        self._changes.notify()
