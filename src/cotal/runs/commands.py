"""Runs a program's commands. Each records its own result in a folder, so it outlives a crash of the daemon."""

import asyncio
import contextlib
import os
import shutil
import subprocess
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from cotal.lang import requests
from cotal.lang.errors import Fault
from cotal.lang.journal import JournalEntry, JournalStruct
from cotal.mesh.nursery import wait_for
from cotal.runs.agents import RunAgents
from cotal.runs.run import ActiveRun
from cotal.system import processes
from cotal.system.locks import is_locked, locked, running_pid
from cotal.system.programs import find_program
from cotal.system.quoting import shell_join
from cotal.system.wrappers import recorded_command
from cotal.wire.authority import speaks_for_user
from cotal.wire.errors import CotalError
from cotal.wire.names import digest, quote
from cotal.workspace.config import load_config
from cotal.workspace.files import make_private_folder
from cotal.workspace.meshes import managers_folder

OUTPUT_BYTES = 8_000
_AT_ONCE = 16  # in one run
_LARGEST_FILE_BYTES = 16 << 20
_TRIM_SECONDS = 1


class CommandNotes(JournalStruct, frozen=True):
    """What is stored before a command starts. Its folder is the whole truth only until that machine goes down."""

    boot: str


class RunCommands:
    def __init__(self, run: ActiveRun, agents: RunAgents) -> None:
        self._run = run
        self._agents = agents
        self._slots = asyncio.Semaphore(_AT_ONCE)
        self._environments: dict[str, Mapping[str, str]] = {}  # by the id of the agent or starter that each is from

    async def execute(self, entry: JournalEntry, request: requests.ExecStep) -> dict[str, Any]:
        """Runs a command, or picks up the one that an earlier driver started."""
        folder = self._folder(entry)
        async with self._slots:
            if entry.external and (result := await _result(folder)):
                return result
            same_boot = entry.external == msgspec.to_builtins(CommandNotes(processes.boot_id()))
            if entry.external and not request.repeatable and (_has_started(folder) or not same_boot):
                raise _cut_short(request)
            await self._run.wait_out_pause(entry.key)
            process = await self._start(entry, request, folder)
            if result := await _result(folder, process):
                return result
        raise _cut_short(request)

    async def discard(self, entry: JournalEntry) -> None:
        """Kills a command if it is still running, and deletes its folder. Call it once its step has ended."""
        folder = self._folder(entry)
        while is_locked(folder / "pid"):
            if pid := running_pid(folder / "pid"):
                processes.kill_group(pid)
            await asyncio.sleep(0.01)
        shutil.rmtree(folder, ignore_errors=True)

    def _folder(self, entry: JournalEntry) -> Path:
        link = self._run.client.link
        return managers_folder(link.login.space) / link.id / "commands" / digest(entry.request_id(self._run.id), 32)

    async def _start(self, entry: JournalEntry, request: requests.ExecStep, folder: Path) -> subprocess.Popen[bytes]:
        run = self._run
        await self._check_allowed(request)
        cwd, env = await self._place(request)
        argv = (_find_program(request.command[0], cwd, env), *request.command[1:])
        seconds = (run.head.timeout if request.deadline is None else request.deadline) / 1000
        await run.annotate(entry.key, CommandNotes(processes.boot_id()))
        try:
            shutil.rmtree(folder, ignore_errors=True)
            make_private_folder(folder)
            with locked(folder / "pid") as lock:  # as its stdin, the lock is held for as long as it runs
                return subprocess.Popen(
                    recorded_command(argv, str(folder), seconds),
                    cwd=cwd,
                    env=env,
                    stdin=lock,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    **processes.start_options(detached=True),
                )
        except OSError as error:
            raise Fault("L4000", f"{_label(request)} could not be started: {error.strerror}.", "command") from None

    async def _check_allowed(self, request: requests.ExecStep) -> None:
        head, root = self._run.head, self._run.context.root
        if speaks_for_user(head.starter.id):
            return
        if not await asyncio.to_thread(lambda: load_config(root).allows_command(request.command)):
            cause = f"A run that {head.starter.name} started may not run {_label(request)}"
            fix = "the operator can list it in workflows.allowCommands in config.json, and retry the run"
            raise Fault("L4000", f"{cause}: {fix}.", "permission-denied")

    async def _place(self, request: requests.ExecStep) -> tuple[Path, Mapping[str, str]]:
        """Returns the folder to run in, and the variables to run with."""
        run, directory = self._run, self._run.client.directory
        agent = self._agents.get(request.tree).launched if request.tree else None
        source, path = (agent.id, agent.path) if agent else (run.head.starter.id, str(run.context.root))
        if source not in self._environments:
            me, entry = await directory.me(), await directory.by_id(source)
            if agent and entry and entry.machine != me.machine:
                raise CotalError(f"The folder of {agent.name} is on another machine: give that agent a turn instead.")
            self._environments[source] = await asyncio.to_thread(run.context.environment, entry or me, run.head.shell)
        if not (path and Path(path).is_dir()):
            raise CotalError(f"There is no folder {path or 'on record'} to run {_label(request)} in: put it back.")
        return Path(path), self._environments[source]


