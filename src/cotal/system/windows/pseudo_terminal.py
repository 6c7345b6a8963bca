"""A program in a pseudo console (ConPTY), and in a job that holds all that it starts."""

import _winapi
import asyncio
import ctypes
import os
import subprocess
import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from ctypes import byref, c_size_t, c_void_p, sizeof, wintypes
from time import sleep

from cotal.system.windows.api import kernel
from cotal.system.windows.jobs import Job
from cotal.system.windows.process_tree import LEAVE_SECONDS, ask_to_leave
from cotal.system.windows.programs import direct_command
from cotal.system.windows.wrappers import console_command

_BURST_BYTES = 64 * 1024
_REST_SECONDS = 0.01
_INPUT_BYTES = 1024  # a pipe that does not wait takes a write whole or not at all
_LAST_WORDS_SECONDS = 1.0
_PIPE_NOWAIT = 0x1
_PSEUDO_CONSOLE = 0x20016
_SUSPENDED, _UNICODE_ENVIRONMENT, _EXTENDED_STARTUP = 0x4, 0x400, 0x80000


class _StartupInfo(ctypes.Structure):  # STARTUPINFOEXW
    _fields_ = (
        ("size", wintypes.DWORD),
        ("names", c_void_p * 3),
        ("window", wintypes.DWORD * 7),
        ("flags", wintypes.DWORD),
        ("show", wintypes.WORD * 2),
        ("reserved", c_void_p),
        ("streams", c_void_p * 3),
        ("attributes", c_void_p),
    )


class _ProcessInfo(ctypes.Structure):  # PROCESS_INFORMATION
    _fields_ = (("process", c_void_p), ("thread", c_void_p), ("pid", wintypes.DWORD), ("thread_id", wintypes.DWORD))


class _ConsoleProcess:
    """A console's first process, with as much of `subprocess.Popen` as a terminal needs. That cannot start one."""

    def __init__(self, argv: Sequence[str], env: Mapping[str, str], cwd: str, console: c_void_p) -> None:
        made = _create_suspended(argv, env, cwd, console)
        self.pid: int = made.pid
        self.returncode: int | None = None
        self._handle: int = made.process
        try:
            self.job = Job(self.pid)
            self.job.capture()
            kernel.ResumeThread(c_void_p(made.thread))
        except OSError:
            self.kill()
            raise
        finally:
            _winapi.CloseHandle(made.thread)

    def wait(self) -> None:
        _winapi.WaitForSingleObject(self._handle, _winapi.INFINITE)
        self.returncode = _winapi.GetExitCodeProcess(self._handle)

    def kill(self) -> None:
        if self.returncode is None:
            with suppress(PermissionError):  # it has just exited
                _winapi.TerminateProcess(self._handle, 1)

    def close(self) -> None:
        self.job.close()
        _winapi.CloseHandle(self._handle)


