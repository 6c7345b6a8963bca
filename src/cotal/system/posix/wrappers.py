"""Each wrapper is a few words of `sh`, to which all that varies is an argument."""

from collections.abc import Sequence


def guard_command(cleanup: Sequence[str]) -> tuple[str, ...]:
    """Returns a command that reads lines until its input closes, and then runs `cleanup` with them as arguments.

    No handler runs when a process is killed, but its end of a pipe closes. A shell waits for that in 100 kB of memory.
    """
    return ("/bin/sh", "-c", 'while read -r pid; do set -- "$@" "$pid"; done; exec "$@"', "cotal-guard", *cleanup)


def tied_command(command: str, input_file: str) -> tuple[str, ...]:
    """Returns what runs a shell command on an input file, to be started detached and with a pipe as its stdin.

    It is killed with its children if that pipe closes without a line, as it does when this process dies.
    """
    script = """exec 3<&0 <"$2"; ( (read _ <&3 || kill -s KILL 0) & ); exec /bin/sh -c "$1" 3<&-"""
    return ("/bin/sh", "-c", script, "sh", command, input_file)


def fed_command(argv: Sequence[str], input_file: str) -> tuple[str, ...]:
    """Returns what runs a program with a file as its standard input."""
    return ("/bin/sh", "-c", 'exec "$@" < "$0"', input_file, *argv)


def recorded_command(argv: Sequence[str], folder: str, seconds: float) -> tuple[str, ...]:
    """Returns what runs a program and leaves `pid`, `output` and then `status` or `timeout` in a folder.

    Start it detached. It needs no parent, keeps its stdin from the program, and in the end kills all that is left of
    its group. The shell only passes the arguments on, and `argv[0]` must be an absolute path.
    """
    script = """
        folder=$1 seconds=$2; shift 2
        echo $$ >"$folder/pid"
        trap : HUP INT TERM
        (trap '' HUP INT TERM; command -p sleep "$seconds"; : >"$folder/timeout"; kill -s KILL 0) </dev/null &
        (exec "$@" </dev/null >>"$folder/output" 2>&1)
        echo $? >"$folder/status"
        kill -s KILL 0
    """
    return ("/bin/sh", "-c", script, "cotal-command", folder, f"{seconds:.3f}", *argv)


def failing_command(message: str, status: int) -> tuple[str, ...]:
    """Returns the quickest command that prints a line to standard error and exits with `status`."""
    return ("/bin/sh", "-c", f'echo "$0" >&2; exit {status}', message)
