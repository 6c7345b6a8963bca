"""The command line: parse, call, print. Only the module of the command in use is imported."""

import os
import sys

from cotal import __version__, features

# Heading -> command -> (module, summary). For `name`, the module defines `name_arguments(parser)` and `name(args)`,
# which may be async. A command without a summary is hidden. Features list their own commands.
_CORE_COMMANDS: dict[str, dict[str, tuple[str, str]]] = {
    "Start and stop": {
        "go": ("spawn", "start the mesh and an agent in this terminal"),
        "start": ("start", "start an agent in the background"),
        "spawn": ("spawn", "start an agent in this terminal"),
        "ps": ("team", "list the managed agents"),
        "stop": ("team", "stop an agent and all that it started"),
        "down": ("mesh", "stop the mesh and its managed agents, and keep its data"),
        "resume": ("resume", "bring stopped agents back, with their conversations and mail"),
        "restart": ("resume", "restart agents on the installed version, once they are idle"),
    },
    "Watch and talk": {
        "demo": ("demo", "watch a scripted team at work; needs no model"),
        "console": ("console", "see who needs you, the team and its talk, in this terminal"),
        "web": ("web", "see who needs you, the team and its talk, in a browser"),
        "roster": ("talk", "list who is present and what they are doing"),
        "send": ("talk", "send a DM, a channel post or a role request"),
        "inbox": ("talk", "read the mail that agents sent you"),
        "join": ("chat", "chat with the team as a peer"),
        "history": ("history", "read, follow or clear past messages"),
        "channels": ("channels", "list channels, or describe one"),
    },
    "Run a team": {
        "attach": ("attach", "watch an agent's terminal and type into it"),
        "run": ("run", "start, watch and answer durable workflows"),
        "personas": ("personas", "list, show, write or delete agent files"),
        "trust": ("trust", "approve the commands and rights that the project's files ask for"),
    },
    "When nothing comes back": {
        "doctor": ("doctor", "check this machine and its mesh, or say why an agent is silent"),
    },
    "The mesh": {
        "up": ("mesh", "start the mesh for this project"),
        "status": ("status", "show the mesh's processes, peers and channels"),
        "meshes": ("meshes", "list this machine's meshes"),
        "use": ("meshes", "choose the default mesh"),
        "backup": ("backup", "copy a running mesh into one file"),
        "restore": ("backup", "start a mesh from a backup"),
    },
    "Across machines": {
        "invite": ("machines", "print a link that lets another machine in"),
        "machines": ("machines", "list the machines that were invited"),
        "revoke": ("machines", "cut off an agent, or a machine with all its agents"),
        "readmit": ("machines", "let suspended machines and credentials back in"),
        "supervise": ("supervise", "run a further manager"),
        "cluster": ("backup", "plan a mesh on three machines that outlives any one"),
    },
    "Set-up and integration": {
        "setup": ("setup", "let a hand-started Claude Code join, through a plugin"),
        "mcp": ("mcp", "run as an MCP server on stdio, for any host"),
        "mint": ("mint", "write a credential for a program or an observer"),
        "completion": ("completion", "set up tab completion for your shell"),
        "docs": ("docs", "read or search the docs"),
        "feedback": ("feedback", "give feedback on Cotal, or run an intake for it"),
        "__complete": ("completion", ""),
    },
}

# What `cotal --help` shows, in the order in which a day needs them.
_WORKING_DAY = {
    "Start the work": ("go", "start", "tasks"),
    "Watch and answer": ("console", "web", "ask", "approve", "attach"),
    "Review and merge": ("diff", "land"),
    "Stop, and go on tomorrow": ("down", "resume"),
}

# The commands that the command server runs, each with the words that keep it in its own process: those that make it
# read its input or wait for long. A command here must not ask questions, start programs or keep state in a module.
RELAYED: dict[str, tuple[str, ...]] = {
    "send": ("-",),
    "ps": (),
    "roster": (),
    "tasks": ("-", "plan", "wait"),
    "inbox": ("-f", "--follow"),
    "approve": (),
    "usage": (),
    "worktrees": ("--prune", "--restore"),
    "search": (),
    "receipts": (),
    "__complete": (),
}