class PseudoTerminal:
    """`process` is a small one that starts the program and ends with it. The job is named for it."""

    def __init__(
        self,
        argv: Sequence[str],
        env: Mapping[str, str],
        cwd: str,
        size: tuple[int, int],
        on_output: Callable[[bytes], None],
        on_exit: Callable[[], None],
    ) -> None:
        command = console_command(direct_command(argv, env))
        self._loop = asyncio.get_running_loop()
        self._on_output = on_output
        self._on_exit = on_exit
        self._unread: deque[bytes] = deque()
        self._hanging_up = threading.Lock()  # taken once, and for good
        self._console, self._keys, output = _open_console(*size)
        self._reader = _in_thread(self._read, output)
        try:
            self.process = _ConsoleProcess(command, env, cwd, self._console)
        except BaseException:
            self._hang_up()
            _winapi.CloseHandle(self._keys)
            raise
        _in_thread(self._wait)

    def write(self, data: bytes) -> int:
        with suppress(OSError):  # it has been hung up
            return _winapi.WriteFile(self._keys, data[:_INPUT_BYTES])[0]
        return 0

    def resize(self, rows: int, columns: int) -> None:
        if not self._hanging_up.locked():
            kernel.ResizePseudoConsole(self._console, rows << 16 | columns)

    def ask_to_exit(self) -> None:
        """Lets Cotal's own processes leave, and then closes the console, which a host takes as a closed window."""

        def ask() -> None:
            ask_to_leave(pids, LEAVE_SECONDS)
            self._loop.call_soon_threadsafe(self._hang_up)

        pids = self.process.job.pids()
        _in_thread(ask)

    def close(self) -> None:
        self._hang_up()
        self._reader.join(_LAST_WORDS_SECONDS)
        self.process.close()
        _winapi.CloseHandle(self._keys)
        self._keys = _winapi.NULL
        self._pass_on()

    def _hang_up(self) -> None:
        if self._hanging_up.acquire(blocking=False):
            _in_thread(kernel.ClosePseudoConsole, self._console)  # before Windows 11 24H2, it waits for the programs

    def _wait(self) -> None:
        self.process.wait()
        self._loop.call_soon_threadsafe(self._on_exit)

    def _read(self, output: int) -> None:
        """Reads until the console has closed, which it cannot do while it has output left."""
        burst = 0
        with suppress(OSError):
            while True:
                self._unread.append(data := _winapi.ReadFile(output, _BURST_BYTES)[0])
                self._loop.call_soon_threadsafe(self._pass_on)
                if (burst := burst + len(data)) >= _BURST_BYTES:
                    burst = 0
                    sleep(_REST_SECONDS)
        _winapi.CloseHandle(output)

    def _pass_on(self) -> None:
        while self._unread:
            self._on_output(self._unread.popleft())


def _in_thread(function: Callable[..., object], *arguments: object) -> threading.Thread:
    def run() -> None:
        with suppress(RuntimeError):  # the loop has closed
            function(*arguments)

    (thread := threading.Thread(target=run, daemon=True)).start()
    return thread


def _open_console(rows: int, columns: int) -> tuple[c_void_p, int, int]:
    """Returns a pseudo console, the pipe to type into, and the pipe that its output comes from."""
    (its_keys, keys), (output, its_output) = (_winapi.CreatePipe(None, 4 * _INPUT_BYTES) for _ in range(2))
    _winapi.SetNamedPipeHandleState(keys, _PIPE_NOWAIT, None, None)
    console = c_void_p()
    failure = kernel.CreatePseudoConsole(
        rows << 16 | columns, c_void_p(its_keys), c_void_p(its_output), 0, byref(console)
    )
    for handle in (its_keys, its_output, *((keys, output) if failure else ())):
        _winapi.CloseHandle(handle)
    if failure:
        raise ctypes.WinError(failure)
    return console, keys, output


def _create_suspended(argv: Sequence[str], env: Mapping[str, str], cwd: str, console: c_void_p) -> _ProcessInfo:
    variables = sorted({name.upper(): f"{name}={value}" for name, value in env.items()}.items())
    if "\0" in "".join([*argv, *(text for _, text in variables)]):
        raise ValueError("embedded null character")
    block = ctypes.create_unicode_buffer("".join(f"{text}\0" for _, text in variables))
    line = ctypes.create_unicode_buffer(subprocess.list2cmdline(argv))
    kernel.InitializeProcThreadAttributeList(None, 1, 0, byref(size := c_size_t()))
    kernel.InitializeProcThreadAttributeList(attributes := ctypes.create_string_buffer(size.value), 1, 0, byref(size))
    kernel.UpdateProcThreadAttribute(
        attributes, 0, c_size_t(_PSEUDO_CONSOLE), console, c_size_t(sizeof(console)), None, None
    )
    # With its three streams given as none, it does not get ours.
    startup = _StartupInfo(
        size=sizeof(_StartupInfo), flags=_winapi.STARTF_USESTDHANDLES, attributes=ctypes.addressof(attributes)
    )
    flags, made = _SUSPENDED | _UNICODE_ENVIRONMENT | _EXTENDED_STARTUP, _ProcessInfo()
    try:
        if not kernel.CreateProcessW(
            argv[0], line, None, None, False, flags, block, os.fspath(cwd), byref(startup), byref(made)
        ):
            raise ctypes.WinError(ctypes.get_last_error())
    finally:
        kernel.DeleteProcThreadAttributeList(attributes)
    return made
