"""The main limits, just inside and far outside, with a cap on memory and on processor time."""

import contextlib
import resource
import subprocess

import pytest

from cotal.wire import limits
from tests.rig.space import COTAL

CAPS = {resource.RLIMIT_DATA: 400 * limits.MIB, resource.RLIMIT_CPU: 20}


def capped(space, *arguments, stdin=subprocess.DEVNULL):
    """Gives stderr if the command failed."""
    process = subprocess.Popen(
        [COTAL, *map(str, arguments)],
        env=space.home.env,
        cwd=space.home.project,
        stdin=stdin,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    )
    for kind, cap in CAPS.items():
        with contextlib.suppress(ProcessLookupError):
            resource.prlimit(process.pid, kind, (cap, cap))
    said = process.communicate()[1]
    assert process.returncode in (0, 1) and "Traceback" not in said and len(said) < 2_000, said[-2_000:]
    return said if process.returncode else None


def padded(space, name, start, size, filler=" "):
    """Past a few megabytes the file is a hole, so that it costs no disk."""
    file = space.home.write(name, start.ljust(min(size, 4 * limits.MIB), filler))
    with file.open("ab") as opened:
        opened.truncate(size)
    return file


def message(space, size):
    with padded(space, "message.txt", "m", size, "m").open() as text:
        return capped(space, "send", "msg", space.unique("big"), "-", stdin=text)


def name(space, size):
    return capped(space, "mint", "n" * size, "--out", "long.creds")


def channel(space, size):
    return capped(space, "send", "msg", "c" * size, "hello")


def agent_file(space, size):
    file = padded(space, f".cotal/agents/{space.unique('big')}.md", f"---\nname: {space.unique('big')}\n---\n", size)
    try:
        return capped(space, "mint", file.stem)
    finally:
        file.unlink()


def manifest(space, size):
    start = f"apiVersion: cotal/v1\nkind: Mesh\nspace: {space.name}\nchannels: {{}}\n#"
    return capped(space, "up", "--dry-run", "-f", padded(space, "big.yaml", start, size))


def program(space, size):
    return capped(space, "run", "validate", padded(space, "big.cotal.js", "log(1) //", size))


def program_depth(space, depth):
    return capped(space, "run", "validate", space.home.write("deep.cotal.js", f"log({'[' * depth}{']' * depth})"))


def agent_file_depth(space, depth):
    text = f"---\nname: {space.unique('deep')}\nlaunchOptions: {{a: {'[' * depth}{']' * depth}}}\n---\n"
    file = space.home.write(f".cotal/agents/{space.unique('deep')}.md", text)
    try:
        return capped(space, "mint", file.stem)
    finally:
        file.unlink()


@pytest.mark.parametrize(
    ("attempt", "inside", "outside", "named"),
    [
        (message, limits.MESSAGE_BYTES - 1_000, 2**33, "1 MiB"),
        (name, limits.NAME_CHARS, 100_000, "128"),
        (channel, limits.CHANNEL_CHARS, 100_000, "256"),
        (agent_file, limits.FILE_BYTES, 2**33, "1 MiB"),
        (manifest, limits.FILE_BYTES, 2**33, "1 MiB"),
        (program, limits.FILE_BYTES, 2**33, "1 MiB"),
        (program_depth, limits.FILE_DEPTH - 10, 400_000, "200"),
        (agent_file_depth, limits.FILE_DEPTH - 3, 40_000, "200"),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_just_inside_a_limit_works_and_far_outside_it_is_named(space, attempt, inside, outside, named):
    assert attempt(space, inside) is None
    assert named in attempt(space, outside)
