"""One program in one pseudo-terminal, inside the holder."""

import asyncio
import os
import subprocess
import termios
from contextlib import suppress
from time import monotonic

import psutil

from cotal.hosts.family import MARK, end_family, family
from cotal.manager.terminals.protocol import READ_SECONDS, Snapshot, Start
from cotal.manager.terminals.scrollback import Scrollback, answer_queries
from cotal.mesh.tasks import wait_for
from cotal.wire import limits
from cotal.wire.errors import CotalError
from cotal.wire.terminal import Output, Size

# After each burst the terminal is left unread for a moment. A program that floods it then blocks on its own
# writes, instead of taking the CPU from the other agents.
_BURST_BYTES = 64 * 1024
_REST_SECONDS = 0.01
_WATCHED_SECONDS = 1.0  # the gap between two reads of one viewer
_INPUT_SECONDS = 3.0


class Terminal:
    def __init__(self, start: Start) -> None:
        self.id = start.terminal
        self.exit: int | None = None
        self._loop = asyncio.get_running_loop()
        self._scrollback = Scrollback()
        self._changed = asyncio.Event()
        self._ending = asyncio.Event()  # the program was asked to stop, or has exited
        self._exited = asyncio.Event()
        self._over = asyncio.Event()  # its other processes are gone too
        self._graceful = True
        self._typing = asyncio.Lock()
        self._readers = 0
        self._last_read = -_WATCHED_SECONDS
        self._burst = 0
        self._size = Size()
        # Our copy of the program's end stays open, or macOS would discard its last words when it exits.
        self._master, self._slave = os.openpty()
        self._set_size(self._size)
        try:
            self._process = subprocess.Popen(
                start.argv,
                env={"TERM": "xterm-256color", **start.env, MARK: self.id},
                cwd=start.cwd,
                stdin=self._slave,
                preexec_fn=lambda: os.login_tty(0),
            )
        except (OSError, ValueError) as error:
            self._close()
            raise CotalError(f"Could not run {start.argv[0]}: {error}.", "failed-precondition") from error
        self.pid = self._process.pid
        os.set_blocking(self._master, False)
        self._listen()

    async def run(self) -> None:
        """See the program to its end, and leave none of its processes behind."""
        await self._ending.wait()
        known: set[psutil.Process] = set()
        if not self._exited.is_set():
            # Noted first, because the program's children lose their parent when it exits.
            known = await asyncio.to_thread(family, self.pid, self.id)
            if self._graceful:
                self._process.terminate()
                await wait_for(self._exited, limits.STOP_SECONDS)
        await asyncio.to_thread(end_family, self.pid, self.id, known, graceful=self._graceful)
        await self._exited.wait()
        for _ in range(64):  # the kernel holds far less than this many reads
            if not self._take_output():
                break
        self._close()
        self.exit = self._process.returncode
        self._over.set()
        self._notify()

    def poll(self) -> None:
        """Call on SIGCHLD."""
        if self._process.poll() is not None:
            self._exited.set()
            self._ending.set()

    def stop(self, graceful: bool) -> None:
        if not graceful and self._ending.is_set():
            self._process.kill()  # cuts short a graceful stop that is under way
        self._graceful &= graceful
        self._ending.set()

    async def wait(self) -> Snapshot:
        await self._over.wait()
        return self.snapshot()

    def snapshot(self) -> Snapshot:
        return Snapshot(self._scrollback.since(None), self._size, self.exit)

    async def read(self, offset: int | None) -> Output:
        self._readers += 1
        try:
            if offset == self._scrollback.end and self.exit is None:
                await wait_for(self._changed, READ_SECONDS)
        finally:
            self._readers -= 1
            self._last_read = monotonic()
        return Output(self._scrollback.since(offset), self._scrollback.end, self.exit)

    async def write(self, data: bytes) -> None:
        async with self._typing:
            deadline = monotonic() + _INPUT_SECONDS
            while data:
                if self.exit is not None:
                    raise CotalError("The agent has exited, so its terminal takes no input.", "failed-precondition")
                try:
                    data = data[os.write(self._master, data) :]
                    deadline = monotonic() + _INPUT_SECONDS
                except BlockingIOError:
                    if monotonic() > deadline:
                        raise CotalError(
                            f"The agent is not reading its terminal, so {len(data)} bytes of input were not "
                            "delivered; wait for it, or stop it.",
                            "resource-exhausted",
                        ) from None
                    await asyncio.sleep(0.01)  # macOS cannot wait for a terminal to become writable

    async def resize(self, size: Size) -> None:
        """Also makes the program redraw when the size stays the same, which is what a new viewer needs."""
        unchanged, self._size = size == self._size, size
        try:
            if unchanged:
                self._set_size(Size(size.rows, size.columns - 1))
                await asyncio.sleep(0.05)  # programs ignore a signal after which the size is what it was
        finally:
            self._set_size(self._size)

    def _set_size(self, size: Size) -> None:
        if self.exit is None:
            termios.tcsetwinsize(self._master, (size.rows, size.columns))

    def _listen(self) -> None:
        if self.exit is None:
            self._loop.add_reader(self._master, self._on_output)

    def _on_output(self) -> None:
        self._burst += self._take_output()
        if self._burst >= _BURST_BYTES:
            self._burst = 0
            self._loop.remove_reader(self._master)
            self._loop.call_later(_REST_SECONDS, self._listen)

    def _take_output(self) -> int:
        try:
            output = os.read(self._master, _BURST_BYTES)
        except BlockingIOError:
            return 0
        except OSError:
            output = b""
        if not (taken := len(output)):  # the system hung the terminal up when the program exited
            self._loop.remove_reader(self._master)
            return 0
        if not self._readers and monotonic() - self._last_read > _WATCHED_SECONDS:
            output, answers = answer_queries(output)
            if answers:
                with suppress(OSError):  # it reads no input, so it is not waiting for an answer
                    os.write(self._master, answers)
        self._scrollback.append(output)
        self._notify()
        return taken

    def _notify(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    def _close(self) -> None:
        self._loop.remove_reader(self._master)
        os.close(self._master)
        os.close(self._slave)
