"""The command line, beside hcom's and beside an interpreter that does nothing."""

import sys
import time
from functools import partial

import psutil

from bench.peers import BODY, Hcom, run
from bench.row import Row, side_by_side, timed
from bench.stdio import connector
from tests.rig.home import Home
from tests.rig.space import COTAL, Space

ALLOWANCE_MS = 12
SEND = ["send", "dm", "eve", BODY]
SHORT = {
    "`cotal send`": SEND,
    **{f"`cotal {name}`": [name] for name in ("ps", "roster", "tasks", "inbox", "approve", "usage")},
    "Completion of a persona": ["__complete", "--current=", "--", "spawn"],
    "`cotal --help`": ["--help"],
}


def measure(small):
    rounds = 3 if small else 31
    with Home() as home, Space(home) as space, Hcom(home) as hcom, connector(home, "eve") as eve:

        def sampler(*argv, **env):
            return partial(timed, partial(run, list(argv), home.env | env))

        eve.call("cotal_status")
        space.cotal("tasks", "add", BODY)  # this also starts the command server
        time.sleep(1)

        ours, theirs = side_by_side(rounds, sampler(COTAL, *SEND), partial(timed, hcom.send))
        yield Row("Command line against command line: a DM", "ms", ours, "hcom", theirs)

        for what, arguments in SHORT.items():
            ours, bare = side_by_side(rounds, sampler(COTAL, *arguments), sampler(sys.executable, "-c", "pass"))
            allowed = round(1 + ALLOWANCE_MS / bare, 2)
            yield Row(what, "ms", ours, "bare interpreter", bare, at_most=allowed, minor=what != "`cotal send`")

        children = psutil.Process(space.pids["daemon"]).children()
        (server,) = [child for child in children if "cotal.cli.server" in child.cmdline()]
        resident = [process.memory_info().rss / 2**20 for process in (server, server.parent())]
        yield Row("Command server, resident", "MB", resident[0], "daemon", resident[1], minor=True)

        imports = sampler(sys.executable, "-c", "import nats, msgspec, nacl.signing")
        ours, least = side_by_side(rounds, sampler(COTAL, *SEND, COTAL_DEBUG="1"), imports)
        yield Row(
            "`cotal send` in its own process", "ms", ours, "its libraries' imports", least, at_most=1.3, minor=True
        )