def commands_by_heading() -> dict[str, dict[str, tuple[str, str]]]:
    """Gives the module and the summary of every command, features' too, under its heading in the help."""
    found = {
        heading: {name: (f"cotal.cli.{module}", summary) for name, (module, summary) in commands.items()}
        for heading, commands in _CORE_COMMANDS.items()
    }
    for feature in features.packages():
        for heading, commands in getattr(feature, "COMMANDS", {}).items():
            for name, summary in commands.items():
                found.setdefault(heading, {})[name] = f"{feature.__name__}.commands", summary
    return found


def all_commands() -> dict[str, tuple[str, str]]:
    return {name: entry for commands in commands_by_heading().values() for name, entry in commands.items()}


def overview(*, everything: bool = False) -> str:
    """Returns the help: the commands of a working day, or every command."""
    summaries = {name: summary for name, (_, summary) in all_commands().items()}
    groups = commands_by_heading() if everything else _WORKING_DAY
    lines = ["Cotal lets coding agents work as one team.", "", "usage: cotal COMMAND [--help]"]
    for heading, names in groups.items():
        lines += ["", heading, *(f"  {name:<12}{summaries[name]}" for name in names if summaries[name])]
    lines += ["", "New here? Try `cotal demo`, then `cotal go`. `cotal docs first-steps` has more."]
    if not everything:
        lines += ["`cotal help --all` lists every command, and `cotal doctor` says what is wrong."]
    return "\n".join(lines)


def _fill_closed_streams() -> None:
    """Opens the null device on any of descriptors 0 to 2 that the caller closed.

    Otherwise a lock or a socket would get that number, and a child would take it for its input or output.
    """
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)


def _can_relay() -> bool:
    name, *arguments = sys.argv[1:] or [""]
    if name not in RELAYED or any(word in RELAYED[name] for word in arguments):
        return False
    if not (sys.stdout and sys.stderr) or os.environ.get("COTAL_LINK") or os.environ.get("COTAL_DEBUG"):
        return False
    # A path such as /dev/stdin or /dev/fd/63 means another file in another process.
    return not any("/dev/" in word or "/proc/" in word for word in (*arguments, os.environ.get("COTAL_CREDS", "")))


def _relay() -> int | None:
    """Has the command server of any running mesh run the command. Returns None if none has started it."""
    from cotal.system.relay import run_in_server

    # As `cotal_home` has it, without the import of pathlib.
    meshes = os.path.expanduser(os.environ.get("COTAL_HOME") or "~/.cotal") + "/meshes"  # noqa: PTH111
    try:
        spaces = sorted(os.listdir(meshes))  # noqa: PTH208
    except OSError:
        return None
    try:
        return run_in_server([f"{meshes}/{space}" for space in spaces])
    except KeyboardInterrupt:
        return 130
    except OSError:
        print("cotal: The command was killed as it ran: check whether it took effect, and try again.", file=sys.stderr)
        return 1


def main() -> None:
    _fill_closed_streams()
    if _can_relay() and (status := _relay()) is not None:
        os._exit(status)  # nothing here needs tidying, which would take a tenth of the command's time
    run_here()


def run_here() -> None:
    """Runs the command in `sys.argv` in this process."""
    from cotal.system.stdio import prepare_output

    prepare_output()
    name, *arguments = sys.argv[1:] or ["--help"]
    if name == "help" and arguments and not arguments[0].startswith("-"):
        name, arguments = arguments[0], ["--help"]
    if name in ("-h", "--help", "help"):
        return print(overview(everything="--all" in arguments))
    if name in ("-V", "--version", "version"):
        return print(f"cotal {__version__}")

    import cotal.startup  # noqa: F401
    from cotal.cli.dispatch import dispatch
    from cotal.wire.errors import CotalError
    from cotal.wire.text import for_terminal

    try:
        status = dispatch(all_commands(), name, arguments)
        if sys.stdout:
            sys.stdout.flush()
    except KeyboardInterrupt:
        status = 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or Python would complain again as it exits
        status = 141
    except (CotalError, OSError) as error:
        if os.environ.get("COTAL_DEBUG"):
            raise
        print(f"cotal: {for_terminal(str(error))}", file=sys.stderr)
        status = 1
    sys.exit(status)