def _label(request: requests.ExecStep) -> str:
    return quote(shell_join(request.command), 200)


def _cut_short(request: requests.ExecStep) -> Fault:
    cause = f"The command {_label(request)} was cut short, and how far it got is not known"
    return Fault(
        "L4027", f"{cause}: check, and retry the run. With `repeatable: true` it runs again.", "outcome-unknown"
    )


def _find_program(name: str, cwd: Path, env: Mapping[str, str]) -> str:
    search = os.pathsep.join(str(cwd / folder) for folder in os.get_exec_path(env))
    if found := find_program(name if Path(name).name == name else str(cwd / name), {"PATH": search}):
        return found
    fix = "give each argument as a string of its own" if " " in name else "install it, or give its path"
    raise Fault("L4000", f"There is no program {quote(name, 200)} to run in {cwd}: {fix}.", "command")


def _has_started(folder: Path) -> bool:
    return bool(_tail(folder / "pid"))


def _tail(file: Path) -> bytes:
    with contextlib.suppress(FileNotFoundError), file.open("rb") as opened:
        opened.seek(max(opened.seek(0, os.SEEK_END) - OUTPUT_BYTES, 0))
        return opened.read(OUTPUT_BYTES)
    return b""


async def _result(folder: Path, process: subprocess.Popen[bytes] | None = None) -> dict[str, Any] | None:
    """Waits for the command in this folder to end. Returns None if it left no result."""
    output, earlier, watched = folder / "output", b"", process or is_locked(folder / "pid")
    ended = _watch_end(folder / "pid", process)
    while not await wait_for(ended, _TRIM_SECONDS):
        with contextlib.suppress(FileNotFoundError):
            if output.stat().st_size > _LARGEST_FILE_BYTES:  # a command that floods must not fill the disk
                earlier = _tail(output)
                os.truncate(output, 0)
    status, timed_out = _tail(folder / "status").strip(), (folder / "timeout").exists()
    if not (status or timed_out):
        if watched and (pid := _tail(folder / "pid").strip()):  # only its recorder may have been killed
            processes.kill_group(int(pid))
        return None
    text = (earlier + _tail(output))[-OUTPUT_BYTES:].decode(errors="replace")
    return {"status": None if timed_out else int(status), "output": text, "timedOut": timed_out}


def _watch_end(lock: Path, process: subprocess.Popen[bytes] | None) -> asyncio.Event:
    """Returns an event that is set once the command has let go of its lock. It need not be our child."""
    loop, ended = asyncio.get_running_loop(), asyncio.Event()

    def wait() -> None:
        if process:
            process.wait()
        elif is_locked(lock):
            with contextlib.suppress(OSError), locked(lock):
                pass
        with contextlib.suppress(RuntimeError):  # the daemon is ending
            loop.call_soon_threadsafe(ended.set)

    threading.Thread(target=wait, daemon=True).start()  # the shared pool's threads would hold up the daemon's exit
    return ended
