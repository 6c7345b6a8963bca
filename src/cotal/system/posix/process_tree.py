"""The POSIX half of `cotal.system.process_tree`."""

import os
import re
import subprocess
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from time import monotonic

import psutil

from cotal.system.process_facts import MARK, inspect, wait_until_gone

_LEFTOVER_SECONDS = 1.0
_GIVE_UP_SECONDS = 10.0
# Shared services that listen on a port, where nothing but the command line tells them from a project's own server.
_KNOWN_SERVICES = re.compile(
    r"\S*java .*(GradleDaemon|KotlinCompileDaemon|mvnd\.|bloop\.|[Nn]ailgun)|(bazel|blaze)\(|buck2d|pantsd"
    r"|(\S*/)?(sccache$|adb .*fork-server|SCREEN )"
)


@dataclass(frozen=True)
class _Row:
    """What one look at the process table says about a process."""

    process: psutil.Process
    parent: int
    session: int
    environment: dict[str, str]


def find_tree(session: int | None, mark: str | None, known: Iterable[psutil.Process] = ()) -> set[psutil.Process]:
    """Returns the live processes in `session`, marked with `mark` or in `known`, and all their descendants.

    It leaves out shared services and what runs under them, such as a tmux server and the shells in its windows.
    """
    table = {pid: row for pid in psutil.pids() if (row := inspect(_read_row, pid))}
    own = {process.pid for process in known if process.is_running()} & table.keys()
    own |= {pid for pid, row in table.items() if row.session == session}
    marked = {pid for pid, row in table.items() if mark and row.environment.get(MARK) == mark}
    tree = _with_descendants(own | marked, table)
    services = {pid for pid in tree - own if inspect(_is_shared, table[pid], tree)}
    # A job that the person left running from a window of a spared tmux server has inherited the mark too.
    sessions = {table[pid].session for pid in _with_descendants(services, table) if table[pid].session == pid}
    jobs = {pid for pid in tree - own if table[pid].session in sessions or _tmux_server(table[pid]) in services}
    return {table[pid].process for pid in tree - _with_descendants(services | jobs, table)}


def end_tree(
    session: int | None, mark: str | None, known: Iterable[psutil.Process] = (), *, graceful: bool = True
) -> None:
    """Ends what `find_tree` finds, and returns once it is gone. This blocks, so run it in a thread."""
    members = find_tree(session, mark, known)
    if graceful:  # a git that is killed outright leaves its lock behind
        _terminate(members, _LEFTOVER_SECONDS)
    deadline = monotonic() + _GIVE_UP_SECONDS  # a process that changed its user cannot be killed
    while members and monotonic() < deadline:
        for process in members:
            with suppress(psutil.Error):
                process.kill()
        wait_until_gone(members, deadline)
        members = find_tree(session, mark)  # one of them may have forked meanwhile


def end_program(pid: int, grace_seconds: float) -> None:
    """Asks a program to exit, so that it can save its work and stop its own children, and then kills what is left."""
    members: set[psutil.Process] = set()
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        members = find_tree(pid, None, [process])
        _terminate({process}, grace_seconds)
    end_tree(pid, None, members, graceful=False)


def pass_on_stop(pid: int, number: int) -> None:
    """Asks a child to stop as this process was asked, with that signal. It does not wait."""
    with suppress(ProcessLookupError):
        os.kill(pid, number)


def unset_in_tmux_servers(started_by_agent: Callable[[dict[str, str]], bool], unwanted: Callable[[str], bool]) -> None:
    """Takes variables out of the tmux servers that an agent started, which would hand them to every new pane."""

    def unset(process: psutil.Process) -> None:
        if process.name().startswith("tmux") and started_by_agent(environment := process.environ()):
            commands = [word for name in filter(unwanted, environment) for word in (";", "setenv", "-gu", name)]
            for path in {connection.laddr for connection in process.net_connections("unix") if connection.laddr}:
                subprocess.run([process.exe(), "-S", str(path), *commands[1:]], capture_output=True, timeout=5)

    for process in psutil.process_iter():
        inspect(unset, process)


def _read_row(pid: int) -> _Row | None:
    process = psutil.Process(pid)
    with process.oneshot():
        if process.status() == psutil.STATUS_ZOMBIE:
            return None
        return _Row(process, process.ppid(), os.getsid(pid), inspect(process.environ) or {})


def _with_descendants(roots: set[int], table: dict[int, _Row]) -> set[int]:
    found = set(roots)
    while children := {pid for pid, row in table.items() if row.parent in found} - found:
        found |= children
    return found


def _is_shared(row: _Row, tree: set[int]) -> bool:
    """Says whether a process is a service that others may use.

    That is one which has left its parent, and either has a named socket, by which later clients find it (tmux,
    gpg-agent, an SSH master), or is serving an outsider on a port just now.
    """
    command = " ".join(row.process.cmdline()).strip()
    if _KNOWN_SERVICES.match(command):
        return True
    # A host whose parent was killed looks like a service too, but its command line names its launch folder.
    agent_file = row.environment.get("COTAL_AGENT_FILE")
    if row.parent in tree or (agent_file and str(Path(agent_file).parent) in command):
        return False
    if any(connection.laddr for connection in row.process.net_connections("unix")):
        return True
    return bool(_client_ports(row.process) - _local_ports(tree))


def _client_ports(server: psutil.Process) -> set[object]:
    connections = server.net_connections("tcp")
    ports = {c.laddr[1:] for c in connections if c.status == psutil.CONN_LISTEN}
    return {c.raddr[1:] for c in connections if c.status == psutil.CONN_ESTABLISHED and c.laddr[1:] in ports}


def _local_ports(pids: set[int]) -> set[object]:
    found = (inspect(lambda pid: psutil.Process(pid).net_connections("tcp"), pid) for pid in pids)
    return {connection.laddr[1:] for connections in found for connection in connections or ()}


def _tmux_server(row: _Row) -> int | None:
    match = re.search(r",(\d+),-?\d+$", row.environment.get("TMUX", ""))
    return int(match[1]) if match else None


def _terminate(processes: set[psutil.Process], seconds: float) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.terminate()
            process.resume()  # a stopped process handles no signal
    wait_until_gone(processes, monotonic() + seconds)
